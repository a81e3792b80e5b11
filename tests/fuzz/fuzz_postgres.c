/* A server's answers, and pg_waldump's text. */
#include <sys/socket.h>

#include "base/fs.h"
#include "base/sock.h"
#include "data/pg_touched.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void as_answers(const uint8_t *data, size_t size)
{
	AUTO_PG struct pg_conn *c = NULL;
	AUTO_FD int server = -1;
	const struct datum *row;
	struct err e;
	int client;

	if (sock_pair(&client, &server) < 0 || fd_write_all(server, data, min_size(size, 1 << 15)) < 0)
		abort();
	shutdown(server, SHUT_WR);
	c = pg_login(client, "db", &e);
	for (size_t columns = 0; c && columns < 4 && pg_query(c, "sql", ARGV("a"), &e) == 0; columns++)
		while (pg_fetch(c, columns, &row, &e) > 0)
			for (size_t i = 0; i < columns; i++)
				if (row[i].data && row[i].data[row[i].len])
					abort();
}

static void as_wal(const char *text, size_t size)
{
	AUTO_PG_TOUCHED struct pg_touched *t = pg_touched_new();
	const uint32_t *blocks;
	struct err e;

	pg_touched_add(t, text, size / 2, &e);
	pg_touched_add(t, text + size / 2, size - size / 2, &e);
	pg_touched_end(t);
	for (size_t i = pg_touched_blocks(t, 5, 7, &blocks); i > 1; i--)
		if (blocks[i - 2] >= blocks[i - 1])
			abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	as_answers(data, size);
	as_wal((const char *)data, size);
	return 0;
}
