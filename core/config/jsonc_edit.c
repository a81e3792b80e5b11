/* jsonc_edit.c: changes one value in a user's file, and keeps its comments and layout. */
#include <ctype.h>
#include <errno.h>

#include "base/text.h"
#include "config/jsonc.h"
#include "config/jsonc_reader.h"

/* Where the parts of a list or an object are. */
struct layout {
	const char *open, *close;
	const char *last, *last_end; /* its last item or member, or NULL */
	bool final_comma;
	const char *value, *value_end; /* of the member that was asked for, or NULL */
};

static int survey(struct reader *r, const char *key, struct layout *out)
{
	*out = (struct layout){ .open = r->at };
	for (reader_advance(r, 1); reader_skip_blanks(r) == 0; reader_advance(r, out->final_comma)) {
		AUTO_JSON struct json_object *name = NULL, *value = NULL;
		const char *start;

		out->close = r->at;
		if (*r->at == '}' || *r->at == ']')
			return 0;
		out->last = r->at;
		if (*out->open == '{' && (reader_string(r, false, &name) < 0 || reader_skip_blanks(r) < 0))
			break;
		reader_advance(r, name != NULL);
		if (reader_skip_blanks(r) < 0)
			break;
		start = r->at;
		if (reader_value(r, NULL, 0, &value) < 0)
			break;
		out->last_end = r->at;
		if (name && text_is(json_object_get_string(name), key)) {
			out->value = start;
			out->value_end = r->at;
		}
		if (reader_skip_blanks(r) < 0)
			break;
		out->final_comma = *r->at == ',';
	}
	return r->e->code;
}

/* Copies text to out, with `added` as the last entry of a list or an object, in the manner of the one before.
 */
static void insert(const char *text, const struct layout *l, const char *added, struct buf *out)
{
	const char *line_end = strstr(text, "\r\n") ? "\r\n" : "\n", *indent = l->last, *tail = l->close;

	if (!l->last) {
		buf_add(out, text, (size_t)(l->open + 1 - text));
		if (*l->open == '{')
			buf_printf(out, "%s  %s%s%s", line_end, added,
				   strchr("\r\n", l->open[1]) ? "" : line_end, l->open + 1);
		else
			buf_printf(out, "%s%s", added, l->open + 1);
		return;
	}
	while (indent[-1] == ' ' || indent[-1] == '\t')
		indent--;
	buf_add(out, text, (size_t)(l->last_end - text));
	if (indent[-1] != '\n') {
		buf_printf(out, ", %s%s", added, l->last_end);
		return;
	}
	while (isspace((unsigned char)tail[-1]))
		tail--;
	buf_printf(out, "%s%.*s%s%.*s%s%s%s", l->final_comma ? "" : ",", (int)(tail - l->last_end),
		   l->last_end, line_end, (int)(l->last - indent), indent, added, l->final_comma ? "," : "",
		   tail);
}

/* Adds `member` if the top object lacks `key`. Otherwise returns 1, and *top tells where that is. */
static int add_or_find(struct reader *r, const char *key, const char *member, struct layout *top,
		       struct buf *out)
{
	const char *text = r->at;

	if (reader_skip_blanks(r) < 0)
		return r->e->code;
	if (r->at == r->end) {
		buf_printf(out, "%s%s{\n  %s\n}\n", text, !*text || text_ends(text, "\n") ? "" : "\n",
			   member);
		return 0;
	}
	if (survey(r, key, top) < 0)
		return r->e->code;
	if (!top->value)
		insert(text, top, member, out);
	return top->value != NULL;
}

struct edit {
	int (*make)(struct reader *r, const struct edit *edit, struct buf *out);
	const char *key, *inner, *value; /* the value is JSON */
};

static int append_to_document(struct reader *r, const struct edit *edit, struct buf *out)
{
	const char *text = r->at, *quoted = edit->value;
	AUTO_FREE char *member = xformat("\"%s\": [%s]", edit->key, quoted);
	struct layout top = { 0 }, list;
	const int found = add_or_find(r, edit->key, member, &top, out);

	if (!top.value || found < 0)
		return found;
	if (*top.value == '[') {
		r->at = top.value;
		if (survey(r, NULL, &list) < 0)
			return r->e->code;
		insert(text, &list, quoted, out);
	} else {
		int kept = text_after(top.value, "null") ? 0 : (int)(top.value_end - top.value);

		buf_printf(out, "%.*s[%.*s%s%s]%s", (int)(top.value - text), text, kept, top.value,
			   kept ? ", " : "", quoted, top.value_end);
	}
	return 0;
}

static int put_in_document(struct reader *r, const struct edit *edit, struct buf *out)
{
	AUTO_FREE char *inner = xformat("\"%s\": %s", edit->inner, edit->value);
	AUTO_FREE char *member = xformat("\"%s\": { %s }", edit->key, inner);
	const char *text = r->at;
	struct layout top = { 0 }, object;
	const int found = add_or_find(r, edit->key, member, &top, out);

	if (!top.value || found < 0)
		return found;
	if (text_after(top.value, "null")) {
		buf_printf(out, "%.*s{ %s }%s", (int)(top.value - text), text, inner, top.value_end);
		return 0;
	}
	if (*top.value != '{')
		return err_msg(r->e, -EINVAL, "%s: \"%s\" must be an object", r->name, edit->key);
	r->at = top.value;
	if (survey(r, edit->inner, &object) < 0)
		return r->e->code;
	if (object.value)
		buf_printf(out, "%.*s%s%s", (int)(object.value - text), text, edit->value, object.value_end);
	else
		insert(text, &object, inner, out);
	return 0;
}

static int edit_text(const char *name, struct buf *text, const struct edit *edit, struct err *e)
{
	AUTO_JSON struct json_object *whole = NULL;
	struct reader r = { .name = name, .place = { 1, 1 }, .e = e };
	AUTO_BUF struct buf old = { 0 }, changed = { 0 };
	int result;

	if (jsonc_parse(name, text->data, text->len, NULL, &whole, e) < 0)
		return e->code;
	reader_decode((const uint8_t *)text->data, text->len, &old);
	r.at = buf_str(&old);
	r.end = r.at + old.len;
	if (strlen(r.at) != old.len)
		return err_msg(e, -EINVAL, "%s holds a NUL byte; remove it", name);
	r.tokener = json_tokener_new();
	if (!r.tokener)
		abort();
	result = edit->make(&r, edit, &changed);
	json_tokener_free(r.tokener);
	if (result == 0) {
		buf_cut(text, 0);
		buf_add(text, changed.data, changed.len);
	}
	return result;
}

int jsonc_append(const char *name, struct buf *text, const char *key, const char *item, struct err *e)
{
	AUTO_JSON struct json_object *string = json_object_new_string(item);

	return edit_text(name, text, &(struct edit){ append_to_document, key, NULL, json_text(string) }, e);
}

int jsonc_put(const char *name, struct buf *text, const char *key, const char *inner,
	      struct json_object *value, struct err *e)
{
	return edit_text(name, text, &(struct edit){ put_in_document, key, inner, json_text(value) }, e);
}
