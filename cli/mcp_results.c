/* mcp_results.c: the tools for what a sandbox leaves to the user: diffs and artifacts. */
#include <poll.h>
#include <signal.h>

#include "base/fs.h"
#include "base/proc.h"
#include "base/text.h"
#include "cli/mcp.h"

/* Runs one of our own commands, and makes the result of all that it prints. */
static int show(struct mcp_call *c, const struct strv *argv, const char *if_silent, struct err *e)
{
	AUTO_CLIP struct clip output = { .limit = (size_t)mcp_number(c, "max_output_bytes", CLIP_DEFAULT) };
	struct pollfd p[] = { { .events = POLLIN }, { .fd = c->cancel, .events = POLLIN } };
	char data[16384];
	int ends[2];
	ssize_t n;
	pid_t pid;

	if (mcp_sandbox_wake(c, e) == -EOWNERDEAD)
		buf_printf(&c->text, "[%s]\n", e->msg);
	if (pipe2(ends, O_CLOEXEC) < 0)
		return err_set(e, -errno, "make a pipe");
	pid = proc_start(&(struct proc){ .program = "/proc/self/exe",
					 .argv = strv_items(argv),
					 .out = ends[1],
					 .err = ends[1] },
			 e);
	fd_drop(&ends[1]);
	p[0].fd = ends[0];
	while (pid > 0 && poll(p, COUNT(p), -1) > 0 && !p[1].revents &&
	       (n = fd_read_some(ends[0], data, sizeof(data))) > 0)
		clip_add(&output, data, (size_t)n);
	fd_drop(&ends[0]);
	if (pid < 0)
		return pid;
	if (p[1].revents)
		kill(pid, SIGKILL);
	c->failed = proc_wait(pid) != 0;
	clip_take(&output, &c->text);
	if (!c->text.len)
		mcp_remark(c, "%s", c->failed ? "interrupted" : if_silent);
	return 0;
}

static int check_path(const char **path, struct err *e)
{
	while (text_after(*path, "./"))
		*path += 2;
	return path_is_plain(*path) ? 0
				    : err_msg(e, -EINVAL,
					      "path must be relative to the top of the repo, with no '..' "
					      "and no '/' at its end");
}

int mcp_diff(struct mcp_call *c, struct err *e)
{
	const char *path = json_get_text(c->arguments, "path");
	AUTO_STRV struct strv argv = { 0 };

	STRV_ADD(&argv, "wks", "diff", "--no-color", c->sandbox->id);
	if (json_get_bool(c->arguments, "stat"))
		strv_add(&argv, "--stat");
	if (path && check_path(&path, e) < 0)
		return e->code;
	if (path)
		STRV_ADD(&argv, "--", path);
	return show(c, &argv, "no changes", e);
}

int mcp_db_diff(struct mcp_call *c, struct err *e)
{
	const char *service = json_get_text(c->arguments, "service");
	AUTO_STRV struct strv argv = { 0 };

	STRV_ADD(&argv, "wks", "db", "diff", c->sandbox->id);
	if (json_get_bool(c->arguments, "sql"))
		strv_add(&argv, "--sql");
	if (service)
		strv_addf(&argv, "--service=%s", service);
	return show(c, &argv, "no changes", e);
}

int mcp_publish(struct mcp_call *c, struct err *e)
{
	const char *path = json_get_text(c->arguments, "path");
	AUTO_MESSAGE struct message answer = { 0 };
	AUTO_STRV struct strv notes = { 0 };
	struct json_object *request;
	int64_t count;

	if (check_path(&path, e) < 0)
		return e->code;
	request = message_new("artifact");
	json_set_text(request, "glob", path);
	if (mcp_sandbox_ask(c, request, &answer, e) < 0)
		return e->code;
	count = json_get_int(answer.json, "count");
	if (count)
		buf_printf(&c->text, "published %lld file%s; the user gets them with 'wks artifacts %s'",
			   (long long)count, PLURAL(count), c->sandbox->id);
	json_get_list(answer.json, "notes", &notes);
	for (size_t i = 0; i < notes.n; i++)
		mcp_remark(c, "%s", notes.v[i]);
	c->failed = !count;
	return 0;
}
