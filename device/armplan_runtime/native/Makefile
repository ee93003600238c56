# Rebuilds this bundle with your own compiler:  make CC=aarch64-linux-gnu-gcc
# To link several plans into one program, name each:  make NAME=detector
# That makes build/libdetector.a, and build/detector.h, which declares detector_plan.
# Never add -ffast-math: the kernels rely on exact rounding, infinities and NaN.

CFLAGS ?= -O2
CPU_FLAGS = ${cpu_flags}
LINK_FLAGS = ${link_flags}
# Without these, GCC makes scalar code of the float kernels on ARMv7. They must not reach the linker.
GCC_FLAGS := $(if $(findstring clang,$(shell $(CC) --version)),,${gcc_flags})
OBJCOPY ?= $(shell $(CC) -print-prog-name=objcopy)
LIBRARIES = ${libraries}
NATIVE = armplan_runtime/native
PLAN_SOURCES = ${plan_sources}
API_SOURCES = ${api_sources}
RUNNER_SOURCES = $(filter-out %/entry.c,$(wildcard $(NATIVE)/runner/*.c))

PLAN_OBJECTS = $(PLAN_SOURCES:%=build/%.o)
API_OBJECTS = $(API_SOURCES:%=build/%.o)
OBJECTS = $(PLAN_OBJECTS) $(API_OBJECTS)
HEADERS = $(wildcard *.h) $(wildcard $(NATIVE)/*/*.h)
COMPILE = $(CC) $(CPU_FLAGS) $(GCC_FLAGS) $(CFLAGS) -fPIC -fno-math-errno -I. -I$(NATIVE)/runtime -I$(NATIVE)/kernels

ifneq ($(origin NAME),command line)
all: runner libplan.so build/libplan.a

build/libplan.a: $(OBJECTS)
	rm -f $@
	$(AR) rcs $@ $^
else
all: build/lib$(NAME).a build/$(NAME).h

# Plans use the same names for different code, so all but the plan itself is made private.
build/$(NAME)_plan.o: $(PLAN_OBJECTS)
	$(CC) $(CPU_FLAGS) -r -nostdlib -o $@ $^
	$(OBJCOPY) --redefine-sym armplan_plan=$(NAME)_plan --keep-global-symbol $(NAME)_plan $@

build/lib$(NAME).a: build/$(NAME)_plan.o $(API_OBJECTS)
	rm -f $@
	$(AR) rcs $@ $^

build/$(NAME).h: plan.h build/command
	sed 's/armplan_plan/$(NAME)_plan/; s/ARMPLAN_PLAN_H/ARMPLAN_$(NAME)_H/' $< > $@
endif

runner: $(RUNNER_SOURCES:%=build/%.o) $(OBJECTS)
	$(CC) $(CPU_FLAGS) $(LINK_FLAGS) $(LDFLAGS) -o $@ $^ $(LIBRARIES)
	sha256sum $@ >> SHA256SUMS

libplan.so: $(OBJECTS)
	$(CC) $(CPU_FLAGS) $(LINK_FLAGS) $(LDFLAGS) -shared -Wl,-Bsymbolic -Wl,-z,noexecstack -o $@ $^ $(LIBRARIES)
	sha256sum $@ >> SHA256SUMS

build/%.o: % $(HEADERS) build/command
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

# Touched only when the compiler or its flags change.
build/command: always
	@mkdir -p build
	@echo $(COMPILE) | cmp -s - $@ || echo $(COMPILE) > $@

clean:
	rm -rf build

.PHONY: all always clean
.DELETE_ON_ERROR:
