/* A connection URL keeps no login's password, and a dump only ever loses lines. */
#include <sys/mman.h>

#include "base/fs.h"
#include "base/text.h"
#include "data/import.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_url(const char *scheme, const char *rest)
{
	AUTO_FREE char *text = xformat("%s://%s", scheme, rest);
	AUTO_IMPORT_URL struct import_url url = { 0 }, again = { 0 };
	struct err e;

	if (import_url_parse(text, &url, &e) == 0 && url.bare &&
	    import_url_parse(url.bare, &again, &e) == 0 && again.password)
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char head[] = "--\n-- PostgreSQL database dump\n";
	AUTO_FD int from = memfd_create("from", MFD_CLOEXEC), to = memfd_create("to", MFD_CLOEXEC);
	AUTO_FREE char *text = xalloc(size + 1);
	struct err e;

	memcpy(text, data, size);
	read_url("postgres", text);
	read_url("redis", text);
	if (fd_write_all(from, head, strlen(head)) < 0 || fd_write_all(from, data, size) < 0 ||
	    lseek(from, 0, SEEK_SET) < 0 || import_make_portable(from, to, &e) < 0 ||
	    (size_t)lseek(to, 0, SEEK_END) > strlen(head) + size)
		abort();
	return 0;
}
