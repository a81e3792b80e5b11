#include "run/mask.h"

#include <ctype.h>

#include "base/embed.h"
#include "base/fs.h"
#include "base/text.h"
#include "data/import.h"
#include "run/plan.h"
#include "sandbox/task.h"

enum { SCRIPT_MAX = 16 << 20, DUMP_TIMES_DISK = 10 };

EMBED(mask_sh, "core/run/mask.sh");

static const char *after_block_comment(const char *at, bool nests)
{
	size_t depth = 1;

	for (at += 2; *at && depth; at++) {
		if (text_after(at, "*/")) {
			depth--;
			at++;
		} else if (nests && text_after(at, "/*")) {
			depth++;
			at++;
		}
	}
	return at;
}

/* The shells of SQLite and DuckDB also take # for a comment. */
static bool has_statement(const char *at, const struct engine *engine)
{
	while (*at) {
		if (*at == '#' || text_after(at, "--"))
			at = strchrnul(at, '\n');
		else if (text_after(at, "/*"))
			at = after_block_comment(at, engine != &engine_sqlite);
		else if (*at == ';' || isspace((unsigned char)*at))
			at++;
		else
			return true;
	}
	return false;
}

int mask_read_script(const char *path, const struct engine *engine, struct buf *out, struct err *e)
{
	if (file_read(AT_FDCWD, path, SCRIPT_MAX, out, e) < 0)
		return err_wrap(e, "cannot read the masking script");
	if (text_after(buf_str(out), "\xef\xbb\xbf"))
		buf_skip(out, 3);
	if (strlen(buf_str(out)) != out->len)
		return err_msg(e, -EINVAL, "the masking script %s is not text; save it as UTF-8", path);
	buf_trim(out);
	if (!has_statement(buf_str(out), engine))
		return err_msg(e, -EINVAL, "the masking script %s %s, and would mask nothing", path,
			       out->len ? "has only comments" : "is empty");
	buf_putc(out, '\n');
	return 0;
}

struct dump {
	int fd;
	uint64_t room;
};

static int keep_dump(void *ctx, const char *data, size_t len, struct err *e)
{
	struct dump *dump = ctx;
	const int r = len > dump->room ? -EFBIG : fd_write_all(dump->fd, data, len);

	dump->room -= len;
	return r < 0 ? err_set(e, r, "write the masked copy") : 0;
}

static int send_file(struct sandbox *sb, int fd, const char *name, struct err *e)
{
	const struct task task = { .argv = ARGV("/bin/sh", "-c", "cat >\"$HOME/$0\"", name),
				   .user = sb->spec.user,
				   .input = fd };

	return lseek(fd, 0, SEEK_SET) < 0 ? err_set(e, -errno, "read the %s", name) : task_run(sb, &task, e);
}

static int send_files(const struct masking *m, struct sandbox *sb, const struct scratch *dir, struct err *e)
{
	AUTO_FD int from = open(m->from, O_RDONLY | O_CLOEXEC), copy = -1, script = -1;
	AUTO_FREE char *copy_path = scratch_path(dir, "copy"), *script_path = scratch_path(dir, "script");

	if (from < 0 || (copy = open(copy_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600)) < 0 ||
	    (script = open(script_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600)) < 0 ||
	    fd_write_all(script, m->script->data, m->script->len) < 0)
		return err_set(e, -errno, "prepare the masking in %s", dir->path);
	if (import_make_portable(from, copy, e) < 0 || send_file(sb, copy, "copy", e) < 0)
		return e->code;
	return send_file(sb, script, "script", e);
}

static int bring_duckdb(const struct plan *plan, struct sandbox *sb, struct strv *env, struct err *e)
{
	const struct tool_query query = { &plan->settings->tools, &plan->request->user_env, plan->root };
	AUTO_STRV struct strv request = { 0 };
	struct files *guest;
	int r;

	strv_add(&request, "op=files");
	r = link_open(sb->link, &request, e);
	if (r < 0)
		return r;
	guest = files_new(r);
	r = tools_install(&query, sb, guest, env, plan->progress, e);
	files_free(guest);
	return r;
}

/* task_run() would quote mask.sh. A lack of memory or disk space, which follows the status, is kept. */
static int reword(struct err *e)
{
	const char *status = strstr(e->msg, "... ended with status ");
	AUTO_FREE char *kept = status ? xstrdup(status + strlen("... ")) : NULL;
	const char *rest = kept ? kept + strcspn(kept, ",:") : NULL;

	if (!kept)
		return e->code;
	return *rest == ':' ? err_msg(e, e->code, "%s", rest + strlen(":\n"))
			    : err_msg(e, e->code, "it %s", kept);
}

static int mask_inside(const struct masking *m, const struct plan *plan, const struct scratch *dir,
		       struct err *e)
{
	struct sandbox_spec spec = plan->spec;
	AUTO_FD int out = open(m->to, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	struct dump dump = { out, spec.disk * DUMP_TIMES_DISK };
	AUTO_SANDBOX struct sandbox *sb = NULL;
	AUTO_STRV struct strv env = { 0 };
	struct task task = {
		.argv = ARGV("/bin/sh", "-c", mask_sh, "mask", engine_name(m->engine), TOOLS_BIN),
		.user = spec.user,
		.input = -1,
		.output = keep_dump,
		.ctx = &dump,
	};

	if (out < 0)
		return err_set(e, -errno, "create %s", m->to);
	progress_step(m->progress, "Masking the copy", 0, 0);
	spec.data = false;
	sb = sandbox_start(&spec, NULL, e);
	if (!sb)
		return e->code;
	if ((m->engine == &engine_duckdb && bring_duckdb(plan, sb, &env, e) < 0) ||
	    send_files(m, sb, dir, e) < 0)
		return sandbox_blame(sb, e);
	task.env = strv_items(&env);
	return task_run(sb, &task, e) < 0 ? reword(e) : 0;
}

/* The request of a repo with nothing in it, on this user's machine. */
static void describe(const struct masking *m, const char *root, struct run_request *out)
{
	struct settings *s = &out->settings;

	out->root = xstrdup(root);
	strv_add_all(&out->user_env, (const char *const *)environ);
	settings_merge(s, m->settings, true);
	strv_free(&s->services);
	strv_free(&s->tools);
	if (!m->with_packages)
		strv_free(&s->packages);
	if (m->engine != &engine_duckdb) {
		strv_add_all(&s->packages, m->engine->apt);
		return;
	}
	for (size_t i = 0; !s->tools.n && i < m->settings->tools.n; i++)
		if (text_is(path_base(m->settings->tools.v[i]), "duckdb"))
			strv_add(&s->tools, m->settings->tools.v[i]);
	if (!s->tools.n)
		strv_add(&s->tools, "duckdb");
}

int mask_copy(const struct masking *m, struct err *e)
{
	AUTO_SCRATCH struct scratch dir = { 0 };
	struct run_request request = { 0 };
	struct plan plan;
	struct peer peer;
	int r;

	if (scratch_new(&dir, e) < 0)
		return e->code;
	describe(m, dir.path, &request);
	peer_init(&peer, -1);
	peer.progress = *m->progress;
	r = plan_make(&plan, &peer, &request, NULL, false, e) < 0 ? e->code : mask_inside(m, &plan, &dir, e);
	plan_free(&plan);
	json_object_put(peer.early);
	run_request_free(&request);
	return r;
}
