/* redis_report.h: reads what a guest says about its Redis. All of it is hostile.
 *
 * The host asks a server for nothing but INFO, whose answer is lines of text, and keys are compared inside
 * the guest. So there is no use for hiredis, which every host would have to install. */
#pragma once

#include "data/changes.h"

enum { REDIS_REPORT_MAX = CHANGES_BYTES_MAX + CHANGES_SCRIPT_MAX + (4 << 20) };

/* Whether an answer to INFO proves that the server holds the reference and has taken no write since. */
bool redis_untouched(const char *info);

/* Reads the output of redis_compare.lua: fields in the form LENGTH:BYTES, which make up these records.
 *   database NUMBER KEYS-BEFORE
 *   key NAME, then TYPE EXPIRY VALUE for the old side and for the new; a side with no type is absent
 *   more INSERTED UPDATED DELETED, for keys that have no record
 *   script TEXT, or no-script
 *   end */
int redis_report_read(const char *data, size_t len, struct changes *out, struct err *e);
