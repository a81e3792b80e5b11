/* The host's reading of a hostile file service. The first byte picks the request; the rest is the answer. */
#include <signal.h>
#include <sys/socket.h>

#include "base/fs.h"
#include "wire/files.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int check_entry(void *ctx, const struct entry *entry, struct err *e)
{
	AUTO_BUF struct buf body = { 0 };
	int r;

	if (!path_is_plain(entry->path) || entry->kind > ENTRY_FRESH_DIR || entry->mode > 0777)
		abort();
	if (!(entry->mode & 1))
		return 0;
	r = files_body_to_buf(ctx, &body, 64, e);
	if (body.len > 64)
		abort();
	return r;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_STRV struct strv paths = { 0 };
	struct files *f;
	struct err e;
	int pair[2];

	if (size < 1 || size > 32768)
		return 0;
	signal(SIGPIPE, SIG_IGN);
	if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) < 0 || fd_write_all(pair[1], data + 1, size - 1) < 0)
		abort();
	shutdown(pair[1], SHUT_WR);
	f = files_new(pair[0]);
	STRV_ADD(&paths, "a", "b");
	for (int round = 0; round < 2; round++) {
		unsigned request = data[0] >> 2 * round & 3;

		if (request == 0)
			files_fetch(f, "/", &paths, check_entry, f, &e);
		else if (request == 1)
			files_changes(f, check_entry, f, &e);
		else if (request == 2)
			files_list(f, "/", &paths, check_entry, f, &e);
		else
			files_mark(f, &paths, &e);
	}
	files_free(f);
	close(pair[1]);
	return 0;
}
