/* json-c's own leniency can lose keys after a comment, and it tells neither places nor repeated keys. So the
 * structure is read here, and json-c decodes only strings and numbers. */
#include "config/jsonc.h"

#include <ctype.h>
#include <errno.h>

#include "base/text.h"
#include "config/jsonc_reader.h"

/* UTF-16 shows by its mark, or by the zero half of its first character. */
void reader_decode(const uint8_t *data, size_t len, struct buf *out)
{
	bool little = len >= 2 && ((data[0] == 0xff && data[1] == 0xfe) || (data[0] && !data[1]));
	bool big = len >= 2 && ((data[0] == 0xfe && data[1] == 0xff) || (!data[0] && data[1]));

	if ((little || big) && len % 2 == 0)
		utf8_from_utf16(out, data, len, big);
	else if (len)
		buf_add(out, data, len);
}

void reader_advance(struct reader *r, size_t len)
{
	for (; len && r->at < r->end; len--, r->at++) {
		if (*r->at == '\n' || (*r->at == '\r' && r->at[1] != '\n'))
			r->place = (struct place){ r->place.line + 1, 1 };
		else if ((*r->at & 0xc0) != 0x80)
			r->place.column++;
	}
}

static int refuse_at(const struct reader *r, struct place place, const char *why)
{
	return err_msg(r->e, -EINVAL, "%s:%u:%u: %s", r->name, place.line, place.column, why);
}

static int refuse(const struct reader *r, const char *why)
{
	return refuse_at(r, r->place, why);
}

static int expected(const struct reader *r, const char *what)
{
	AUTO_FREE char *why = NULL;

	if (r->at == r->end)
		why = xformat("the file ends where it needs %s", what);
	else if (*r->at == '\'' || text_after(r->at, "\u201c") || text_after(r->at, "\u201d"))
		why = xstrdup("text needs straight double quotes (\")");
	else if (*r->at == '#')
		why = xstrdup("a comment starts with //, not #");
	else if (text_after(r->at, "<<<<<<<"))
		why = xstrdup("a merge conflict is not resolved here");
	else
		why = xformat("expected %s", what);
	return refuse(r, why);
}

int reader_skip_blanks(struct reader *r)
{
	for (;;) {
		const char *close = r->at;

		if (isspace((unsigned char)*r->at)) {
			reader_advance(r, 1);
		} else if (text_after(r->at, "\u00a0")) {
			reader_advance(r, 2);
		} else if (text_after(r->at, "\ufeff")) {
			r->at += 3;
		} else if (text_after(r->at, "//")) {
			reader_advance(r, strcspn(r->at, "\r\n"));
		} else if (text_after(r->at, "/*")) {
			for (close += 2; close < r->end && !(close[0] == '*' && close[1] == '/');)
				close++;
			if (close == r->end)
				return refuse(r, "this comment is not closed with */");
			reader_advance(r, (size_t)(close + 2 - r->at));
		} else {
			return 0;
		}
	}
}

static struct json_object *decode_token(const struct reader *r, size_t len)
{
	AUTO_FREE char *token = xstrndup(r->at, len);

	json_tokener_reset(r->tokener);
	return json_tokener_parse_ex(r->tokener, token, (int)len + 1);
}

int reader_string(struct reader *r, bool in_scope, struct json_object **out)
{
	AUTO_JSON struct json_object *value = NULL;
	size_t len = 1;

	for (; r->at[len] != '"'; len++) {
		len += r->at[len] == '\\';
		if (!r->at[len] || r->at[len] == '\n' || r->at[len] == '\r')
			return refuse(r, "this text is not closed with \" on its line");
	}
	if (in_scope && !utf8_valid(r->at, len))
		return refuse(r, "this text is not UTF-8; save the file as UTF-8");
	value = decode_token(r, len + 1);
	if (!value)
		return refuse(r, "this text has a bad escape; a backslash is written \\\\");
	if (strlen(json_object_get_string(value)) != (size_t)json_object_get_string_len(value))
		return refuse(r, "text cannot hold \\u0000");
	reader_advance(r, len + 1);
	*out = TAKE(value);
	return 0;
}

static size_t digits(const char *s)
{
	size_t len = 0;

	while (isdigit((unsigned char)s[len]))
		len++;
	return len;
}

/* The length of the JSON number that s starts with, or 0. */
static size_t number_length(const char *s)
{
	size_t len = *s == '-', sign;

	if (!digits(s + len))
		return 0;
	len += s[len] == '0' ? 1 : digits(s + len);
	if (s[len] == '.' && digits(s + len + 1))
		len += 1 + digits(s + len + 1);
	if (s[len] != 'e' && s[len] != 'E')
		return len;
	sign = s[len + 1] == '+' || s[len + 1] == '-';
	return digits(s + len + 1 + sign) ? len + 1 + sign + digits(s + len + 1 + sign) : len;
}

static int read_word(struct reader *r, struct json_object **out)
{
	size_t len = 0;

	while (isalnum((unsigned char)r->at[len]) || (r->at[len] && strchr("+-._", r->at[len])))
		len++;
	if (!len)
		return expected(r, "a value");
	if (len == number_length(r->at)) {
		AUTO_JSON struct json_object *number = decode_token(r, len);

		if (!number)
			return refuse(r, "this number is out of range");
		/* A double from the tokener uses its user data itself. */
		*out = json_object_is_type(number, json_type_double)
			       ? json_object_new_double(json_object_get_double(number))
			       : TAKE(number);
	} else if ((len == 4 && text_after(r->at, "true")) || (len == 5 && text_after(r->at, "false"))) {
		*out = json_object_new_boolean(len == 4);
	} else if (len != 4 || !text_after(r->at, "null")) {
		return refuse(r, "this is not a number, true, false or null; text needs double quotes");
	}
	reader_advance(r, len);
	return 0;
}

static void set_place(struct json_object *value, struct place place)
{
	struct place *kept = value ? xalloc(sizeof(*kept)) : NULL;

	if (!kept)
		return;
	*kept = place;
	json_object_set_userdata(value, kept, json_object_free_userdata);
}

static int read_member(struct reader *r, const char *const *scope, int depth, struct json_object *object)
{
	AUTO_JSON struct json_object *name = NULL, *value = NULL;
	struct place place = r->place;
	struct json_object *earlier;
	const char *key;

	if (*r->at != '"')
		return expected(r, "a key in double quotes, or }");
	if (reader_string(r, scope && !*scope, &name) < 0 || reader_skip_blanks(r) < 0)
		return r->e->code;
	key = json_object_get_string(name);
	if (scope && *scope)
		scope = text_is(*scope, key) ? scope + 1 : NULL;
	if (*r->at != ':')
		return expected(r, "a colon");
	reader_advance(r, 1);
	if (reader_skip_blanks(r) < 0 || reader_value(r, scope, depth, &value) < 0)
		return r->e->code;
	if (scope && !text_after(key, "//") && json_object_object_get_ex(object, key, &earlier) &&
	    !json_object_equal(earlier, value)) {
		AUTO_FREE char *why = xformat("\"%.100s\" is given twice; keep one", key);

		return refuse_at(r, place, why);
	}
	set_place(value, place);
	json_set(object, key, TAKE(value));
	return 0;
}

static int read_item(struct reader *r, const char *const *scope, int depth, struct json_object *array)
{
	struct json_object *value = NULL;
	struct place place = r->place;

	if (reader_value(r, scope, depth, &value) < 0)
		return r->e->code;
	set_place(value, place);
	if (json_object_array_add(array, value) < 0)
		abort();
	return 0;
}

static int read_container(struct reader *r, const char *const *scope, int depth, struct json_object **out)
{
	bool is_object = *r->at == '{';
	AUTO_JSON struct json_object *value = is_object ? json_object_new_object() : json_object_new_array();
	char close = is_object ? '}' : ']';

	if (depth == JSONC_DEPTH_MAX) {
		AUTO_FREE char *why = xformat("nested deeper than the limit of %d levels", JSONC_DEPTH_MAX);

		return refuse(r, why);
	}
	do {
		reader_advance(r, 1);
		if (reader_skip_blanks(r) < 0)
			return r->e->code;
		if (*r->at == close)
			break;
		if ((is_object ? read_member : read_item)(r, scope, depth + 1, value) < 0 ||
		    reader_skip_blanks(r) < 0)
			return r->e->code;
	} while (*r->at == ',');
	if (*r->at != close)
		return expected(r, is_object ? "a comma or }" : "a comma or ]");
	reader_advance(r, 1);
	*out = TAKE(value);
	return 0;
}

int reader_value(struct reader *r, const char *const *scope, int depth, struct json_object **out)
{
	if (*r->at == '{' || *r->at == '[')
		return read_container(r, scope, depth, out);
	return *r->at == '"' ? reader_string(r, scope, out) : read_word(r, out);
}

static int read_document(struct reader *r, const char *const *scope, struct json_object **out)
{
	AUTO_JSON struct json_object *value = NULL;

	if (reader_skip_blanks(r) < 0)
		return r->e->code;
	if (r->at == r->end)
		value = json_object_new_object();
	else if (*r->at != '{')
		return expected(r, "{ at the start of the settings");
	else if (read_container(r, scope, 0, &value) < 0 || reader_skip_blanks(r) < 0)
		return r->e->code;
	if (r->at != r->end)
		return expected(r, "nothing after the closing }");
	*out = TAKE(value);
	return 0;
}

int jsonc_parse(const char *name, const char *data, size_t len, const char *const *scope,
		struct json_object **out, struct err *e)
{
	static const char *const everything[] = { NULL };
	struct reader r = { .name = name, .place = { 1, 1 }, .e = e };
	AUTO_BUF struct buf text = { 0 };
	int result;

	*out = NULL;
	if (len > JSONC_SIZE_MAX)
		return err_msg(e, -EFBIG, "%s is larger than the limit of %s", name,
			       text_size(JSONC_SIZE_MAX).s);
	reader_decode((const uint8_t *)data, len, &text);
	r.at = buf_str(&text);
	r.end = r.at + text.len;
	r.tokener = json_tokener_new();
	if (!r.tokener)
		abort();
	result = read_document(&r, scope ? scope : everything, out);
	json_tokener_free(r.tokener);
	return result;
}

int jsonc_blame(const char *name, struct json_object *value, struct err *e)
{
	const struct place *place = value ? json_object_get_userdata(value) : NULL;

	return place ? err_wrap(e, "%s:%u:%u", name, place->line, place->column) : err_wrap(e, "%s", name);
}
