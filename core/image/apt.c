#include "image/apt.h"

#include <sys/file.h>
#include <sys/mman.h>
#include <time.h>

#include "base/fs.h"
#include "base/paths.h"
#include "base/proc.h"
#include "base/text.h"
#include "config/apt_sources.h"
#include "image/archive_calls.h"

#define KEYRING "/usr/share/keyrings/debian-archive-keyring.gpg"
/* A copy of sources.list, made when its package lists were last fetched whole. */
#define STAMP "fetched"
enum { LISTS_SECONDS = 24 * 3600, OUTPUT_MAX = 16 << 20, COMPLAINT_MAX = 1200 };

static const char defaults[] = "Acquire::Retries \"3\";\n";
static const char fixed_settings[] = "Dir::Etc::main \"/dev/null\";\n"
				     "Dir::Etc::parts \"/dev/null\";\n"
				     "Dir::Etc::preferences \"/dev/null\";\n"
				     "Dir::Etc::trusted \"/dev/null\";\n"
				     "Dir::Cache::pkgcache \"\";\n"
				     "Dir::Log::Planner \"\";\n"
				     "Dir::Bin::dpkg \"/bin/false\";\n"
				     "APT::Architecture \"amd64\";\n"
				     "APT::Architectures { \"amd64\"; };\n"
				     "APT::Install-Recommends \"false\";\n"
				     "APT::Immediate-Configure \"false\";\n"
				     "APT::Cmd::Pattern-Only \"true\";\n"
				     "APT::Update::Error-Mode \"any\";\n"
				     "APT::Sandbox::User \"root\";\n"
				     "Acquire::Languages \"none\";\n"
				     "Acquire::GzipIndexes \"true\";\n"
				     "Debug::NoLocking \"true\";\n";

struct call {
	const char *const *words;
	const char *status; /* NULL: an empty system */
	const char *title; /* for progress */
	struct buf *output; /* may be NULL */
};

/* Paths go on the command line, since a settings file cannot quote every character. */
static void make_command(const struct apt *apt, const struct call *call, struct strv *argv)
{
	static const char *const places[][2] = {
		{ "Dir::State", "" },
		{ "Dir::Cache", "" },
		{ "Dir::Log", "" },
		{ "Dir::Etc::sourcelist", "sources.list" },
		{ "Dir::Etc::sourceparts", "empty" },
		{ "Dir::Etc::preferencesparts", "empty" },
		{ "Dir::Etc::trustedparts", "empty" },
	};

	STRV_ADD(argv, "apt-get", "-q", "-y", "-o", "APT::Status-Fd=3", "-o");
	if (call->status)
		strv_addf(argv, "Dir::State::status=%s", call->status);
	else
		strv_addf(argv, "Dir::State::status=%s/status", apt->path);
	for (size_t i = 0; i < COUNT(places); i++) {
		strv_add(argv, "-o");
		strv_addf(argv, "%s=%s/%s", places[i][0], apt->path, places[i][1]);
	}
	strv_add_all(argv, call->words);
}

/* Lines read "dlstatus:ITEM:PERCENT:TEXT"; the percentage is of bytes. */
static void follow_status(const struct apt *apt, const char *title, int fd)
{
	AUTO_BUF struct buf pending = { 0 };
	uint64_t most = 0;
	ssize_t got;

	while ((got = fd_read_some(fd, buf_room(&pending, 4096), 4096)) > 0) {
		buf_grew(&pending, (size_t)got);
		for (const char *end; (end = memchr(pending.data, '\n', pending.len));) {
			const char *item = text_after(pending.data, "dlstatus:");
			const char *number = item ? strchr(item, ':') : NULL;
			uint64_t percent = number ? strtoul(number + 1, NULL, 10) : 0;

			if (percent > most && percent <= 100)
				progress_step(apt->progress, title, most = percent, 100);
			buf_skip(&pending, (size_t)(end - pending.data) + 1);
		}
	}
}

/* Keeps apt's errors and its account of unmet dependencies. */
static int complain(const struct buf *log, int status, struct err *e)
{
	AUTO_STRV struct strv lines = { 0 };
	AUTO_BUF struct buf text = { 0 };
	bool unmet = false;

	strv_split(&lines, buf_str(log), log->len, '\n');
	for (size_t i = 0; i < lines.n && text.len < COMPLAINT_MAX; i++) {
		const char *line = lines.v[i], *error = text_after(line, "E: ");

		unmet = unmet && *line == ' ';
		if (error || unmet || text_after(line, "W: GPG error"))
			buf_printf(&text, "%s%s", text.len ? "; " : "",
				   error ? error : line + strspn(line, " "));
		unmet = unmet || strstr(line, "unmet dependencies:");
	}
	if (!text.len)
		return err_msg(e, -EIO, "apt-get ended with status %d", status);
	return err_msg(e, -EIO, "apt-get: %.*s", COMPLAINT_MAX, text.data);
}

static int run(const struct apt *apt, const struct call *call, struct err *e)
{
	AUTO_STRV struct strv argv = { 0 };
	AUTO_STRV struct strv env = { 0 };
	AUTO_BUF struct buf unwanted = { 0 };
	AUTO_FREE char *settings = xformat("%s/apt.conf", apt->path);
	AUTO_FREE char *archives = xformat("%s/archives", apt->path);
	AUTO_FD int log = memfd_create("apt", MFD_CLOEXEC);
	struct buf *output = call->output ? call->output : &unwanted;
	struct proc p = { .cwd = archives, .out = log, .err = log };
	int ends[2], status;
	pid_t pid;

	if (log < 0 || pipe2(ends, O_CLOEXEC) < 0)
		return err_set(e, -errno, "start apt-get");
	make_command(apt, call, &argv);
	strv_add_all(&env, (const char *const *)environ);
	strv_setenv(&env, "APT_CONFIG", settings);
	strv_setenv(&env, "LC_ALL", "C");
	p.argv = strv_items(&argv);
	p.env = strv_items(&env);
	p.pass = ends[1];
	progress_step(apt->progress, call->title, 0, 0);
	pid = proc_start(&p, e);
	close(ends[1]);
	if (pid > 0)
		follow_status(apt, call->title, ends[0]);
	close(ends[0]);
	if (pid < 0)
		return pid;
	status = proc_wait(pid);
	if (lseek(log, 0, SEEK_SET) < 0 || fd_slurp(log, OUTPUT_MAX, output) < 0)
		return err_msg(e, -EFBIG, "apt-get printed more than %s", text_size(OUTPUT_MAX).s);
	return status == 0 ? 0 : complain(output, status, e);
}

/* Names the packages that apt does not know, if that is why it failed. */
static void explain_unknown(const char *log, const char *const *requests, struct err *e)
{
	AUTO_STRV struct strv unknown = { 0 };
	AUTO_FREE char *names = NULL;

	for (; *requests; requests++) {
		int len = (int)strcspn(*requests, "=");
		AUTO_FREE char *missing = xformat("E: Unable to locate package %.*s\n", len, *requests);
		AUTO_FREE char *gone = xformat("Package %.*s is not available, but", len, *requests);
		AUTO_FREE char *several = xformat("Package %.*s is a virtual package", len, *requests);

		if ((*requests)[len] && strstr(log, "E: Version '"))
			continue; /* apt's own words name the version */
		if (strstr(log, several)) {
			err_msg(e, -ENOENT,
				"several packages provide '%s'; name one of them in the setting `packages`",
				*requests);
			return;
		}
		if (strstr(log, missing) || strstr(log, gone))
			strv_addf(&unknown, "'%s'", *requests);
	}
	names = strv_join(&unknown, ", ");
	if (unknown.n)
		err_msg(e, -ENOENT,
			"Debian " DEBIAN_RELEASE " has no package %.1000s; check the setting `packages`",
			names);
}

int apt_simulate(struct apt *apt, const char *status, const char *const *requests, struct apt_plan *out,
		 struct err *e)
{
	AUTO_STRV struct strv words = { 0 };
	AUTO_BUF struct buf log = { 0 };

	STRV_ADD(&words, "--simulate", "install", "--");
	strv_add_all(&words, requests);
	if (run(apt, &(struct call){ strv_items(&words), status, "Choosing packages", &log }, e) < 0) {
		apt->lists_suspect = true;
		explain_unknown(buf_str(&log), requests, e);
		return e->code;
	}
	return apt_plan_parse(buf_str(&log), out, e);
}

int apt_download(struct apt *apt, const struct apt_plan *plan, const char *title, struct err *e)
{
	AUTO_STRV struct strv words = { 0 };

	strv_add(&words, "download");
	for (size_t i = 0; i < plan->n; i++)
		if (plan->v[i].action == APT_UNPACK)
			strv_addf(&words, "%s=%s", plan->v[i].name, plan->v[i].version);
	if (words.n == 1 || run(apt, &(struct call){ .words = strv_items(&words), .title = title }, e) == 0)
		return 0;
	apt->lists_suspect = true;
	return err_wrap(e, "cannot download packages (check the network and try again)");
}

static char *package_path(const struct apt_step *step)
{
	AUTO_FREE char *file = apt_step_file(step);

	return xformat("archives/%s", file);
}

int apt_package_open(const struct apt *apt, const struct apt_step *step, struct err *e)
{
	AUTO_FREE char *path = package_path(step);
	int fd = openat(apt->dir, path, O_RDONLY | O_CLOEXEC);

	return fd < 0 ? err_set(e, -errno, "open %s/%s", apt->path, path) : fd;
}

void apt_package_forget(const struct apt *apt, const struct apt_step *step)
{
	AUTO_FREE char *path = package_path(step);

	unlinkat(apt->dir, path, 0);
}

int apt_lock(const char *folder, const struct progress *progress, struct err *e)
{
	AUTO_FREE char *path = xformat("%s/wks.lock", folder);
	int fd = file_lock(AT_FDCWD, path, LOCK_EX | LOCK_NB, e);

	if (fd != -EWOULDBLOCK)
		return fd;
	progress_step(progress, "Waiting for another download", 0, 0);
	return file_lock(AT_FDCWD, path, LOCK_EX, e);
}

static int check_host(struct err *e)
{
	AUTO_FREE char *program = proc_which("apt-get");

	if (!program)
		return err_msg(e, -ENOENT, "apt-get fetches the guest's packages; install the package apt");
	if (!file_exists(AT_FDCWD, KEYRING))
		return err_msg(e, -ENOENT, KEYRING " is missing; install the package debian-archive-keyring");
	return 0;
}

static bool file_holds(int dir, const char *name, const char *text)
{
	AUTO_BUF struct buf content = { 0 };
	struct err ignored;

	return file_read(dir, name, OUTPUT_MAX, &content, &ignored) == 0 && text_is(buf_str(&content), text);
}

/* apt parses all its lists anew after any write to sources.list, which takes seconds. */
static int put_if_changed(int dir, const char *name, const char *text, struct err *e)
{
	return file_holds(dir, name, text) ? 0 : file_replace(dir, name, text, strlen(text), 0600, e);
}

static int prepare(const struct apt *apt, const char *sources, struct err *e)
{
	AUTO_BUF struct buf settings = { 0 };

	buf_puts(&settings, defaults);
	if (apt_host_settings(&settings, e) < 0)
		return e->code;
	buf_puts(&settings, fixed_settings);
	if (dir_make(apt->dir, "lists/partial", 0700, e) < 0 ||
	    dir_make(apt->dir, "archives/partial", 0700, e) < 0 || dir_make(apt->dir, "empty", 0700, e) < 0 ||
	    put_if_changed(apt->dir, "status", "", e) < 0 ||
	    put_if_changed(apt->dir, "sources.list", sources, e) < 0)
		return e->code;
	return put_if_changed(apt->dir, "apt.conf", settings.data, e);
}

enum lists { LISTS_NONE, LISTS_OLD, LISTS_RECENT };

static enum lists lists_state(const struct apt *apt, const char *sources)
{

	struct stat st;

	if (!file_holds(apt->dir, STAMP, sources) || fstatat(apt->dir, STAMP, &st, 0) < 0)
		return LISTS_NONE;
	return labs(time(NULL) - st.st_mtime) < LISTS_SECONDS ? LISTS_RECENT : LISTS_OLD;
}

static int refresh(const struct apt *apt, const char *sources, struct err *e)
{
	struct call call = { .words = ARGV("--allow-releaseinfo-change", "update"),
			     .title = "Fetching package lists" };
	AUTO_FREE char *mirror = apt_uri_without_login(apt->mirrors.uri[POCKET_RELEASE]);
	struct err ignored;

	if (run(apt, &call, e) < 0)
		return err_wrap(
			e, "cannot fetch Debian " DEBIAN_RELEASE "'s package lists from %.300s (%s)", mirror,
			strstr(e->msg, "NO_PUBKEY") ? "update the package debian-archive-keyring"
						    : "check the network, or change the setting `mirror`");
	/* Drops the cached packages that the lists no longer offer. */
	call.words = ARGV("autoclean");
	run(apt, &call, &ignored);
	return file_replace(apt->dir, STAMP, sources, strlen(sources), 0600, e);
}

static void apt_close(struct apt *apt)
{
	mirrors_free(&apt->mirrors);
	free(apt->path);
	fd_drop(&apt->dir);
}

int apt_session(const struct debian_source *source, int (*work)(struct apt *apt, void *ctx, struct err *e),
		void *ctx, struct err *e)
{
	__attribute__((cleanup(apt_close))) struct apt apt = { .progress = source->progress, .dir = -1 };
	AUTO_FREE char *sources = NULL;
	AUTO_FD int lock = -1;
	struct err ignored;
	enum lists lists;

	if (check_host(e) < 0 || arc_load(e) < 0 || mirrors_choose(source->mirror, &apt.mirrors, e) < 0)
		return e->code;
	sources = mirrors_for_host(&apt.mirrors, KEYRING);
	apt.path = place_dir(PLACE_CACHE, "images/apt", e);
	if (!apt.path)
		return e->code;
	lock = apt_lock(apt.path, apt.progress, e);
	if (lock < 0)
		return lock;
	apt.dir = dir_open(AT_FDCWD, apt.path, e);
	if (apt.dir < 0 || prepare(&apt, sources, e) < 0)
		return e->code;
	lists = lists_state(&apt, sources);
	if (lists == LISTS_NONE)
		unlinkat(apt.dir, STAMP, 0);
	if (lists != LISTS_RECENT && refresh(&apt, sources, e) < 0) {
		if (lists == LISTS_NONE)
			return e->code;
		progress_note(apt.progress, "cannot refresh Debian's package lists; using the earlier ones");
	}
	if (work(&apt, ctx, e) == 0)
		return 0;
	if (lists != LISTS_RECENT || !apt.lists_suspect || refresh(&apt, sources, &ignored) < 0)
		return e->code;
	return work(&apt, ctx, e);
}
