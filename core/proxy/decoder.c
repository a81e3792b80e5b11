#include "proxy/decoder.h"

#include <errno.h>

#include "proxy/engine_calls.h"
#include "proxy/http.h"

enum { ZSTD_WINDOW_BITS = 23 }; /* the most that HTTP allows (RFC 9659) */

struct decoder {
	z_stream z;
	ZSTD_DCtx *zstd; /* if it is that */
	bool started, inside;
};

bool decoder_knows(const char *coding)
{
	return http_is(coding, "gzip") || http_is(coding, "x-gzip") || http_is(coding, "deflate") ||
	       http_is(coding, "zstd");
}

struct decoder *decoder_new(const char *coding, struct err *e)
{
	struct decoder *d;

	if (!decoder_knows(coding)) {
		err_msg(e, -ENOTSUP, "its Content-Encoding is not gzip, deflate or zstd");
		return NULL;
	}
	if (!http_is(coding, "zstd"))
		return libz_load(e) < 0 ? NULL : xalloc(sizeof(*d));
	if (libzstd_load(e) < 0)
		return NULL;
	d = xalloc(sizeof(*d));
	if (!(d->zstd = libzstd.ZSTD_createDCtx()))
		abort();
	libzstd.ZSTD_DCtx_setParameter(d->zstd, ZSTD_d_windowLogMax, ZSTD_WINDOW_BITS);
	return d;
}

static bool run_zstd(struct decoder *d, struct buf *in, struct buf *out, size_t limit)
{
	ZSTD_inBuffer from = { buf_str(in), in->len, 0 };
	ZSTD_outBuffer to = { buf_room(out, limit), limit, 0 };
	bool damaged = false;

	/* With no input left, a frame may still have output from an earlier call. */
	for (bool more = d->inside || in->len; more;
	     more = !damaged && from.pos < from.size && to.pos < to.size) {
		size_t r = libzstd.ZSTD_decompressStream(d->zstd, &to, &from);

		/* Being asked in vain many times counts as an error too. */
		damaged = libzstd.ZSTD_isError(r) && in->len;
		d->inside = r != 0;
	}
	buf_grew(out, to.pos);
	buf_skip(in, from.pos);
	return !damaged;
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

	if (d->zstd)
		return run_zstd(d, in, out, limit);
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
	if (d && d->zstd)
		libzstd.ZSTD_freeDCtx(d->zstd);
	free(d);
}
