/* elf.h: the little of ELF and of glibc's loader that moving a program takes. All input may be hostile. */
#pragma once

#include "base/buf.h"

enum elf_kind {
	ELF_NOT, /* something else, or damaged */
	ELF_FOREIGN, /* not for x86-64 */
	ELF_STATIC,
	ELF_SHARED, /* dynamic, and names no loader: a library, or a program that relocates itself */
	ELF_LOADED, /* names a loader */
};

struct elf {
	enum elf_kind kind;
	size_t loader_at, loader_room; /* where an absolute path lies, and its room with the closing NUL */
};

struct elf elf_read(const void *data, size_t len);
bool elf_set_loader(void *data, size_t len, const char *path); /* false if it has none, or too little room */

/* Adds "NAME=PATH" for each library in what a loader prints for --list. */
void loader_parse_list(const char *text, struct strv *libraries);
/* Makes a copy of glibc's loader read `cache`, of at most 16 bytes, in place of /etc/ld.so.cache. */
bool loader_set_cache(void *data, size_t len, const char *cache);
/* Appends such a cache, for a list of "NAME=PATH" with no name twice. */
void loader_write_cache(const struct strv *libraries, struct buf *out);
