#include "cli/fan_lines.h"

#include "base/text.h"

static void add_line(struct buf *out, const char *label, const char *text, size_t len)
{
	buf_puts(out, label);
	text_clean(out, text, len, TEXT_KEEP_LINES);
	buf_putc(out, '\n');
}

void fan_lines_take(struct buf *held, const char *label, bool last, struct buf *out)
{
	size_t at = 0;

	while (at < held->len) {
		const char *line = held->data + at;
		const size_t left = held->len - at;
		const char *end = memchr(line, '\n', left > FAN_LINE_MAX ? FAN_LINE_MAX + 1 : left);
		size_t len = end ? (size_t)(end - line) : left;

		if (!end && left > FAN_LINE_MAX) {
			len = FAN_LINE_MAX;
			while (len > FAN_LINE_MAX - 3 && ((unsigned char)line[len] & 0xc0) == 0x80)
				len--;
		} else if (!end && !last) {
			break;
		}
		add_line(out, label, line, len - (end && len && line[len - 1] == '\r'));
		at += len + (end != NULL);
	}
	if (at)
		buf_skip(held, at);
}
