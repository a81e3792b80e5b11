/* anchor_files.h: the files that make a guest's programs trust more authorities. */
#pragma once

#include "base/buf.h"
#include "wire/layout.h"

enum { ANCHORS_ADDED_MAX = 1024 };

/* What a guest has now, which is hostile. */
struct guest_trust {
	struct buf bundle, added, java_store; /* empty if missing */
	struct strv names; /* in ANCHOR_CERTS_DIR */
};

/* A file or a symlink, by its path from the guest's root. */
struct anchor_file {
	bool is_link;
	const char *path, *body;
	size_t len;
};

/* Adds the certificates in PEM text, each as its base64 alone, and nothing else that the text holds. */
void certificates_parse(const struct buf *text, struct strv *out);

/* Packs the files that add those of `wanted` that the guest lacks. Java's store is among them if the guest
 * has one, or if `for_java`. Loads OpenSSL. */
int anchor_files_make(const struct guest_trust *guest, const struct strv *wanted, bool for_java,
		      struct buf *pack, struct err *e);
/* Reads the file at *at, which starts as 0, and moves on. It points into pack. False at the end, or at
 * damage. */
bool anchor_files_next(const struct buf *pack, size_t *at, struct anchor_file *out);
