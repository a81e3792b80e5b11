# Everything is written under $(B). CC, CFLAGS, LDFLAGS, PREFIX and DESTDIR are the caller's.
VERSION := 0.1.0
B ?= build
PREFIX ?= $(HOME)/.local
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config
CLANG ?= clang
CLANG_FORMAT ?= clang-format
CLANG_TIDY ?= clang-tidy
FUZZ_SECONDS ?= 300

# The second list is loaded with dlopen by the processes that need it, which keeps start-up short.
LINKED := sqlite3 json-c libseccomp libmd ncursesw
LOADED := libarchive libcurl openssl libidn2 zlib yaml-0.1 vterm
IN_GUEST := libbpf

WARN := -Wall -Wextra -Wconversion -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
HARDEN := -fPIE -fstack-protector-strong -fstack-clash-protection \
	$(if $(filter-out -O0,$(filter -O%,$(CFLAGS))),-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
FULL_RELRO := -Wl,-z,relro,-z,now
BASE_FLAGS := -std=gnu17 -D_GNU_SOURCE -DWKS_VERSION='"$(VERSION)"' -DWKS_INIT_PATH='"$(B)/wks-init"' \
	-DWKS_BPF_PATH='"$(B)/bpf/programs.o"' -I. -Icore -pthread \
	$(patsubst -I%,-isystem %,$(filter-out -D_%_SOURCE -D_XOPEN%,$(shell $(PKG_CONFIG) --cflags $(LINKED) $(LOADED) $(IN_GUEST))))
LIBS := $(shell $(PKG_CONFIG) --libs $(LINKED)) -ldl -pthread
GUEST_LIBS := $(shell $(PKG_CONFIG) --static --libs $(IN_GUEST))
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
# Unoptimised, since in the short pass compiling takes longer than fuzzing.
FUZZ_FLAGS := $(SANITIZE) -O0 -gline-tables-only

SHARED_SRC := $(wildcard core/base/*.c core/wire/*.c)
GUEST_SRC := $(wildcard core/guest/*.c)
CORE_SRC := $(filter-out $(GUEST_SRC),$(wildcard core/*/*.c))
CLI_SRC := $(wildcard cli/*.c tui/*.c)
# What tests may link: everything but the two entry points.
LIB_SRC := $(filter-out %/main.c,$(CORE_SRC) $(GUEST_SRC) $(CLI_SRC))
MAN_PAGES := $(wildcard man/*.[1-8])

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

$(B)/wks-init: $(GUEST_SRC:%.c=$(B)/guest/%.o) $(B)/guest/shared.a Makefile
	$(CC) $(GUEST_CFLAGS) -static-pie $(FULL_RELRO) -s -pthread -o $@ $(filter-out Makefile,$^) $(GUEST_LIBS)

# The programs for the guest's kernel. It accepts only optimised code, and -g gives libbpf their types.
BPF_FLAGS := -target bpf -mcpu=v2 -std=gnu17 -ffreestanding -O2 -g -fdebug-compilation-dir=. -Icore \
	$(filter-out -Wmissing-prototypes,$(WARN)) -idirafter /usr/include/x86_64-linux-gnu \
	$(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $(IN_GUEST)))
BPF_SRC := core/guest/bpf/programs.c $(wildcard core/guest/bpf/*.h) core/wire/probe.h
$(B)/bpf/programs.o: $(BPF_SRC)
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -c -o $@ $<

# The compiler does not list the files that a source embeds.
objects_of = $(foreach tree,obj guest san fuzz/obj,$(patsubst %.c,$(B)/$(tree)/%.o,$(1)))
$(call objects_of,core/guest/bpf.c): $(B)/bpf/programs.o
$(call objects_of,core/sandbox/init_blob.c): $(B)/wks-init
$(call objects_of,$(filter-out $(GUEST_SRC),$(shell grep -l base/embed.h $(LIB_SRC)))): \
	$(wildcard cli/*sh core/*/*.sh core/*/*.sql core/*/*.lua recipes/*.json recipes/*/*)

$(B)/obj/core.a: $(CORE_SRC:%.c=$(B)/obj/%.o)
	@rm -f $@ && $(AR) qcs $@ $^

$(B)/wks: $(CLI_SRC:%.c=$(B)/obj/%.o) $(B)/obj/core.a
	$(CC) $(CFLAGS) -pie $(FULL_RELRO) $(LDFLAGS) -o $@ $^ $(LIBS)

$(B)/san/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(BASE_FLAGS) $(WARN) $(CPPFLAGS) $(SANITIZE) -MMD -MP -c -o $@ $<

$(B)/san/all.a: $(LIB_SRC:%.c=$(B)/san/%.o)
	@rm -f $@ && $(AR) qcs $@ $^

UNIT := $(patsubst tests/unit/%.c,$(B)/unit/%,$(wildcard tests/unit/test_*.c))
$(B)/unit/%: $(B)/san/tests/unit/%.o $(B)/san/all.a
	@mkdir -p $(@D)
	$(CC) $(SANITIZE) -o $@ $^ $(LIBS) $(GUEST_LIBS) -lcmocka

test-unit: $(UNIT)
	@set -e; for t in $^; do echo "== $$t"; $$t; done

$(B)/fuzz/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CLANG) $(BASE_FLAGS) $(CPPFLAGS) $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link -MMD -MP -c -o $@ $<

$(B)/fuzz/all.a: $(LIB_SRC:%.c=$(B)/fuzz/obj/%.o)
	@rm -f $@ && $(AR) qcs $@ $^

$(B)/fuzz/fuzz_%: $(B)/fuzz/obj/tests/fuzz/fuzz_%.o $(B)/fuzz/all.a
	$(CLANG) $(FUZZ_FLAGS) -fsanitize=fuzzer -o $@ $^ $(LIBS) $(GUEST_LIBS)

FUZZERS := $(patsubst tests/fuzz/%.c,$(B)/fuzz/%,$(wildcard tests/fuzz/fuzz_*.c))
test-fuzz: $(FUZZERS)
	@tests/run-fuzz short $^

fuzz: $(if $(T),$(T:%=$(B)/fuzz/fuzz_%),$(FUZZERS))
	@tests/run-fuzz $(FUZZ_SECONDS) $^

# The end-to-end tests and the benchmarks use wks as it is installed.
export WKS_TEST_FORTIFIED := $(findstring FORTIFY,$(HARDEN))
stage: $(B)/wks $(B)/hostile_wks $(B)/proxy_driver $(B)/predict_driver $(B)/oci_driver $(B)/trace_driver
	@$(MAKE) -s install DESTDIR= PREFIX=$(B)/stage
	@install -m 755 $(B)/hostile_wks $(B)/proxy_driver $(B)/predict_driver $(B)/oci_driver $(B)/trace_driver $(B)/stage/bin/

$(B)/%_driver: $(B)/obj/tests/support/%_driver.o $(B)/obj/core.a
	$(CC) $(CFLAGS) -pie $(LDFLAGS) -o $@ $^ $(LIBS)

# wks with a stand-in guest: the real init, behind a relay that misbehaves.
$(B)/hostile-init: $(B)/guest/tests/support/hostile_guest.o $(GUEST_SRC:%.c=$(B)/guest/%.o) $(B)/guest/shared.a
	$(CC) $(GUEST_CFLAGS) -static -s -pthread -Wl,--wrap=mux_new -o $@ $^ $(GUEST_LIBS)

$(B)/obj/hostile_blob.o: core/sandbox/init_blob.c $(B)/hostile-init
	$(CC) -Icore -DWKS_INIT_PATH='"$(B)/hostile-init"' -c -o $@ $<

$(B)/hostile_wks: $(CLI_SRC:%.c=$(B)/obj/%.o) $(B)/obj/hostile_blob.o $(B)/obj/core.a
	$(CC) $(CFLAGS) -pie $(LDFLAGS) -o $@ $^ $(LIBS)

test-e2e: stage
	@tests/run $(B)/stage e2e -m 'not slow' $(T)

test-slow: stage
	@tests/run $(B)/stage e2e -m slow $(T)

bench: stage
	@tests/run $(B)/stage bench $(T)

screenshot: stage
	@tests/run $(B)/stage screenshot >$(B)/dashboard.svg
	@mv $(B)/dashboard.svg man/dashboard.svg

# The end-to-end tests keep about one core busy. The rest, and the targets in MEANWHILE, take another.
test: stage
	@MAKEFLAGS= nice $(MAKE) -sk B=$(B) test-unit test-fuzz $(MEANWHILE) >$(B)/test.log 2>&1 & \
	trap 'kill $$!; exit 130' INT TERM; \
	$(MAKE) test-e2e; e2e=$$?; wait $$!; rest=$$?; \
	grep -v '^\[ *\(RUN\|OK\|=*\) *\]' $(B)/test.log; [ $$e2e$$rest = 00 ]

C_FILES := $(wildcard cli/*.[ch] tui/*.[ch] core/*/*.[ch] core/guest/bpf/*.[ch] tests/*/*.[ch])
SHELL_FILES := $(wildcard install.sh .ci/run tests/run-fuzz cli/*.sh .ci/*.sh core/*/*.sh recipes/tour/*.sh tests/*/*.sh)
PYTHON_FILES := tests/run tests/lint-tree $(wildcard tests/*/*.py tests/*/*/*.py)

# A stamp stands for a source that compiles without a warning and passes clang-tidy.
$(B)/lint/%.ok: %.c .clang-tidy
	@mkdir -p $(@D)
	@echo "lint $<"
	@$(CC) $(BASE_FLAGS) $(WARN) $(HARDEN) $(CPPFLAGS) $(CFLAGS) -g0 -Werror \
		-MMD -MP -MT $@ -MF $(@:.ok=.d) -S -o /dev/null $<
	@$(CLANG_TIDY) --quiet $< -- $(BASE_FLAGS) $(WARN) $(CPPFLAGS) -fno-caret-diagnostics
	@touch $@

$(B)/lint/core/guest/bpf/programs.ok: $(BPF_SRC) .clang-tidy
	@mkdir -p $(@D)
	@echo "lint $<"
	@$(CLANG_TIDY) --quiet $< -- $(BPF_FLAGS) -fno-caret-diagnostics
	@touch $@

lint-c: $(patsubst %.c,$(B)/lint/%.ok,$(filter %.c,$(C_FILES)))

lint-format:
	@$(CLANG_FORMAT) --dry-run -Werror $(C_FILES)

lint-scripts:
	@shellcheck $(SHELL_FILES)
	@zsh -n cli/hook.zsh && fish --no-config -n cli/hook.fish
	@zsh -n cli/completion.zsh && fish --no-config -n cli/completion.fish
	@/usr/bin/python3 -m pyflakes $(PYTHON_FILES)

lint-man:
	@! for page in $(MAN_PAGES); do groff -t -man -ww -z $$page 2>&1; done | grep .

lint-tree:
	@tests/lint-tree $(C_FILES) $(SHELL_FILES) $(PYTHON_FILES) $(MAN_PAGES) cli/*.zsh cli/*.fish

lint:
	@$(MAKE) -k $(if $(filter -j%,$(MAKEFLAGS)),,-j2) -Otarget \
		lint-format lint-scripts lint-man lint-tree lint-c

check-libraries:
	@$(PKG_CONFIG) --print-errors --exists $(LINKED) $(LOADED) $(IN_GUEST)

# man/wks.1 goes to share/man/man1/wks.1.
installed_page = "$(DESTDIR)$(PREFIX)/share/man/man$(subst .,,$(suffix $(1)))/$(notdir $(1))"

# Each is a file, a colon, and its place under share.
ZSH_FOLDER = $(if $(and $(filter /usr,$(PREFIX)),$(wildcard /etc/debian_version)),vendor-completions,site-functions)
SHARED = cli/completion_bash.sh:bash-completion/completions/wks cli/completion.zsh:zsh/$(ZSH_FOLDER)/_wks \
	cli/completion.fish:fish/vendor_completions.d/wks.fish \
	$(foreach file,config devcontainer,$(B)/$(file).schema.json:wks/$(file).schema.json)
installed_share = "$(DESTDIR)$(PREFIX)/share/$(lastword $(subst :, ,$(1)))"

$(B)/%.schema.json: $(B)/wks
	$(abspath $<) schema $* >$@

install: $(B)/wks $(B)/config.schema.json $(B)/devcontainer.schema.json
	install -D -m 755 $(B)/wks "$(DESTDIR)$(PREFIX)/bin/wks"
	$(foreach page,$(MAN_PAGES),install -D -m 644 $(page) $(call installed_page,$(page)) &&) true
	$(foreach pair,$(SHARED),install -D -m 644 $(firstword $(subst :, ,$(pair))) $(call installed_share,$(pair)) &&) true

uninstall:
	rm -f "$(DESTDIR)$(PREFIX)/bin/wks" $(foreach page,$(MAN_PAGES),$(call installed_page,$(page))) \
		$(foreach pair,$(SHARED),$(call installed_share,$(pair)))

deb: $(B)/wks
	rm -rf $(B)/deb
	$(MAKE) -s -o $(B)/wks install DESTDIR=$(B)/deb/root PREFIX=/usr
	CC="$(CC)" .ci/deb.sh $(B)/deb $(VERSION) $(B)/wks_$(VERSION)_amd64.deb

clean:
	rm -rf $(B)

.PHONY: all test test-unit test-fuzz test-e2e test-slow fuzz stage bench screenshot install uninstall deb clean \
	check-libraries lint lint-c lint-format lint-scripts lint-man lint-tree
.SECONDARY:
.DELETE_ON_ERROR:
MAKEFLAGS += --no-builtin-rules --no-print-directory
-include $(shell find $(B)/obj $(B)/guest $(B)/san $(B)/fuzz/obj $(B)/lint -name '*.d' 2>/dev/null)
