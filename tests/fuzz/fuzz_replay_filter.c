/* Played output: only known sequences come out, whole, and the same wherever an event was cut. */
#include "base/text.h"
#include "cli/replay_filter.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void play(const char *data, size_t size, size_t piece, struct buf *out)
{
	struct replay_filter filter = { 0 };

	for (size_t at = 0; at < size; at += piece)
		replay_filter_feed(&filter, data + at, min_size(piece, size - at), out);
	replay_filter_reset(&filter, out);
}

/* The length of the harmless sequence or character at s, or 0. */
static size_t harmless(const char *s, size_t len)
{
	uint32_t code;
	size_t n = utf8_next(s, len, &code);

	if (*s != '\033')
		return *s && n && (strchr("\b\t\n\r", *s) || !text_is_control(code)) ? n : 0;
	if (s[1] != '[')
		return s[1] && strchr("78DEM", s[1]) ? 2 : 0;
	if (s[2] == '?') {
		char *end;
		const long mode = strtol(s + 3, &end, 10);

		return (mode == 7 || mode == 25 || mode == 47 || mode == 1047 || mode == 1049) &&
				       (*end == 'h' || *end == 'l')
			       ? (size_t)(end - s) + 1
			       : 0;
	}
	n = 2 + strspn(s + 2, "0123456789;:");
	return s[n] && strchr("@ABCDEFGHJKLMPSTXZ`abdefmrsu", s[n]) ? n + 1 : 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_BUF struct buf whole = { 0 }, cut = { 0 };

	play((const char *)data, size, size, &whole);
	play((const char *)data, size, 1 + size % 7, &cut);
	if (whole.len != cut.len || memcmp(buf_str(&whole), buf_str(&cut), cut.len) != 0)
		abort();
	for (size_t at = 0, n; at < whole.len; at += n) {
		n = harmless(whole.data + at, whole.len - at);
		if (!n)
			abort();
	}
	return 0;
}
