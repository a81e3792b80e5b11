/* Recorded output: the text is clean, and the same wherever an event was cut. */
#include "base/text.h"
#include "trace/output.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_in_pieces(const char *data, size_t size, size_t piece, struct buf *plain, struct buf *utf8)
{
	struct output_reader for_plain = { 0 }, for_utf8 = { 0 };

	for (size_t at = 0; at < size; at += piece) {
		output_plain(&for_plain, data + at, min_size(piece, size - at), plain);
		output_utf8(&for_utf8, data + at, min_size(piece, size - at), utf8);
	}
	output_plain_end(&for_plain, plain);
}

static bool same(const struct buf *a, const struct buf *b)
{
	return a->len == b->len && memcmp(buf_str(a), buf_str(b), a->len) == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_BUF struct buf plain = { 0 }, utf8 = { 0 }, cut_plain = { 0 }, cut_utf8 = { 0 }, cleaned = { 0 };

	read_in_pieces((const char *)data, size, size, &plain, &utf8);
	read_in_pieces((const char *)data, size, 1 + size % 7, &cut_plain, &cut_utf8);
	text_clean(&cleaned, buf_str(&plain), plain.len, TEXT_KEEP_LINES);
	if (!same(&plain, &cut_plain) || !same(&utf8, &cut_utf8) || !same(&plain, &cleaned) ||
	    !utf8_valid(buf_str(&utf8), utf8.len))
		abort();
	return 0;
}
