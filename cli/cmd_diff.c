/* cmd_diff.c: wks diff. */
#include <signal.h>
#include <sys/ioctl.h>

#include "base/text.h"
#include "cli/apply.h"
#include "cli/live.h"
#include "cli/turn.h"
#include "repo/diff.h"

/* One line of git's answer; "" when it has none. */
static char *git_says(const char *root, const char *const *args)
{
	AUTO_BUF struct buf text = { 0 };
	struct err ignored;

	if (git_run(&(struct git){ .dir = root }, args, NULL, &text, &ignored) != 0)
		buf_cut(&text, 0);
	buf_trim(&text);
	return buf_take(&text);
}

static bool wants_color(const struct args *args, const char *root, bool terminal)
{
	const char *no_color = getenv("NO_COLOR"), *term = getenv("TERM");
	AUTO_FREE char *answer = NULL;

	if (args_has(args, "no-color") || args_has(args, "color"))
		return !args_has(args, "no-color");
	terminal = terminal && !(no_color && *no_color) && term && !text_is(term, "dumb");
	answer = git_says(root, ARGV("config", "--get-colorbool", "color.diff", terminal ? "true" : "false"));
	return text_is(answer, "true");
}

/* The pager that git diff would use, or NULL. `git var` cannot tell us, as our git runs with --no-pager. */
static char *pager_of(const char *root)
{
	AUTO_FREE char *own = git_says(root, ARGV("config", "--type=bool-or-str", "pager.diff"));
	AUTO_FREE char *core = git_says(root, ARGV("config", "--default=true", "core.pager"));
	AUTO_FREE char *less = proc_which("less");
	const char *pager = getenv("GIT_PAGER");

	if (text_is(own, "false"))
		return NULL;
	if (!pager && *own && !text_is(own, "true"))
		pager = own;
	if (!pager)
		pager = text_is(core, "true") ? getenv("PAGER") : core;
	if (!pager)
		pager = less ? "less" : "";
	return *pager && !text_is(pager, "cat") ? xstrdup(pager) : NULL;
}

/* Returns whether the pager ran. It is the user's own shell line, as it is for git. */
static bool page(const char *pager, const struct buf *text)
{
	AUTO_STRV struct strv env = { 0 };
	struct sigaction before;
	struct err ignored;
	int ends[2], status = 127;
	pid_t pid;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return false;
	strv_add_all(&env, (const char *const *)environ);
	if (!getenv("LESS"))
		strv_add(&env, "LESS=FRX");
	if (!getenv("LV"))
		strv_add(&env, "LV=-c");
	sigaction(SIGINT, &(struct sigaction){ .sa_handler = SIG_IGN }, &before);
	pid = proc_start(&(struct proc){ .argv = ARGV("/bin/sh", "-c", pager),
					 .env = strv_items(&env),
					 .in = ends[0],
					 .out = PROC_INHERIT,
					 .err = PROC_INHERIT },
			 &ignored);
	fd_drop(&ends[0]);
	if (pid > 0)
		(void)fd_write_all(ends[1], text->data, text->len); /* the user may quit before the end */
	fd_drop(&ends[1]);
	if (pid > 0)
		status = proc_wait(pid);
	sigaction(SIGINT, &before, NULL);
	return status != 126 && status != 127;
}

static int show(const struct args *args, const struct diff *d, const struct strv *paths, struct err *e)
{
	AUTO_STRV struct strv format = { 0 };
	AUTO_BUF struct buf raw = { 0 };
	AUTO_BUF struct buf text = { 0 };
	AUTO_FREE char *pager = NULL;
	struct diff_painter painter = { 0 };
	struct winsize size = { 0 };
	bool terminal = isatty(STDOUT_FILENO), color = wants_color(args, d->root, terminal);

	if (args_has(args, "name-status"))
		strv_add(&format, "--name-status");
	else if (args_has(args, "stat") && !getenv("COLUMNS") &&
		 ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col)
		strv_addf(&format, "--stat=%u", size.ws_col);
	else if (args_has(args, "stat"))
		strv_add(&format, "--stat");
	else if (!terminal && !color)
		strv_add(&format, "--binary");
	if (!terminal && !color)
		return diff_write(d, strv_items(&format), paths, NULL, PROC_INHERIT, e);
	if ((color && diff_colors_read(d->root, &painter.colors, e) < 0) ||
	    diff_write(d, strv_items(&format), paths, &raw, 0, e) < 0)
		return e->code;
	for (size_t at = 0, len; at < raw.len; at += len + 1) {
		const char *end = memchr(raw.data + at, '\n', raw.len - at);

		len = end ? (size_t)(end - raw.data) - at : raw.len - at;
		diff_paint(&painter, raw.data + at, len, &text);
	}
	buf_free(&raw);
	if (terminal && text.len && !args_has(args, "no-pager"))
		pager = pager_of(d->root);
	if (!pager || !page(pager, &text))
		print_buf(&text);
	return 0;
}

static const char *status_name(char letter)
{
	return letter == 'A'   ? "added"
	       : letter == 'D' ? "deleted"
	       : letter == 'R' ? "renamed"
	       : letter == 'C' ? "copied"
			       : "modified";
}

/* Both listings give the files in one order. A rename takes two more fields of --numstat, and one more of the
 * other. */
static int list_files(const struct diff *d, const struct strv *paths, struct json_object *files,
		      struct err *e)
{
	AUTO_BUF struct buf name_text = { 0 };
	AUTO_BUF struct buf count_text = { 0 };
	AUTO_STRV struct strv names = { 0 };
	AUTO_STRV struct strv counts = { 0 };

	if (diff_write(d, ARGV("--name-status", "-z"), paths, &name_text, 0, e) < 0 ||
	    diff_write(d, ARGV("--numstat", "-z"), paths, &count_text, 0, e) < 0)
		return e->code;
	strv_split(&names, buf_str(&name_text), name_text.len, '\0');
	strv_split(&counts, buf_str(&count_text), count_text.len, '\0');
	for (size_t i = 0, j = 0; i < names.n;) {
		size_t moved = *names.v[i] == 'R' || *names.v[i] == 'C';
		struct json_object *file;
		char *rest;

		if (i + 1 + moved >= names.n || j >= counts.n)
			return err_msg(e, -EBADMSG, "git listed a change that wks cannot read");
		file = json_object_new_object();
		json_set_text(file, "path", names.v[i + 1 + moved]);
		json_set_text(file, "status", status_name(*names.v[i]));
		if (moved)
			json_set_text(file, "from", names.v[i + 1]);
		json_set_bool(file, "binary", *counts.v[j] == '-');
		json_set_int(file, "insertions", strtoll(counts.v[j], &rest, 10));
		json_set_int(file, "deletions", strtoll(rest, NULL, 10));
		json_object_array_add(files, file);
		i += 2 + moved;
		j += 1 + 2 * moved;
	}
	return 0;
}

static int open_turn(const struct args *args, struct store *store, struct run *run, struct diff *d,
		     struct err *e)
{
	AUTO_FREE char *from = NULL, *to = NULL;
	struct turn turn;
	unsigned through;

	if (turn_find(args, store, run, &turn, e) < 0)
		return e->code;
	/* The run may take another turn meanwhile, which its result would then hold too. */
	if (!turn.saved.next && (run_collect(store, run, e) < 0 || turn_find(args, store, run, &turn, e) < 0))
		return e->code;
	if (!turn.saved.next && run->state == RUN_INTERRUPTED)
		return err_msg(e, -ENODATA, "run %s was interrupted before the outcome of turn %u was saved",
			       run->id, turn.number);
	through = turn.saved.next ? turn.saved.next - 1 : turn.taken;
	if (through > turn.number && (turn.saved.next || !run_is_live(run)))
		say("this shows turns %u to %u together, as the working tree was not saved between them",
		    turn.number, through);
	from = xformat("%s/%u", run->id, turn.number);
	if (turn.saved.next)
		to = xformat("%s/%u", run->id, turn.saved.next);
	else if (run_has_changes(run))
		to = xstrdup(run->id);
	return diff_open_between(d, run->repo, from, to, e);
}

/* d is NULL for no changes. */
static int print_files(const struct run *run, const struct diff *d, const struct strv *paths, struct err *e)
{
	AUTO_JSON struct json_object *out = json_object_new_object();
	struct json_object *files = json_object_new_array();
	struct oid_text version;

	json_set_text(out, "run", run->id);
	json_set(out, "files", files);
	if (d && (list_files(d, paths, files, e) < 0 || diff_version(d, &version, e) < 0))
		return e->code;
	if (d)
		json_set_text(out, "version", version.s);
	print_json(out);
	return 0;
}

static int diff_turn(const struct args *args, struct store *store, struct run *run, const struct strv *paths,
		     struct err *e)
{
	__attribute__((cleanup(diff_close))) struct diff d = { 0 };
	AUTO_BUF struct buf names = { 0 };

	if (open_turn(args, store, run, &d, e) < 0)
		return e->code;
	if (args_has(args, "json"))
		return print_files(run, &d, paths, e);
	if (diff_write(&d, ARGV("--name-only", "--no-renames"), NULL, &names, 0, e) < 0)
		return e->code;
	if (!names.len)
		say("turn %s of run %s changed no files", args_value(args, "turn"), run->id);
	return names.len ? show(args, &d, paths, e) : 0;
}

static int run_diff(const struct args *args, struct err *e)
{
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };
	__attribute__((cleanup(diff_close))) struct diff d = { 0 };
	AUTO_STRV struct strv paths = { 0 };
	bool changes;

	if (args->before_dashes > 1)
		return args_refuse(args, "diff takes one run; paths go after '--'");
	if (args_has(args, "stat") && args_has(args, "name-status"))
		return args_refuse(args, "choose one of --stat and --name-status");
	if (open_run(args_run_word(args), &store, &run, e) < 0 || args_paths(args, &run, &paths, e) < 0)
		return e->code;
	if (args_has(args, "turn"))
		return diff_turn(args, store, &run, &paths, e);
	if (run_collect(store, &run, e) < 0)
		return e->code;
	changes = run_has_changes(&run);
	if (changes && diff_open(&d, run.repo, run.id, e) < 0)
		return e->code;
	if (args_has(args, "json"))
		return print_files(&run, changes ? &d : NULL, &paths, e);
	if (run.state == RUN_RUNNING && !changes)
		say("run %s is still running and has no changes yet", run.id);
	else if (!changes)
		say("run %s has no changes", run.id);
	else if (run.commits && !run.files)
		say("run %s made commits, but left the files as it got them", run.id);
	return changes ? show(args, &d, &paths, e) : 0;
}

const struct command cmd_diff = {
	.name = "diff",
	.usage = "[RUN] [-- PATH...]",
	.summary = "Show what a run changed",
	.flags =
		(const struct flag[]){
			{ "turn", 0, "N", "show only what this model turn changed" },
			{ "stat", 0, NULL, "count the changed lines of each file" },
			{ "name-status", 0, NULL, "list the changed files" },
			{ "color", 0, NULL, "colour the output even in a pipe" },
			{ "no-color", 0, NULL, "do not colour the output" },
			{ "no-pager", 0, NULL, "do not use a pager" },
			{ "json", 0, NULL, "list the changed files as JSON" },
			{ 0 },
		},
	.max_words = SIZE_MAX,
	.run = run_diff,
};
