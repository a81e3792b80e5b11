/* scan.h: looks for private keys and well-known token formats in what a sandbox sends out. */
#pragma once

#include <stddef.h>

struct scan;
struct scan *scan_new(void);
/* Feeds the next piece, however the text is cut. Returns what it found, such as "a GitHub token", or NULL.
 * Placeholders are never a finding. Feed no bytes to mark the end of one text and start another. */
const char *scan_feed(struct scan *s, const char *data, size_t len);
void scan_free(struct scan *s);

/* What every placeholder holds, straight after any prefix. */
#define PLACEHOLDER_MARK "wksplaceholder"
/* The public start, such as "ghp_", that a value shares with all tokens of its kind; or "". */
const char *scan_prefix(const char *value);
