/* packages.h: small Debian packages for tests, put together byte by byte, and a folder to keep them in. */
#pragma once

#include "scratch_home.h"

#include <stdio.h>
#include <sys/mman.h>

#include "base/fs.h"
#include "base/proc.h"
#include "base/text.h"

enum { TAR_FILE = '0', TAR_LINK = '1', TAR_SYMLINK = '2', TAR_DEVICE = '3', TAR_DIR = '5' };

static inline void tar_head(struct buf *tar, char type, const char *path, const char *target, uint64_t size)
{
	char head[512] = "";
	unsigned sum = 0;

	snprintf(head, 100, "%s", path);
	snprintf(head + 100, 8, "%07o", type == TAR_FILE ? 04755 : 0755);
	snprintf(head + 108, 8, "%07o", 0);
	snprintf(head + 116, 8, "%07o", 42);
	snprintf(head + 124, 24, size >> 33 ? "%012llo" : "%011llo", (unsigned long long)size);
	snprintf(head + 136, 12, "%011o", 1000000);
	memset(head + 148, ' ', 8);
	head[156] = type;
	snprintf(head + 157, 100, "%s", target);
	snprintf(head + 257, 8, "ustar  ");
	for (size_t i = 0; i < sizeof(head); i++)
		sum += (unsigned char)head[i];
	snprintf(head + 148, 8, "%06o", sum & 0777777);
	buf_add(tar, head, sizeof(head));
}

static inline void tar_bytes(struct buf *tar, const char *path, const void *data, size_t len)
{
	tar_head(tar, TAR_FILE, path, "", len);
	buf_add(tar, data, len);
	while (tar->len % 512)
		buf_putc(tar, '\0');
}

static inline void tar_text(struct buf *tar, const char *path, const char *text)
{
	tar_bytes(tar, path, text, strlen(text));
}

static inline void gzip_bytes(const struct buf *in, struct buf *out)
{
	struct err e;

	assert_int_equal(proc_check(&(struct proc){ .argv = ARGV("gzip") }, in, out, 1 << 24, &e), 0);
}

static inline void ar_member(struct buf *ar, const char *name, const char *data, size_t len)
{
	buf_printf(ar, "%-16s%-12d%-6d%-6d%-8d%-10zu`\n", name, 0, 0, 0, 100644, len);
	buf_add(ar, data, len);
	if (len % 2)
		buf_putc(ar, '\n');
}

/* Appends a package with the entries of `data`, compressed, and empties `data`. */
static inline void deb_make(struct buf *deb, struct buf *data, const char *postinst)
{
	static const char end[1024];
	AUTO_BUF struct buf control = { 0 };
	AUTO_BUF struct buf packed = { 0 };

	tar_text(&control, "./control", "Package: sample\nVersion: 1\nArchitecture: all\n");
	tar_text(&control, "./postinst", postinst);
	buf_add(&control, end, sizeof(end));
	buf_add(data, end, sizeof(end));
	gzip_bytes(data, &packed);
	buf_free(data);
	buf_puts(deb, "!<arch>\n");
	ar_member(deb, "debian-binary", "2.0\n", 4);
	ar_member(deb, "_odd", "x", 1);
	ar_member(deb, "control.tar", control.data, control.len);
	ar_member(deb, "data.tar.gz", packed.data, packed.len);
}

static inline int fd_holding(const void *data, size_t len)
{
	int fd = memfd_create("test", MFD_CLOEXEC);

	assert_true(fd >= 0);
	assert_int_equal(fd_write_all(fd, data, len), 0);
	return fd;
}

/* A cmocka fixture: a new folder that is both the current one and WKS_HOME. */
static inline int home_enter(void **state)
{
	char *path = xstrdup("/tmp/wks image's \"test\".XXXXXX");

	*state = path;
	return mkdtemp(path) && chdir(path) == 0 ? setenv("WKS_HOME", path, 1) : -1;
}

#define HOME_TEST(name) cmocka_unit_test_setup_teardown(name, home_enter, scratch_home_leave)
