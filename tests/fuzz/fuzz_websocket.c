/* Frames from either side, in small pieces. With no secret to mask, what comes out is what went in. */
#include <assert.h>
#include <string.h>

#include "proxy/websocket.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct err e;
	struct vault *vault = vault_new(&(struct strv){ 0 }, NULL, NULL, &e);
	struct websocket *w = websocket_new(vault);

	for (int side = 0; side < 2; side++) {
		AUTO_BUF struct buf in = { 0 }, out = { 0 };
		const char *why = NULL, *finding;

		for (size_t at = 0; at < size && !why; at += 7) {
			buf_add(&in, data + at, min_size(7, size - at));
			why = side ? websocket_from_server(w, &in, &out)
				   : websocket_from_client(w, &in, &out, &finding);
		}
		assert(why || out.len + in.len == size);
		assert(!out.len || memcmp(out.data, data, out.len) == 0);
	}
	websocket_free(w);
	vault_free(vault);
	return 0;
}
