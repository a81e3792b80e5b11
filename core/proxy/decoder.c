#include "proxy/decoder.h"

#include <errno.h>

#include "proxy/engine_calls.h"
#include "proxy/http.h"

struct decoder {
	z_stream z;
	bool started, inside;
};

struct decoder *decoder_new(const char *coding, struct err *e)
{
	if (!http_is(coding, "gzip") && !http_is(coding, "x-gzip") && !http_is(coding, "deflate")) {
		err_msg(e, -ENOTSUP, "its Content-Encoding is neither gzip nor deflate");
		return NULL;
	}
	return libz_load(e) < 0 ? NULL : xalloc(sizeof(struct decoder));
}

/* Some servers send "deflate" without zlib's header. */
static int window_bits(const unsigned char *data)
{
	bool gzip = data[0] == 0x1f && data[1] == 0x8b;
	bool zlib = (data[0] & 0x0f) == Z_DEFLATED && (data[0] << 8 | data[1]) % 31 == 0;

	return gzip ? MAX_WBITS + 16 : zlib ? MAX_WBITS : -MAX_WBITS;
}

bool decoder_run(struct decoder *d, struct buf *in, struct buf *out, size_t limit)
{
	int r = Z_OK;

	d->z.next_in = (const unsigned char *)buf_str(in);
	d->z.avail_in = (unsigned)in->len;
	if (!d->started) {
		d->inside = in->len > 0;
		if (in->len < 2)
			return true;
		if (libz.inflateInit2_(&d->z, window_bits(d->z.next_in), ZLIB_VERSION, sizeof(d->z)) != Z_OK)
			return false;
		d->started = true;
	}
	d->z.next_out = (unsigned char *)buf_room(out, limit);
	d->z.avail_out = (unsigned)limit;
	while (r == Z_OK && d->z.avail_out && (d->inside || d->z.avail_in)) {
		r = libz.inflate(&d->z, Z_SYNC_FLUSH);
		d->inside = r != Z_STREAM_END;
		if (r == Z_STREAM_END)
			r = libz.inflateReset(&d->z);
	}
	buf_grew(out, limit - d->z.avail_out);
	buf_skip(in, in->len - d->z.avail_in);
	return r == Z_OK || r == Z_BUF_ERROR;
}

bool decoder_at_end(const struct decoder *d)
{
	return !d->inside;
}

void decoder_free(struct decoder *d)
{
	if (d && d->started)
		libz.inflateEnd(&d->z);
	free(d);
}
