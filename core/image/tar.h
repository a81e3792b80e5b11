/* tar.h: reading and writing tar streams with libarchive. Nothing here unpacks onto the host. */
#pragma once

#include "base/buf.h"
#include "image/archive_calls.h"

void tar_reader_drop(struct archive **a);
void tar_writer_drop(struct archive **a);
#define AUTO_READER __attribute__((cleanup(tar_reader_drop)))
#define AUTO_WRITER __attribute__((cleanup(tar_writer_drop)))

/* A reader that knows gzip, bzip2, xz and zstd, and no format yet. NULL on failure. */
struct archive *tar_reader(struct err *e);
/* Sets e from the last failure of a. */
int tar_failure(struct archive *a, struct err *e);
/* Appends the rest of the current entry. */
int tar_slurp(struct archive *from, size_t limit, struct buf *out, struct err *e);
/* Appends data, decompressed if it is compressed. */
int tar_decompress(const struct buf *data, size_t limit, struct buf *out, struct err *e);

/* Writes at fd's position, and leaves fd open. NULL on failure. */
struct archive *tar_writer(int fd, struct err *e);
int tar_copy(struct archive *to, struct archive *from, struct archive_entry *entry, struct err *e);
/* Adds an entry whose content was read with tar_slurp(). */
int tar_put(struct archive *to, struct archive_entry *entry, const struct buf *content, struct err *e);
/* These add entries that belong to root. */
int tar_add_dir(struct archive *to, const char *path, mode_t mode, struct err *e);
int tar_add_bytes(struct archive *to, const char *path, mode_t mode, const void *data, size_t len,
		  struct err *e);
int tar_add_text(struct archive *to, const char *path, mode_t mode, const char *text, struct err *e);
int tar_add_file(struct archive *to, const char *path, int fd, struct err *e);
int tar_finish(struct archive *to, struct err *e);
