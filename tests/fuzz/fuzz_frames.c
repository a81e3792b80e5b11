/* A guest's bytes, fed to a host that has one channel open and accepts every other. */
#include <signal.h>
#include <sys/socket.h>

#include "base/fs.h"
#include "base/sock.h"
#include "wire/mux.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void on_message(void *ctx, const struct strv *fields)
{
	uint8_t bytes[2];

	(void)ctx;
	fields_number(fields, "a");
	fields_bytes(fields, "b", bytes, sizeof(bytes));
}

static void on_open(void *ctx, uint32_t channel, const struct strv *fields)
{
	(void)fields;
	mux_bind(*(struct mux **)ctx, channel, -1, -1, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_FD int guest = -1, reader = -1;
	struct mux *host = NULL;
	int stream, inner;
	struct err e;

	signal(SIGPIPE, SIG_IGN);
	if (sock_pair(&guest, &stream) < 0 || sock_pair(&reader, &inner) < 0)
		abort();
	host = mux_new(stream, MUX_HOST, &(struct mux_events){ on_message, on_open, &host }, &e);
	mux_bind(host, 1, inner, inner, NULL);
	send(guest, data, size, MSG_DONTWAIT);
	while (mux_pump(host, &e) > 0)
		;
	mux_free(host);
	return 0;
}
