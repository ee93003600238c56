# Rebuilds this bundle with your own compiler: make CC=aarch64-linux-gnu-gcc AR=aarch64-linux-gnu-ar
# Never add -ffast-math: the kernels rely on exact rounding, infinities and NaN.

CFLAGS ?= -O2
CPU_FLAGS = ${cpu_flags}
NATIVE = armplan_runtime/native
SOURCES = ${sources}
OBJECTS = $(SOURCES:%=build/%.o)
HEADERS = plan.h $(wildcard $(NATIVE)/*/*.h)

all: runner libplan.so build/libplan.a

runner: build/$(NATIVE)/runtime/runner.c.o $(OBJECTS)
	$(CC) $(CPU_FLAGS) $(LDFLAGS) -o $@ $^ -lm -lpthread

libplan.so: $(OBJECTS)
	$(CC) $(CPU_FLAGS) $(LDFLAGS) -shared -Wl,-Bsymbolic -Wl,-z,noexecstack -o $@ $^ -lm -lpthread

build/libplan.a: $(OBJECTS)
	rm -f $@
	$(AR) rcs $@ $^

build/%.o: % $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(CPU_FLAGS) $(CFLAGS) -fPIC -fno-math-errno -I. -I$(NATIVE)/runtime -I$(NATIVE)/kernels -c -o $@ $<

clean:
	rm -rf build

.PHONY: all clean
