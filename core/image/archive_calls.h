/* archive_calls.h: libarchive, loaded on first use. Call arc_load() before any arc.NAME(). */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "base/dl.h"

/* clang-format off */
#define ARCHIVE_CALLS(X) \
	X(archive_errno) X(archive_error_string) \
	X(archive_entry_new) X(archive_entry_free) \
	X(archive_entry_filetype) X(archive_entry_hardlink) X(archive_entry_pathname) X(archive_entry_size) \
	X(archive_entry_set_hardlink) X(archive_entry_set_mode) X(archive_entry_set_mtime) \
	X(archive_entry_perm) X(archive_entry_set_pathname) X(archive_entry_set_size) \
	X(archive_entry_mtime) X(archive_entry_uid) X(archive_entry_gid) X(archive_entry_symlink) \
	X(archive_entry_rdevmajor) X(archive_entry_rdevminor) X(archive_entry_sparse_count) \
	X(archive_entry_xattr_reset) X(archive_entry_xattr_next) X(archive_filter_bytes) \
	X(archive_read_open_fd) X(archive_read_support_format_empty) \
	X(archive_read_new) X(archive_read_free) X(archive_read_open) X(archive_read_open_memory) \
	X(archive_read_next_header) X(archive_read_data) \
	X(archive_read_support_filter_bzip2) X(archive_read_support_filter_gzip) \
	X(archive_read_support_filter_xz) X(archive_read_support_filter_zstd) \
	X(archive_read_support_format_raw) X(archive_read_support_format_tar) \
	X(archive_write_new) X(archive_write_free) X(archive_write_open_fd) X(archive_write_close) \
	X(archive_write_header) X(archive_write_data) \
	X(archive_write_set_bytes_in_last_block) X(archive_write_set_bytes_per_block) \
	X(archive_write_set_format_gnutar) X(archive_write_set_skip_file)
/* clang-format on */

DL_DECLARE(arc, ARCHIVE_CALLS);
