#include "proxy/secret_value.h"

#include <poll.h>
#include <signal.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/paths.h"
#include "base/proc.h"
#include "base/text.h"
#include "config/digest.h"
#include "config/jsonc.h"
#include "proxy/encoding.h"
#include "proxy/scan.h"

enum { OUTPUT_MAX = 4 * SECRET_VALUE_MAX, COMPLAINT_MAX = 400 };

static bool is_within(const char *path, const char *folder)
{
	const char *rest = text_after(path, folder);

	return rest && (rest[0] == '/' || !rest[0] || text_ends(folder, "/"));
}

static void command_env(const struct secret_caller *caller, struct strv *env)
{
	const char *path = strv_getenv(caller->env, "PATH");
	const char *repo = caller->cwd && !is_within(home_dir(), caller->cwd) ? caller->cwd : NULL;
	AUTO_STRV struct strv folders = { 0 };
	AUTO_STRV struct strv kept = { 0 };
	AUTO_FREE char *joined = NULL;

	if (path)
		strv_split(&folders, path, strlen(path), ':');
	for (size_t i = 0; i < folders.n; i++)
		if (folders.v[i][0] == '/' && !(repo && is_within(folders.v[i], repo)))
			strv_add(&kept, folders.v[i]);
	joined = strv_join(&kept, ":");
	strv_add_all(env, strv_items(caller->env));
	strv_setenv(env, "PATH", kept.n ? joined : "/usr/local/bin:/usr/bin:/bin");
}

/* Reads what is there now, and closes the descriptor at its end. */
static void drain(int *fd, struct buf *to)
{
	while (*fd >= 0 && to->len <= OUTPUT_MAX) {
		ssize_t n = read(*fd, buf_room(to, 4096), 4096);

		buf_grew(to, n > 0 ? (size_t)n : 0);
		if (n < 0 && errno == EAGAIN)
			return;
		if (n == 0 || (n < 0 && errno != EINTR))
			fd_drop(fd);
	}
}

/* Waits for the shell rather than for its output to end, since an agent that it starts may keep the pipes. */
static int await_command(pid_t pid, int *out, int *err, int limit_ms, struct buf *output, struct buf *errors)
{
	AUTO_FD int gone = proc_pidfd(pid);
	int64_t deadline = clock_ms() + limit_ms;

	if (gone < 0)
		return gone;
	for (;;) {
		struct pollfd p[] = { { gone, POLLIN, 0 }, { *out, POLLIN, 0 }, { *err, POLLIN, 0 } };

		poll(p, COUNT(p), clock_left(deadline));
		drain(out, output);
		drain(err, errors);
		if (errors->len > COMPLAINT_MAX)
			buf_skip(errors, errors->len - COMPLAINT_MAX);
		if (output->len > OUTPUT_MAX)
			return -EFBIG;
		if (p[0].revents)
			return 0;
		if (clock_left(deadline) == 0)
			return -ETIMEDOUT;
	}
}

static int open_pipe(int *ours, int *theirs)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return -errno;
	*ours = ends[0];
	*theirs = ends[1];
	fd_nonblock(*ours);
	return 0;
}

static int run_command(const char *line, const struct secret_caller *caller, struct buf *output,
		       struct err *e)
{
	AUTO_STRV struct strv env = { 0 };
	AUTO_BUF struct buf errors = { 0 };
	AUTO_FD int out = -1;
	AUTO_FD int err = -1;
	struct proc p = { .argv = ARGV("/bin/sh", "-c", line), .out = -1, .err = -1, .detach = true };
	int r = open_pipe(&out, &p.out), status;
	pid_t pid;

	if (r == 0)
		r = open_pipe(&err, &p.err);
	command_env(caller, &env);
	p.env = strv_items(&env);
	p.cwd = access(home_dir(), X_OK) == 0 ? home_dir() : "/";
	pid = r < 0 ? err_set(e, r, "start its command") : proc_start(&p, e);
	fd_drop(&p.out);
	fd_drop(&p.err);
	if (pid < 0)
		return pid;
	r = await_command(pid, &out, &err, caller->command_ms, output, &errors);
	if (r < 0)
		kill(-pid, SIGKILL);
	status = proc_wait(pid);
	buf_trim(&errors);
	if (r == -ETIMEDOUT)
		return err_msg(e, r,
			       "its command did not end within %s; if it asks for a passphrase, run it by "
			       "hand first",
			       text_duration(caller->command_ms).s);
	if (r == -EFBIG)
		return err_msg(e, r, "its command printed more than the limit of %d bytes", OUTPUT_MAX);
	if (r < 0)
		return err_set(e, r, "wait for its command");
	/* One that got as far as printing may have traced the value too. */
	if (status != 0 && errors.len && !output->len)
		return err_msg(e, -EIO, "its command ended with status %d: %s", status, errors.data);
	return status == 0 ? 0 : err_msg(e, -EIO, "its command ended with status %d", status);
}

struct json_object *secret_member(const char *file, const char *member, struct err *e)
{
	AUTO_JSON struct json_object *json = NULL;
	AUTO_STRV struct strv keys = { 0 };
	AUTO_BUF struct buf text = { 0 };
	struct json_object *at;
	int r = file_read(AT_FDCWD, file, JSONC_SIZE_MAX, &text, e);

	strv_split(&keys, member, strlen(member), '.');
	/* The parser's message may quote the text. */
	if (r == 0 && jsonc_parse(file, buf_str(&text), text.len, strv_items(&keys), &json, e) < 0)
		r = err_msg(e, -EINVAL, "%s is not a JSON object", file);
	if (text.data)
		explicit_bzero(text.data, text.cap);
	at = json;
	for (size_t i = 0; i < keys.n; i++)
		at = json_get(at, keys.v[i]);
	if (r == 0 && !at)
		err_msg(e, -ENOENT, "%s has no %s", file, member);
	return json_object_get(at);
}

static int read_member(const struct secret *s, struct buf *text, struct err *e)
{
	AUTO_JSON struct json_object *value = secret_member(s->from, s->member, e);

	if (json_object_is_type(value, json_type_string))
		buf_puts(text, json_object_get_string(value));
	return value ? 0 : e->code;
}

static int read_source(const struct secret *s, const struct secret_caller *caller, struct buf *text,
		       struct err *e)
{
	const char *value;

	if (s->member)
		return read_member(s, text, e);
	if (s->source == SECRET_FROM_FILE)
		return file_read(AT_FDCWD, s->from, OUTPUT_MAX, text, e);
	if (s->source == SECRET_FROM_COMMAND)
		return run_command(s->from, caller, text, e);
	value = strv_getenv(caller->env, s->from);
	if (!value)
		return err_msg(e, -ENOENT, "the variable %s is not set; export it in this shell", s->from);
	buf_puts(text, value);
	return 0;
}

static int tidy(const struct secret *s, struct buf *text, struct err *e)
{
	const char *source = s->source == SECRET_FROM_COMMAND ? "its command's output" : s->from;

	if (text_after(buf_str(text), "\xef\xbb\xbf"))
		buf_skip(text, 3);
	buf_skip(text, strspn(buf_str(text), " \t\r\n"));
	/* Password managers print notes below the value. */
	if (s->source == SECRET_FROM_COMMAND && strchr(buf_str(text), '\n'))
		buf_cut(text, strcspn(text->data, "\n"));
	buf_trim(text);
	if (text->len == 0)
		return err_msg(e, -ENODATA, "%s is empty", source);
	for (size_t i = 0; i < text->len; i++)
		if ((unsigned char)text->data[i] < ' ' || text->data[i] == 0x7f)
			return err_msg(
				e, -EINVAL,
				"%s has several lines or a control character; it must hold the value alone",
				source);
	if (text->len < SECRET_VALUE_MIN || text->len > SECRET_VALUE_MAX)
		return err_msg(e, -EINVAL, "%s must hold a value of %d to %d bytes", source, SECRET_VALUE_MIN,
			       SECRET_VALUE_MAX);
	return 0;
}

char *secret_read(const struct secret *s, const struct secret_caller *caller, struct err *e)
{
	AUTO_BUF struct buf text = { 0 };
	char *value = NULL;

	if (read_source(s, caller, &text, e) == 0 && tidy(s, &text, e) == 0)
		value = xstrdup(buf_str(&text));
	else
		err_wrap(e, "cannot read secret %s", s->name);
	if (text.data)
		explicit_bzero(text.data, text.cap);
	return value;
}

void secret_forget(char *value)
{
	if (value)
		explicit_bzero(value, strlen(value));
	free(value);
}

int64_t secret_expiry(const char *value)
{
	const char *first = strchr(value, '.'), *second = first ? strchr(first + 1, '.') : NULL;
	AUTO_BUF struct buf claims = { 0 };
	AUTO_JSON struct json_object *json = NULL;
	int64_t expiry;

	if (!second || !text_after(value, "eyJ") ||
	    !decode_base64(&claims, first + 1, (size_t)(second - first - 1)))
		return 0;
	json = json_read_own(buf_str(&claims), claims.len);
	expiry = json_object_get_int64(json_get(json, "exp"));
	return expiry > 0 ? expiry : 0;
}

char *secret_placeholder(const char *name, const char *value)
{
	return xformat("%s" PLACEHOLDER_MARK "%.26s", scan_prefix(value), digest_of(name, strlen(name)).hex);
}
