#include <errno.h>

#include "base/text.h"
#include "data/dbfile_diff.h"

static int digit(char c)
{
	return c >= '0' && c <= '9' ? c - '0' : c >= 'A' && c <= 'F' ? c - 'A' + 10 : -1;
}

static void from_utf16(struct buf *text, bool big)
{
	AUTO_BUF struct buf raw = *text;

	*text = (struct buf){ 0 };
	utf8_from_utf16(text, raw.data, raw.len, big);
}

static bool read_field(const struct records *r, const char *at, size_t len, struct field *f)
{
	char *bytes;

	if (len % 2 == 0 || !*at || !strchr("nirtb", *at))
		return false;
	*f = (struct field){ .type = *at, .hex = at + 1, .hex_len = len - 1 };
	bytes = buf_room(&f->text, len / 2);
	for (size_t i = 0; i < len / 2; i++) {
		const int high = digit(f->hex[2 * i]), low = digit(f->hex[2 * i + 1]);

		if (high < 0 || low < 0)
			return false;
		bytes[i] = (char)(high << 4 | low);
	}
	buf_grew(&f->text, len / 2);
	if (r->encoding != ENCODING_UTF8 && f->type != 'b')
		from_utf16(&f->text, r->encoding == ENCODING_UTF16BE);
	return true;
}

static int read_line(struct records *r, struct err *e)
{
	const char *line = buf_str(&r->line), *end = line + r->line.len;
	struct field *fields;
	size_t n = 0;
	int status = 0;

	/* Clients also print what statements such as ATTACH return. */
	if (r->line.len < 2 || line[1] != ' ')
		return 0;
	if (*line == 'E') {
		r->encoding = text_is(line, "E t6100")   ? ENCODING_UTF16LE
			      : text_is(line, "E t0061") ? ENCODING_UTF16BE
							 : ENCODING_UTF8;
		return 0;
	}
	for (const char *at = line; at < end; at++)
		n += *at == ' ';
	if (n > RECORD_FIELDS_MAX)
		return err_msg(e, -E2BIG, "a table has more than %d columns", RECORD_FIELDS_MAX);
	fields = xalloc(n * sizeof(*fields));
	line += 2;
	for (size_t i = 0; status == 0 && i < n; i++) {
		const char *stop = memchr(line, ' ', (size_t)(end - line)) ?: end;

		if (!read_field(r, line, (size_t)(stop - line), &fields[i]))
			status = err_msg(e, -EPROTO, "the database's program printed a broken record");
		line = stop + 1;
	}
	if (status == 0)
		status = r->take(r->ctx, *r->line.data, fields, n, e);
	for (size_t i = 0; i < n; i++)
		buf_free(&fields[i].text);
	free(fields);
	return status;
}

int records_feed(void *records, const char *data, size_t len, struct err *e)
{
	struct records *r = records;

	while (len) {
		const char *end = memchr(data, '\n', len);
		const size_t part = end ? (size_t)(end - data) : len;

		if (r->line.len + part > RECORD_MAX)
			return err_msg(e, -EFBIG, "a changed row is larger than %s",
				       text_size(RECORD_MAX / 2).s);
		buf_add(&r->line, data, part);
		if (!end)
			break;
		if (read_line(r, e) < 0)
			return e->code;
		buf_cut(&r->line, 0);
		data += part + 1;
		len -= part + 1;
	}
	return 0;
}

void records_free(struct records *r)
{
	buf_free(&r->line);
}

bool field_same(const struct field *a, const struct field *b)
{
	return a->type == b->type && a->text.len == b->text.len &&
	       memcmp(buf_str(&a->text), buf_str(&b->text), a->text.len) == 0;
}
