/* redis.c: the image's own Redis or Valkey. redis_control.sh does the work inside. */
#include <ctype.h>
#include <poll.h>

#include "base/clock.h"
#include "base/embed.h"
#include "base/fs.h"
#include "base/sock.h"
#include "base/text.h"
#include "data/redis_report.h"
#include "data/service.h"
#include "sandbox/task.h"

EMBED(redis_control_sh, "core/data/redis_control.sh");
EMBED(redis_compare_lua, "core/data/redis_compare.lua");

enum { ANSWER_MS = 10000, WORK_MS = 5 * 60000, SEED_MS = 60 * 60000, ANSWER_MAX = 64 << 10 };

static uint16_t port_of(const struct service *s)
{
	const int64_t port = json_get_int(s->options, "port");

	return port ? (uint16_t)port : 6379;
}

static const char *password_of(const struct service *s)
{
	const char *password = json_get_text(s->options, "password");

	return password && *password ? password : NULL;
}

static const char *user_of(const struct service *s)
{
	const char *user = json_get_text(s->options, "user");

	return user ? user : "default";
}

/* wks has a user of its own on the server, so that a run may change the others' passwords. */
static struct digest_text own_password(const struct service *s)
{
	const char *password = password_of(s) ? password_of(s) : "";

	return digest_of(password, strlen(password));
}

static void add_escaped(struct buf *out, const char *text, const char *escape)
{
	for (; *text; text++)
		if (isalnum((unsigned char)*text) || strchr("-._~", *text))
			buf_putc(out, *text);
		else
			buf_printf(out, "%s%02X", escape, (unsigned char)*text);
}

static void variables(const struct service *s, const char *workspace, struct strv *env)
{
	AUTO_BUF struct buf url = { 0 };

	(void)workspace;
	buf_puts(&url, "redis://");
	if (password_of(s)) {
		add_escaped(&url, user_of(s), "%");
		buf_putc(&url, ':');
		add_escaped(&url, password_of(s), "%");
		buf_putc(&url, '@');
	}
	buf_printf(&url, "localhost:%u", port_of(s));
	if (!strv_getenv(env, "REDIS_URL"))
		strv_setenv(env, "REDIS_URL", url.data);
}

/* It listens on every address, for containers: the sandbox has none that others can reach. The point for
 * saving is a year away, and makes SHUTDOWN save. */
static char *settings_of(const struct service *s)
{
	AUTO_BUF struct buf text = { 0 };

	buf_printf(&text,
		   "port %u\nprotected-mode no\nsave 31536000 1\nrepl-backlog-ttl 0\nrepl-backlog-size "
		   "1mb\nrepl-diskless-sync yes\n"
		   "repl-diskless-sync-delay 0\nrepl-ping-replica-period 31536000\nrepl-timeout 63072000\n"
		   "user wks on >%s ~* +@all\n",
		   port_of(s), own_password(s).hex);
	if (!password_of(s))
		return buf_take(&text);
	buf_puts(&text, "requirepass \"");
	add_escaped(&text, password_of(s), "\\x");
	buf_puts(&text, "\"\n");
	if (!text_is(user_of(s), "default")) {
		buf_puts(&text, "user \"");
		add_escaped(&text, user_of(s), "\\x");
		buf_printf(&text, "\" on #%s ~* &* +@all\n", own_password(s).hex);
	}
	return buf_take(&text);
}

/* `words` are the action and its arguments. */
static int control(const struct data_site *d, const struct service *s, const char *const *words,
		   struct task task, struct err *e)
{
	AUTO_STRV struct strv argv = { 0 }, env = { 0 };
	const char *path = d->env ? strv_getenv(d->env, "PATH") : NULL, *said;

	STRV_ADD(&argv, "sh", "-c", redis_control_sh, "redis", words[0]);
	strv_addf(&argv, GUEST_DATA "/%s", s->name);
	strv_addf(&argv, "%u", port_of(s));
	strv_add_all(&argv, words + 1);
	strv_addf(&env, "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin%s%s",
		  path ? ":" : "", path ? path : "");
	strv_setenv(&env, "REDISCLI_AUTH", own_password(s).hex);
	task.argv = strv_items(&argv);
	task.env = strv_items(&env);
	if (task_run(d->sandbox, &task, e) == 0)
		return 0;
	if (e->code == -ETIMEDOUT)
		return err_msg(e, e->code, "Redis did not %s within %s", words[0],
			       text_duration(task.limit_ms).s);
	/* The script's own text helps nobody. */
	said = strstr(e->msg, " ended with status 1:\n");
	if (said) {
		said = strchr(said, '\n') + 1;
		memmove(e->msg, said, strlen(said) + 1);
	}
	return e->code;
}

static struct task as(const char *user, int limit_ms)
{
	return (struct task){ .user = user, .input = -1, .limit_ms = limit_ms };
}

/* -ECONNREFUSED if nobody listens. */
static int ask_info(const struct data_site *d, const struct service *s, struct buf *answer, struct err *e)
{
	AUTO_FREE char *request = xformat("AUTH wks %s\r\nINFO\r\nQUIT\r\n", own_password(s).hex);
	const int64_t deadline = clock_ms() + ANSWER_MS;
	AUTO_FD int fd = -1;
	int theirs, result = sock_pair(&fd, &theirs);

	if (result < 0)
		return err_set(e, result, "socketpair");
	result = sock_send(fd, request, strlen(request), NULL, 0);
	link_dial(d->sandbox->link, theirs, port_of(s));
	while (result >= 0 && !text_ends(buf_str(answer), "\r\n\r\n+OK\r\n") && answer->len < ANSWER_MAX) {
		ssize_t n;

		if (fd_wait(fd, POLLIN, clock_left(deadline)) <= 0)
			return err_msg(e, -ETIMEDOUT,
				       "the server gave no answer within %s: it is stopped, paused or busy",
				       text_duration(ANSWER_MS).s);
		n = fd_read_some(fd, buf_room(answer, ANSWER_MAX), ANSWER_MAX);
		if (n <= 0)
			break;
		buf_grew(answer, (size_t)n);
	}
	return answer->len ? 0 : err_msg(e, -ECONNREFUSED, "the server is not running");
}

static int load_import(const struct data_site *d, const struct service *s, const char *path, struct err *e)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct task task = as(d->user, SEED_MS);

	if (fd < 0)
		return err_set(e, -errno, "open %s", path);
	task.input = fd;
	return control(d, s, ARGV("import"), task, e) < 0 ? err_wrap(e, "the import did not load") : 0;
}

static int create(const struct data_site *d, struct service *s, struct err *e)
{
	AUTO_STRV struct strv databases = { 0 }, seeds = { 0 };
	AUTO_FREE char *settings = settings_of(s);
	const char *first;

	if (control(d, s, ARGV("prepare", d->user ? d->user : "root"), as(NULL, WORK_MS), e) < 0 ||
	    control(d, s, ARGV("create", settings), as(d->user, WORK_MS), e) < 0)
		return e->code;
	service_databases(s, &databases);
	first = databases.n ? databases.v[0] : "";
	if (service_import(s, first))
		return load_import(d, s, service_import(s, first), e);
	service_seeds(s, first, &seeds);
	for (size_t i = 0; i < seeds.n; i++) {
		AUTO_FREE char *path = xformat("%s/%s", d->workspace, seeds.v[i]);

		if (control(d, s, ARGV("seed", path), as(d->user, SEED_MS), e) < 0)
			return err_wrap(e, "the seed %s did not load", seeds.v[i]);
	}
	return 0;
}

static int settle(const struct data_site *d, struct service *s, struct err *e)
{
	return control(d, s, ARGV("settle"), as(NULL, SEED_MS), e);
}

static int start(const struct data_site *d, struct service *s, struct err *e)
{
	AUTO_FREE char *settings = settings_of(s);

	return control(d, s, ARGV("start", settings), as(d->user, SEED_MS), e);
}

static int flush(const struct data_site *d, struct service *s, struct err *e)
{
	AUTO_BUF struct buf info = { 0 };

	if (ask_info(d, s, &info, e) < 0)
		return e->code == -ECONNREFUSED ? 0 : e->code;
	return redis_untouched(info.data) ? 0 : control(d, s, ARGV("flush"), as(d->user, WORK_MS), e);
}

static int collect(void *ctx, const char *data, size_t len, struct err *e)
{
	struct buf *report = ctx;

	if (report->len + len > REDIS_REPORT_MAX)
		return err_msg(e, -EFBIG, "the list of changed keys is larger than %s",
			       text_size(REDIS_REPORT_MAX).s);
	buf_add(report, data, len);
	return 0;
}

static int compare(const struct data_site *d, const struct service *s, bool running, struct changes *out,
		   struct err *e)
{
	AUTO_STRV struct strv words = { 0 };
	AUTO_BUF struct buf report = { 0 };
	struct task task = as(d->user, WORK_MS);

	STRV_ADD(&words, "compare", running ? "running" : "saved", redis_compare_lua, "0");
	strv_addf(&words, "%d", CHANGES_ROWS_MAX);
	strv_addf(&words, "%d", CHANGES_VALUE_MAX);
	strv_addf(&words, "%d", CHANGES_BYTES_MAX);
	strv_addf(&words, "%d", CHANGES_SCRIPT_MAX);
	task.output = collect;
	task.ctx = &report;
	if (control(d, s, strv_items(&words), task, e) < 0)
		return e->code;
	return redis_report_read(buf_str(&report), report.len, out, e);
}

static int diff(const struct data_site *d, struct service *s, bool live, struct changes *out, struct err *e)
{
	AUTO_BUF struct buf info = { 0 };

	(void)live;
	if (ask_info(d, s, &info, e) == 0)
		return redis_untouched(info.data) ? 0 : compare(d, s, true, out, e);
	if (e->code != -ECONNREFUSED)
		return e->code;
	changes_problem(out, "the server is not running, so this is only what it last saved");
	return compare(d, s, false, out, e);
}

static int shell(const struct service *s, const char *workspace, const char *database, struct strv *argv,
		 struct err *e)
{
	uint64_t number = 0;

	(void)workspace;
	if (database && !parse_count(database, 15, &number))
		return err_msg(e, -EINVAL, "Redis has no database '%.100s'; give a number from 0 to 15",
			       database);
	strv_add(argv, "env");
	if (password_of(s))
		strv_addf(argv, "REDISCLI_AUTH=%s", password_of(s));
	STRV_ADD(argv, "sh", "-c", "exec \"$(command -v redis-cli || echo valkey-cli)\" \"$@\"", "redis-cli",
		 "-p");
	strv_addf(argv, "%u", port_of(s));
	strv_add(argv, "-n");
	strv_addf(argv, "%u", (unsigned)number);
	return 0;
}

const struct engine engine_redis = {
	.name = "redis",
	.apt = ARGV("redis-server"),
	.apk = ARGV("redis"),
	.dnf = ARGV("redis"),
	.variables = variables,
	.create = create,
	.settle = settle,
	.start = start,
	.flush = flush,
	.diff = diff,
	.shell = shell,
};
