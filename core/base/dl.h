/* dl.h: libraries that are loaded only by the processes that use them, since linking them would add
 * over 10 ms to every start. A module lists the functions that it needs once:
 *
 *   #define ZIP_CALLS(X) X(zip_open) X(zip_close)
 *   DL_DECLARE(zip, ZIP_CALLS);                             in a header: zip.zip_open(...), zip_load(e)
 *   DL_DEFINE(zip, ZIP_CALLS, "libzip", "libzip.so.4");     in one source file: package, then file names
 */
#pragma once

#include <stddef.h>

#include "base/err.h"

struct dl_symbol {
	const char *name;
	void *slot;
};

/* Fills the slots from the first of `files` that opens. Cheap once loaded, and safe from any thread. */
int dl_load(void **handle, const char *package, const char *const *files, const struct dl_symbol *symbols,
	    struct err *e);

#define DL_MEMBER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
#define DL_DECLARE(table, CALLS) \
	struct table##_calls { \
		CALLS(DL_MEMBER) \
	}; \
	int table##_load(struct err *e); \
	extern struct table##_calls table

#define DL_SLOT(name) { #name, &calls->name },
#define DL_DEFINE(table, CALLS, package, ...) \
	int table##_load(struct err *e) \
	{ \
		static void *handle; \
		struct table##_calls *calls = &(table); \
		const struct dl_symbol symbols[] = { CALLS(DL_SLOT){ NULL, NULL } }; \
		return dl_load(&handle, package, (const char *const[]){ __VA_ARGS__, NULL }, symbols, e); \
	} \
	struct table##_calls table
