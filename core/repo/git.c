#include "repo/git.h"

#include <errno.h>
#include <strings.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/text.h"

/* These say where the user's own settings and git's programs are. Every other GIT_ variable is dropped. */
static const char *const kept[] = {
	"GIT_CONFIG_GLOBAL=",   "GIT_CONFIG_SYSTEM=", "GIT_CONFIG_NOSYSTEM=", "GIT_ATTR_NOSYSTEM=",
	"GIT_EXEC_PATH=",       "GIT_AUTHOR_NAME=",   "GIT_AUTHOR_EMAIL=",    "GIT_COMMITTER_NAME=",
	"GIT_COMMITTER_EMAIL=", "GIT_PAGER=",
};

static bool is_kept(const char *variable)
{
	for (size_t i = 0; i < COUNT(kept); i++)
		if (text_after(variable, kept[i]))
			return true;
	return !text_after(variable, "GIT_");
}

static bool is_named(const char *variable, const char *const *list)
{
	size_t len = strcspn(variable, "=");

	for (; list && *list; list++)
		if (strcspn(*list, "=") == len && memcmp(*list, variable, len) == 0)
			return true;
	return false;
}

static void git_prepare(const struct git *g, const char *const *args, struct strv *argv, struct strv *env)
{
	/* An empty list of protocols stops a partial clone's fetches where GIT_NO_LAZY_FETCH is unknown.
	 * Without the pad, glibc gives zlib's buffers back to the kernel after each object. */
	const char *const *ours = ARGV("GIT_OPTIONAL_LOCKS=0", "GIT_TERMINAL_PROMPT=0", "GIT_NO_LAZY_FETCH=1",
				       "GIT_ALLOW_PROTOCOL=", "GIT_LITERAL_PATHSPECS=1",
				       "GIT_NO_REPLACE_OBJECTS=1", "MALLOC_TOP_PAD_=1048576");

	STRV_ADD(argv, "git", "--no-pager", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=", "-c",
		 "gc.auto=0", "-c", "maintenance.auto=false");
	/* Newer versions also take hooks from the settings. These are the events that plumbing raises. */
	STRV_ADD(argv, "-c", "hook.reference-transaction.enabled=false", "-c",
		 "hook.post-index-change.enabled=false");
	strv_add_all(argv, args);
	for (char **v = environ; v && *v; v++)
		if (is_kept(*v) && !is_named(*v, g->env))
			strv_add(env, *v);
	for (; *ours; ours++)
		if (!is_named(*ours, g->env))
			strv_add(env, *ours);
	for (const char *const *v = g->env; v && *v; v++)
		if (strchr(*v, '='))
			strv_add(env, *v);
}

/* git has several ways to say so, and at times names no cause. By now it has freed what it wrote. */
static bool lacked_room(const struct git *g, const struct err *e)
{
	enum { LITTLE = 1 << 20 };
	struct statvfs disk;

	return strstr(e->msg, strerror(ENOSPC)) || strstr(e->msg, "Out of diskspace") ||
	       (strstr(e->msg, " write ") && g->dir && statvfs(g->dir, &disk) == 0 && disk.f_blocks &&
		disk.f_bavail * disk.f_frsize < LITTLE);
}

int git_run(const struct git *g, const char *const *args, const struct buf *input, struct buf *output,
	    struct err *e)
{
	AUTO_STRV struct strv argv = { 0 };
	AUTO_STRV struct strv env = { 0 };
	struct proc p = { .cwd = g->dir, .in = g->in, .out = g->out };
	int status;

	git_prepare(g, args, &argv, &env);
	p.argv = strv_items(&argv);
	p.env = strv_items(&env);
	status = proc_run(&p, input, output, g->limit ? g->limit : GIT_OUTPUT_MAX, e);
	if (status > 0 && lacked_room(g, e))
		err_msg(e, -ENOSPC, "a disk is full: %s", e->msg);
	return status;
}

int git_check(const struct git *g, const char *const *args, const struct buf *input, struct buf *output,
	      struct err *e)
{
	return git_run(g, args, input, output, e) == 0 ? 0 : e->code;
}

int git_id(const struct git *g, const char *const *args, const struct buf *input, char id[GIT_ID_MAX + 1],
	   struct err *e)
{
	AUTO_BUF struct buf out = { 0 };

	if (git_check(g, args, input, &out, e) < 0)
		return e->code;
	buf_trim(&out);
	if (!git_is_id(buf_str(&out), out.len))
		return err_msg(e, -EBADMSG, "git printed '%.80s' where an object id belongs", buf_str(&out));
	memcpy(id, buf_str(&out), out.len + 1);
	return 0;
}

bool git_is_id(const char *text, size_t len)
{
	for (size_t i = 0; i < len; i++)
		if (!(text[i] >= '0' && text[i] <= '9') && !(text[i] >= 'a' && text[i] <= 'f'))
			return false;
	return len == 40 || len == GIT_ID_MAX;
}

static bool hfs_skips(uint32_t code)
{
	return (code >= 0x200c && code <= 0x200f) || (code >= 0x202a && code <= 0x202e) ||
	       (code >= 0x206a && code <= 0x206f) || code == 0xfeff;
}

/* HFS+ skips some characters. NTFS drops trailing dots and spaces and a ":stream", and has short names. */
static bool name_is_reserved(const char *name, size_t len)
{
	char seen[6];
	size_t n = 0;

	for (size_t i = 0, step; i < len && name[i] != ':'; i += step) {
		uint32_t code = 0;

		step = utf8_next(name + i, len - i, &code);
		if (step && hfs_skips(code))
			continue;
		step = 1;
		if (n >= 4 && (name[i] == '.' || name[i] == ' '))
			continue;
		if (n == sizeof(seen) - 1)
			return false;
		seen[n++] = name[i];
	}
	seen[n] = '\0';
	return strcasecmp(seen, ".git") == 0 || strcasecmp(seen, "git~1") == 0;
}

bool git_path_is_reserved(const char *path)
{
	for (;;) {
		size_t len = strcspn(path, "/\\");

		if (name_is_reserved(path, len))
			return true;
		if (!path[len])
			return false;
		path += len + 1;
	}
}
