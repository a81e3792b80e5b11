# Everything is written under $(B). CC, CFLAGS, LDFLAGS, PREFIX and DESTDIR are the caller's.
VERSION := 0.1.0
B ?= build
PREFIX ?= $(HOME)/.local
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config

# The second list is loaded with dlopen by the processes that need it, which keeps start-up short.
LINKED := sqlite3 json-c libseccomp libmd
LOADED := libarchive

WARN := -Wall -Wextra -Wconversion -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
HARDEN := -fPIE -fstack-protector-strong -fstack-clash-protection \
	$(if $(filter-out -O0,$(filter -O%,$(CFLAGS))),-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
BASE_FLAGS := -std=gnu17 -D_GNU_SOURCE -DWKS_VERSION='"$(VERSION)"' -DWKS_INIT_PATH='"$(B)/wks-init"' \
	-I. -Icore -pthread $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $(LINKED) $(LOADED)))
LIBS := $(shell $(PKG_CONFIG) --libs $(LINKED)) -ldl -pthread
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

SHARED_SRC := $(wildcard core/base/*.c core/wire/*.c)
GUEST_SRC := $(wildcard core/guest/*.c)
CORE_SRC := $(filter-out $(GUEST_SRC),$(wildcard core/*/*.c))
CLI_SRC := $(wildcard cli/*.c)
# What tests may link: everything but the two entry points.
LIB_SRC := $(filter-out %/main.c,$(CORE_SRC) $(GUEST_SRC) $(CLI_SRC))

all: $(B)/wks

$(B)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(BASE_FLAGS) $(WARN) $(HARDEN) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

# The guest's init is static, so it cannot take a sanitizer or coverage runtime.
GUEST_CFLAGS := $(filter-out -fsanitize% --coverage,$(CFLAGS))
$(B)/guest/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(BASE_FLAGS) $(WARN) $(HARDEN) $(CPPFLAGS) $(GUEST_CFLAGS) -MMD -MP -c -o $@ $<

$(B)/guest/shared.a: $(SHARED_SRC:%.c=$(B)/guest/%.o)
	@rm -f $@ && $(AR) qcs $@ $^

$(B)/wks-init: $(GUEST_SRC:%.c=$(B)/guest/%.o) $(B)/guest/shared.a
	$(CC) $(GUEST_CFLAGS) -static -s -pthread -o $@ $^

$(B)/obj/core/sandbox/init_blob.o $(B)/san/core/sandbox/init_blob.o: $(B)/wks-init

$(B)/obj/core.a: $(CORE_SRC:%.c=$(B)/obj/%.o)
	@rm -f $@ && $(AR) qcs $@ $^

$(B)/wks: $(CLI_SRC:%.c=$(B)/obj/%.o) $(B)/obj/core.a
	$(CC) $(CFLAGS) -pie -Wl,-z,relro,-z,now $(LDFLAGS) -o $@ $^ $(LIBS)

$(B)/san/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(BASE_FLAGS) $(WARN) $(CPPFLAGS) $(SANITIZE) -MMD -MP -c -o $@ $<

$(B)/san/all.a: $(LIB_SRC:%.c=$(B)/san/%.o)
	@rm -f $@ && $(AR) qcs $@ $^

UNIT := $(patsubst tests/unit/%.c,$(B)/unit/%,$(wildcard tests/unit/test_*.c))
$(B)/unit/%: $(B)/san/tests/unit/%.o $(B)/san/all.a
	@mkdir -p $(@D)
	$(CC) $(SANITIZE) -o $@ $^ $(LIBS) -lcmocka

test-unit: $(UNIT)
	@set -e; for t in $^; do echo "== $$t"; $$t; done

clean:
	rm -rf $(B)

.PHONY: all test-unit clean
.SECONDARY:
.DELETE_ON_ERROR:
-include $(shell find $(B)/obj $(B)/guest $(B)/san -name '*.d' 2>/dev/null)
