#include "data/redis_report.h"

#include <errno.h>

#include "base/text.h"

enum { DIGITS_MAX = 15, DATABASES = 16 };

/* The backlog holds what a replica would be sent, and only a new size or a restart empties it. The count of
 * changes adds those that a script keeps from replicas. */
bool redis_untouched(const char *info)
{
	static const char *const signs[] = {
		"/branch/untouched.conf\r\n",          "\nrole:master\r\n",
		"\nrepl_backlog_active:1\r\n",         "\nrepl_backlog_histlen:0\r\n",
		"\nrepl_backlog_size:1048576\r\n",     "\nsecond_repl_offset:-1\r\n",
		"\nrdb_changes_since_last_save:0\r\n",
	};

	for (size_t i = 0; i < COUNT(signs); i++)
		if (!strstr(info, signs[i]))
			return false;
	return true;
}

struct reader {
	const char *at;
	size_t left;
	struct changes *out;
	uint64_t next_database; /* 0 before the first */
};

static bool digits(const char *data, size_t len, uint64_t *number)
{
	char text[DIGITS_MAX + 1] = "";

	if (len > DIGITS_MAX)
		return false;
	memcpy(text, data, len);
	return strlen(text) == len && parse_count(text, INT64_MAX, number);
}

static bool field(struct reader *r, struct datum *out)
{
	const char *colon = r->left ? memchr(r->at, ':', min_size(r->left, DIGITS_MAX)) : NULL;
	const size_t head = colon ? (size_t)(colon - r->at) + 1 : 0;
	uint64_t len;

	if (!colon || !digits(r->at, head - 1, &len) || len > r->left - head)
		return false;
	*out = (struct datum){ colon + 1, len };
	r->at += head + len;
	r->left -= head + len;
	return true;
}

static bool number(struct reader *r, uint64_t *out)
{
	struct datum text;

	return field(r, &text) && digits(text.data, text.len, out);
}

static bool is(struct datum cell, const char *word)
{
	return cell.len == strlen(word) && memcmp(cell.data, word, cell.len) == 0;
}

static bool read_database(struct reader *r)
{
	AUTO_STRV struct strv columns = { 0 }, key = { 0 };
	AUTO_FREE char *name = NULL;
	uint64_t index, before;

	if (!number(r, &index) || !number(r, &before) || index < r->next_database || index >= DATABASES)
		return false;
	r->next_database = index + 1;
	name = xformat("%u", (unsigned)index);
	STRV_ADD(&columns, "key", "type", "expires", "value");
	strv_add(&key, "key");
	changes_database(r->out, name, CHANGE_ALTERED);
	changes_table(r->out, "keys", CHANGE_ALTERED, &columns, &key, (int64_t)before);
	return true;
}

enum { KEY, TYPE, EXPIRES, VALUE, COLUMNS };

static bool read_side(struct reader *r, struct datum name, struct datum row[COLUMNS])
{
	row[KEY] = name;
	if (!field(r, &row[TYPE]) || !field(r, &row[EXPIRES]) || !field(r, &row[VALUE]))
		return false;
	if (!row[EXPIRES].len)
		row[EXPIRES].data = NULL;
	return true;
}

static bool read_key(struct reader *r)
{
	struct datum name, old[COLUMNS], new[COLUMNS];

	if (!r->next_database || !field(r, &name) || !read_side(r, name, old) || !read_side(r, name, new) ||
	    (!old[TYPE].len && !new[TYPE].len))
		return false;
	changes_row(r->out, old[TYPE].len ? old : NULL, new[TYPE].len ? new : NULL);
	return true;
}

static bool read_more(struct reader *r)
{
	uint64_t inserted, updated, deleted;

	if (!r->next_database || !number(r, &inserted) || !number(r, &updated) || !number(r, &deleted))
		return false;
	changes_count(r->out, inserted, updated, deleted);
	return true;
}

static bool read_record(struct reader *r, struct datum kind)
{
	struct datum text;

	if (is(kind, "database"))
		return read_database(r);
	if (is(kind, "key"))
		return read_key(r);
	if (is(kind, "more"))
		return read_more(r);
	if (is(kind, "no-script")) {
		changes_spoil_script(r->out, "it is larger than the limit");
		return true;
	}
	if (!is(kind, "script") || !field(r, &text))
		return false;
	if (text.len)
		changes_script(r->out, text.data, text.len);
	return true;
}

int redis_report_read(const char *data, size_t len, struct changes *out, struct err *e)
{
	struct reader r = { .at = data, .left = len, .out = out };
	struct datum kind;

	while (field(&r, &kind)) {
		if (is(kind, "end"))
			return 0;
		if (!read_record(&r, kind))
			break;
	}
	return err_msg(e, -EPROTO, "the comparison of keys broke off: %.*s", (int)min_size(r.left, 300),
		       r.at);
}
