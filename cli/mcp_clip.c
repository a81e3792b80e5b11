#include "cli/mcp_clip.h"

#include <inttypes.h>

static bool continues(char byte)
{
	return ((uint8_t)byte & 0xc0) == 0x80;
}

size_t clip_whole(const char *data, size_t len)
{
	for (size_t back = 1; back <= 3 && back <= len; back++) {
		const uint8_t lead = (uint8_t)data[len - back];

		if (!continues(data[len - back]))
			return (lead >= 0xf0   ? 4U
				: lead >= 0xe0 ? 3U
				: lead >= 0xc0 ? 2U
					       : 1U) > back
				       ? len - back
				       : len;
	}
	return len;
}

void clip_add(struct clip *c, const char *data, size_t len)
{
	const size_t half = c->limit / 2, first = min_size(len, c->limit - half - c->head.len);

	c->total += len;
	buf_add(&c->head, data, first);
	buf_add(&c->tail, data + first, len - first);
	if (c->tail.len > half)
		buf_skip(&c->tail, c->tail.len - half);
}

void clip_take(struct clip *c, struct buf *out)
{
	const bool cut = c->total > c->head.len + c->tail.len;
	const size_t head = cut ? clip_whole(buf_str(&c->head), c->head.len) : c->head.len;
	size_t skip = 0;

	while (cut && skip < 3 && skip < c->tail.len && continues(c->tail.data[skip]))
		skip++;
	buf_add(out, buf_str(&c->head), head);
	if (cut)
		buf_printf(out, "\n[... %" PRIu64 " of %" PRIu64 " bytes cut ...]\n",
			   c->total - head - (c->tail.len - skip), c->total);
	buf_add(out, buf_str(&c->tail) + skip, c->tail.len - skip);
	clip_free(c);
}

void clip_free(struct clip *c)
{
	buf_free(&c->head);
	buf_free(&c->tail);
	c->total = 0;
}
