/* mcp_files.c: the tools for files. They are commands in the sandbox, and so can do just what exec can: the
 * guest's file service would act as root. Arguments reach the scripts as parameters alone. */
#include <errno.h>

#include "base/clock.h"
#include "base/text.h"
#include "cli/mcp_job.h"
#include "proxy/encoding.h"

enum { FILE_MS = 120000, COMPLAINT_MAX = 1000, LINES_DEFAULT = 2000 };

#define FAIL(why) "{ echo '" why "' >&2; exit 1; }\n"
#define IS_READABLE \
	"[ -e \"$1\" ] || " FAIL("no such file") "[ -f \"$1\" ] || " FAIL( \
		"not a regular file; list_files shows a folder") "[ -r \"$1\" ] || " FAIL("permission " \
											  "denied")
/* A pipe would hide that tail failed to read; that it was cut off is no failure. */
#define PART_FROM(unit) \
	IS_READABLE "{ tail " unit " \"+$2\" \"$1\" || [ $? -gt 128 ] || kill $$; } | head -c \"$3\""

struct script {
	const char *text;
	int64_t first, second; /* $2 and $3; $1 is the path */
	const struct buf *input;
};

static const char *path_of(const struct mcp_call *c)
{
	const char *path = json_get_text(c->arguments, "path");

	return path ? path : ".";
}

static int run_script(struct mcp_call *c, struct script s, size_t limit, struct buf *out, struct err *e)
{
	const char *given = path_of(c);
	AUTO_FREE char *path = xformat("%s%s", *given == '/' ? "" : "./", given);
	AUTO_FREE char *first = xformat("%lld", (long long)s.first),
		       *second = xformat("%lld", (long long)s.second);
	AUTO_CLIP struct clip output = { .limit = limit }, errors = { .limit = COMPLAINT_MAX };
	AUTO_BUF struct buf complaint = { 0 };
	struct mcp_job job = { .argv = ARGV("/bin/sh", "-c", s.text, c->tool->name, path, first, second),
			       .input = s.input ? s.input->data : NULL,
			       .input_len = s.input ? s.input->len : 0,
			       .out = &output,
			       .errors = &errors };

	/* Cancelling a write could leave half a file. */
	if (mcp_job_start(&job, c->sandbox->id, e) < 0 ||
	    mcp_job_finish(&job, s.input ? -1 : c->cancel, clock_ms() + FILE_MS, e) < 0)
		return e->code;
	clip_take(&output, out);
	clip_take(&errors, &complaint);
	buf_trim(&complaint);
	return job.status ? err_msg(e, -EIO, "%.500s: %s", given,
				    complaint.len ? complaint.data
				    : *job.remark ? job.remark
						  : "the command for it was killed")
			  : 0;
}

/* Up to `count` bytes. */
static int read_bytes(struct mcp_call *c, int64_t offset, size_t count, struct buf *out, struct err *e)
{
	const struct script s = { PART_FROM("-c"), offset + 1, (int64_t)count, NULL };

	return run_script(c, s, count, out, e);
}

static int read_range(struct mcp_call *c, size_t limit, struct err *e)
{
	const int64_t offset = mcp_number(c, "byte_offset", 0);
	const bool base64 = json_get_bool(c->arguments, "base64");
	AUTO_BUF struct buf data = { 0 };
	size_t len;

	if (read_bytes(c, offset, limit + 1, &data, e) < 0)
		return e->code;
	len = min_size(data.len, limit);
	if (base64) {
		encode_base64(&c->text, buf_str(&data), len);
	} else {
		len = data.len > limit && clip_whole(data.data, len) ? clip_whole(data.data, len) : len;
		buf_add(&c->text, buf_str(&data), len);
	}
	if (len < data.len)
		mcp_remark(c, "more follows: go on with byte_offset %lld",
			   (long long)offset + (long long)len);
	return 0;
}

static int read_lines(struct mcp_call *c, size_t limit, struct err *e)
{
	const int64_t first = mcp_number(c, "start_line", 1),
		      wanted = mcp_number(c, "line_count", LINES_DEFAULT);
	const struct script s = { PART_FROM("-n"), first, (int64_t)limit + 1, NULL };
	AUTO_BUF struct buf data = { 0 };
	int64_t lines = 0;
	size_t len = 0;

	if (run_script(c, s, limit + 1, &data, e) < 0)
		return e->code;
	for (; lines < wanted && len < data.len; lines++) {
		const char *end = memchr(data.data + len, '\n', data.len - len);
		const size_t next = end ? (size_t)(end - data.data) + 1 : data.len;

		if (next > limit)
			break;
		len = next;
	}
	if (!lines && data.len)
		len = clip_whole(data.data, limit);
	buf_add(&c->text, buf_str(&data), len);
	if (!data.len)
		mcp_remark(c, first > 1 ? "the file has fewer lines than that" : "the file is empty");
	else if (!lines)
		mcp_remark(c, "line %lld is cut at %zu bytes: raise max_bytes, or use byte_offset",
			   (long long)first, len);
	else if (len < data.len)
		mcp_remark(c, "more follows: go on with start_line %lld", (long long)first + lines);
	return 0;
}

int mcp_read_file(struct mcp_call *c, struct err *e)
{
	const size_t limit = (size_t)mcp_number(c, "max_bytes", CLIP_DEFAULT);
	const bool by_bytes = json_get(c->arguments, "byte_offset") || json_get_bool(c->arguments, "base64");

	if (by_bytes && (json_get(c->arguments, "start_line") || json_get(c->arguments, "line_count")))
		return err_msg(e, -EINVAL, "start_line and line_count do not go with byte_offset or base64");
	if ((by_bytes ? read_range(c, limit, e) : read_lines(c, limit, e)) < 0)
		return e->code;
	if (utf8_valid(buf_str(&c->text), c->text.len) && strlen(buf_str(&c->text)) == c->text.len)
		return 0;
	buf_free(&c->text);
	return err_msg(e, -EILSEQ, "%.500s: this is not UTF-8 text; set base64 to read its bytes",
		       path_of(c));
}

/* By rename, so that a full disk or a kill leaves the old file. In place where a rename would lose the owner
 * or a hard link, or cannot be done. */
static int store(struct mcp_call *c, const struct buf *data, struct err *e)
{
	static const char text[] =
		"fail() { echo \"$1\" >&2; exit 1; }\n"
		"f=$1\n"
		"case $f in */) fail 'not a regular file';; esac\n"
		"[ ! -e \"$f\" ] || [ -f \"$f\" ] || fail 'not a regular file'\n"
		"[ ! -e \"$f\" ] || [ -w \"$f\" ] || fail 'permission denied'\n"
		"[ ! -L \"$f\" ] || f=$(readlink -f \"$f\") || fail 'the link leads nowhere'\n"
		"d=${f%/*}/\n"
		"[ -d \"$d\" ] || mkdir -p \"$d\" || exit\n"
		"if [ ! -w \"$d\" ] || { [ -e \"$f\" ] &&\n"
		"  ! { [ -O \"$f\" ] && [ -G \"$f\" ] && [ \"$(stat -c %h \"$f\")\" = 1 ]; }; }; then exec "
		"cat >\"$f\"; fi\n"
		"t=$d.wks-write-$$\n"
		"trap '[ ! -e \"$t\" ] || rm -f \"$t\"' EXIT\n"
		"[ ! -e \"$f\" ] || { : >\"$t\" && chmod \"$(stat -c %a \"$f\")\" \"$t\"; } || exit\n"
		"cat >\"$t\" && [ \"$(stat -c %s \"$t\")\" = \"$2\" ] || fail 'the file is unchanged'\n"
		"mv -f \"$t\" \"$f\" 2>/dev/null || cat \"$t\" >\"$f\"";
	AUTO_BUF struct buf unread = { 0 };

	if (data->len > MCP_FILE_MAX)
		return err_msg(e, -EFBIG, "the file would pass the limit of %s; use exec",
			       text_size(MCP_FILE_MAX).s);
	return run_script(c, (struct script){ .text = text, .first = (int64_t)data->len, .input = data }, 0,
			  &unread, e);
}

static void add_argument(const struct mcp_call *c, const char *name, struct buf *out)
{
	struct json_object *value = json_get(c->arguments, name);

	buf_add(out, json_object_get_string(value), (size_t)json_object_get_string_len(value));
}

int mcp_write_file(struct mcp_call *c, struct err *e)
{
	const bool base64 = json_get_bool(c->arguments, "base64");
	AUTO_BUF struct buf given = { 0 }, decoded = { 0 };
	const struct buf *data = base64 ? &decoded : &given;
	int r;

	add_argument(c, "content", &given);
	if (base64 && given.len && !decode_base64(&decoded, given.data, given.len))
		return err_msg(e, -EINVAL, "content is not base64");
	pthread_mutex_lock(&c->sandbox->editing);
	r = store(c, data, e);
	pthread_mutex_unlock(&c->sandbox->editing);
	if (r == 0)
		buf_printf(&c->text, "wrote %zu bytes to %s", data->len, path_of(c));
	return r;
}

static const char *find(const struct buf *in, const char *from, const struct buf *wanted)
{
	return memmem(from, in->len - (size_t)(from - buf_str(in)), buf_str(wanted), wanted->len);
}

static int edit(struct mcp_call *c, struct err *e)
{
	/* With no pipe, which would hide a failure to read. */
	const struct script whole = { .text = IS_READABLE "head -c \"$2\" \"$1\"",
				      .first = MCP_FILE_MAX + 1 };
	const bool all = json_get_bool(c->arguments, "replace_all");
	AUTO_BUF struct buf before = { 0 }, after = { 0 }, old = { 0 };
	const char *rest, *at;
	size_t count = 0;

	add_argument(c, "old_text", &old);
	if (run_script(c, whole, MCP_FILE_MAX + 1, &before, e) < 0)
		return e->code;
	if (before.len > MCP_FILE_MAX)
		return err_msg(e, -EFBIG, "%.500s is larger than the limit of %s; use exec", path_of(c),
			       text_size(MCP_FILE_MAX).s);
	rest = buf_str(&before);
	at = find(&before, rest, &old);
	if (!at)
		return err_msg(e, -ENOENT,
			       "old_text is not in %.500s; it must match exactly, white space included%s",
			       path_of(c), strstr(rest, "\r\n") ? " (the file's lines end in \\r\\n)" : "");
	if (!all && find(&before, at + 1, &old))
		return err_msg(
			e, -EINVAL,
			"old_text is in %.500s more than once; add the lines around it, or set replace_all",
			path_of(c));
	for (; at && after.len <= MCP_FILE_MAX; at = find(&before, rest, &old), count++) {
		buf_add(&after, rest, (size_t)(at - rest));
		add_argument(c, "new_text", &after);
		rest = at + old.len;
	}
	buf_add(&after, rest, before.len - (size_t)(rest - before.data));
	if (store(c, &after, e) < 0)
		return e->code;
	buf_printf(&c->text, "replaced %zu place%s in %s", count, PLURAL(count), path_of(c));
	return 0;
}

int mcp_edit_file(struct mcp_call *c, struct err *e)
{
	int r;

	pthread_mutex_lock(&c->sandbox->editing);
	r = edit(c, e);
	pthread_mutex_unlock(&c->sandbox->editing);
	return r;
}

int mcp_list_files(struct mcp_call *c, struct err *e)
{
	static const char text[] =
		"[ -d \"$1\" ] || " FAIL("no such folder") "cd \"$1\" && [ -r . ] || " FAIL(
			"permission denied") "walk() { for f in \"$1\".* \"$1\"*; do\n"
					     "case ${f##*/} in .|..) continue;; esac\n"
					     "if [ -L \"$f\" ]; then printf '%s@\\n' \"$f\"\n"
					     "elif [ -d \"$f\" ]; then printf '%s/\\n' \"$f\"\n"
					     "[ \"$2\" = 1 ] || [ \"${f##*/}\" = .git ] || walk \"$f/\" "
					     "$(($2 - 1))\n"
					     "elif [ -e \"$f\" ]; then printf '%s\\n' \"$f\"; fi\n"
					     "done; }; walk '' \"$2\"";

	if (run_script(c, (struct script){ .text = text, .first = mcp_number(c, "depth", 1) }, CLIP_DEFAULT,
		       &c->text, e) < 0)
		return e->code;
	if (!c->text.len)
		mcp_remark(c, "the folder is empty");
	return 0;
}
