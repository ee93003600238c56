BUNDLE ?= bundle
CFLAGS ?= -O2
INCLUDES = -I$(BUNDLE)/build -I$(BUNDLE)/armplan_runtime/native/runtime

classify: classify.c library
	$(CC) $(CFLAGS) $(LDFLAGS) $(INCLUDES) -o $@ $< $(BUNDLE)/build/libdigits.a -lm -lpthread

library:
	$(MAKE) -C $(BUNDLE) NAME=digits

.PHONY: library
