#include "repo/apply.h"

#include <stdio.h>
#include <strings.h>

#include "base/proc.h"
#include "base/text.h"
#include "repo/apply_swap.h"
#include "repo/diff.h"

struct apply {
	const struct apply_options *options;
	struct apply_report *report;
	struct swap swap;
	struct strv git_dirs; /* each with a closing slash */
	unsigned parts;
};

enum action { ACTION_NONE, ACTION_WRITE, ACTION_REMOVE };

/* One of the run's changes, and what becomes of it. */
struct item {
	char *path; /* from the top */
	struct version ours, out;
	struct stamp seen;
	bool occupied; /* by something that is neither a file nor a symlink */
	bool sparse; /* left out of the working tree on purpose */
	enum action action;
	size_t beside; /* if not 0, out goes to another name, which differs from path after this many bytes */
	const char *conflict;
};

/* The top repo or one submodule. */
struct part {
	struct apply *apply;
	const char *prefix;
	struct git git;
	const char *index;
	struct changes changes;
	struct item *items; /* in step with changes */
	struct merge merge;
};

static void part_free(struct part *p)
{
	for (size_t i = 0; p->items && i < p->changes.n; i++)
		free(p->items[i].path);
	free(p->items);
	merge_free(&p->merge);
	changes_free(&p->changes);
}

static struct item *item_find(const struct part *p, const char *path)
{
	const struct change *c = changes_find(&p->changes, path);

	return c ? &p->items[c - p->changes.v] : NULL;
}

static int look_at(int root, const char *path, struct stat *st)
{
	AUTO_FD int dir = parent_open(root, path);

	if (dir < 0)
		return dir;
	return fstatat(dir, path_base(path), st, AT_SYMLINK_NOFOLLOW) < 0 ? -errno : 0;
}

/* Takes the user's side from `ls-files -t --stage -z`: of every file, or of those marked as sparse. */
static void take_listing(const struct part *p, const struct buf *text, bool sparse)
{
	for (size_t at = 0; at < text->len; at += strlen(text->data + at) + 1) {
		const char *line = text->data + at, *tab = strchr(line, '\t');
		struct item *it = tab ? item_find(p, tab + 1) : NULL;
		char *id;

		if (!it || (sparse ? *line != 'S' || *it->seen.s || it->occupied : !*it->seen.s))
			continue;
		it->ours.mode = (unsigned)strtoul(line + 1, &id, 8);
		snprintf(it->ours.id.s, sizeof(it->ours.id.s), "%.*s", (int)strcspn(id + 1, " "), id + 1);
		it->sparse = sparse;
	}
}

/* git reads the user's files over an index of the base, so that filters, line ends and modes count as in git
 * add. */
static int read_ours(const struct part *p, struct err *e)
{
	const char *const *list = ARGV("ls-files", "-t", "--stage", "-z");
	AUTO_BUF struct buf edits = { 0 };
	AUTO_BUF struct buf present = { 0 };
	AUTO_BUF struct buf text = { 0 };
	bool missing = false;

	for (size_t i = 0; i < p->changes.n; i++) {
		const struct change *c = &p->changes.v[i];
		struct item *it = &p->items[i];
		struct stat st = { 0 };
		int code = look_at(p->apply->swap.root, it->path, &st);

		if (code < 0 && code != -ENOENT && code != -ENOTDIR && code != -ELOOP)
			return err_set(e, code, "cannot look at '%s'", it->path);
		it->occupied = code == 0 && !S_ISREG(st.st_mode) && !S_ISLNK(st.st_mode);
		missing |= code == -ENOENT && c->from.mode;
		if (code < 0 || it->occupied)
			continue;
		it->seen = file_stamp(&st);
		buf_add(&present, c->path, strlen(c->path) + 1);
		if (c->from.mode)
			index_edit(&edits, c->path, &c->from);
	}
	if (present.len &&
	    (index_load(&p->git, p->index, "", &edits, e) < 0 ||
	     index_git(&p->git, p->index, ARGV("update-index", "--add", "--replace", "-z", "--stdin"),
		       &present, NULL, e) < 0 ||
	     index_git(&p->git, p->index, list, NULL, &text, e) < 0))
		return e->code;
	take_listing(p, &text, false);
	for (size_t i = 0; i < p->changes.n; i++)
		if (*p->items[i].seen.s && !p->items[i].ours.mode)
			return err_msg(e, -EINVAL, "git cannot read '%s'", p->items[i].path);
	buf_free(&text);
	if (missing && git_check(&p->git, list, NULL, &text, e) < 0)
		return e->code;
	take_listing(p, &text, true);
	return 0;
}

static int merge_item(struct part *p, struct item *it, const struct version *base, const struct version *ours,
		      struct err *e)
{
	const struct change *c = &p->changes.v[it - p->items];
	int merged = merge_versions(&p->merge, c->path, base, ours, &c->to, &it->out, e);

	if (merged < 0)
		return merged;
	if (!version_same(&it->out, &it->ours))
		it->action = it->out.mode ? ACTION_WRITE : ACTION_REMOVE;
	if (merged == MERGED_CLEAN)
		return 0;
	if (!c->to.mode) {
		it->conflict = "you changed it and the run deleted it";
		it->action = ACTION_NONE;
	} else if (!ours->mode) {
		it->conflict = "you deleted it and the run changed it";
	} else {
		it->conflict = base->mode ? "you and the run both changed it"
					  : "the run added it and you have one too";
		it->beside = merged == MERGED_NOT ? strlen(it->path) : 0;
	}
	return 0;
}

/* Edits to a file that the run has moved go with it. */
static int follow_renames(struct part *p, const char *from, const char *to, struct err *e)
{
	AUTO_BUF struct buf text = { 0 };
	AUTO_STRV struct strv f = { 0 };
	bool wanted = false;

	for (size_t i = 0; i < p->changes.n; i++)
		wanted |= p->items[i].conflict && !p->changes.v[i].to.mode;
	if (!wanted)
		return 0;
	if (git_check(&p->git,
		      ARGV("diff-tree", "-r", "-z", "-M", "--name-status", "--diff-filter=R", from, to, "--"),
		      NULL, &text, e) < 0)
		return e->code;
	strv_split(&f, buf_str(&text), text.len, '\0');
	for (size_t i = 0; i + 2 < f.n; i += 3) {
		struct item *old = item_find(p, f.v[i + 1]), *moved = item_find(p, f.v[i + 2]);

		if (!old || !moved || !old->conflict || !S_ISREG(old->ours.mode) || moved->ours.mode)
			continue;
		if (merge_item(p, moved, &p->changes.v[old - p->items].from, &old->ours, e) < 0)
			return e->code;
		if (moved->beside) {
			moved->beside = 0;
			moved->conflict = NULL;
			continue;
		}
		old->conflict = NULL;
		old->action = ACTION_REMOVE;
	}
	return 0;
}

static bool is_leaving(const struct part *p, const char *path)
{
	const struct item *it = item_find(p, path + strlen(p->prefix));

	return it && it->action == ACTION_REMOVE;
}

/* Whether path is a folder in which no file will be left. */
static bool will_be_hollow(const struct part *p, const char *path)
{
	AUTO_FD int fd = open_beneath(p->apply->swap.root, path, O_PATH | O_DIRECTORY, 0);
	AUTO_STRV struct strv names = { 0 };

	if (fd < 0 || dir_list(fd, ".", &names) < 0)
		return false;
	fd_drop(&fd);
	for (size_t i = 0; i < names.n; i++) {
		AUTO_FREE char *inner = xformat("%s/%s", path, names.v[i]);

		if (!is_leaving(p, inner) && !will_be_hollow(p, inner))
			return false;
	}
	return true;
}

static void find_obstacle(const struct part *p, struct item *it)
{
	if (it->occupied && !will_be_hollow(p, it->path)) {
		it->conflict = "the run has a file where you have a folder or a special file";
		it->beside = strlen(it->path);
	}
	if (it->occupied || *it->seen.s)
		return;
	for (const char *slash = it->path + strlen(p->prefix); (slash = strchr(slash, '/')); slash++) {
		AUTO_FREE char *above = xstrndup(it->path, (size_t)(slash - it->path));
		struct stat st = { 0 };

		if (look_at(p->apply->swap.root, above, &st) < 0 || is_leaving(p, above))
			return;
		if (!S_ISDIR(st.st_mode)) {
			it->conflict = "the run has a folder where you have a file or a symlink";
			it->beside = strlen(above);
			return;
		}
	}
}

static char *name_beside(const struct part *p, const struct item *it)
{
	AUTO_FREE char *stem = xstrndup(it->path, it->beside);
	size_t len = (size_t)(path_base(stem) - stem) + min_size(strlen(path_base(stem)), NAME_MAX - 32);

	for (unsigned n = 1;; n++) {
		AUTO_BUF struct buf name = { 0 };
		struct stat st;

		buf_printf(&name, "%.*s~wks-%s", (int)len, stem, p->apply->options->run_id);
		if (n > 1)
			buf_printf(&name, "-%u", n);
		if (look_at(p->apply->swap.root, name.data, &st) < 0)
			return xformat("%s%s", name.data, it->path + it->beside);
	}
}

/* Has git check out the new files in the stage, and plans their renames. */
static int stage(const struct part *p, struct err *e)
{
	struct apply *a = p->apply;
	AUTO_FREE char *folder = xformat("tree%u", a->parts++);
	AUTO_FREE char *into = xformat("--prefix=%s/%s/", a->swap.stage_path, folder);
	AUTO_BUF struct buf edits = { 0 };

	for (size_t i = 0; i < p->changes.n; i++)
		if (p->items[i].action == ACTION_WRITE)
			index_edit(&edits, p->changes.v[i].path, &p->items[i].out);
	if (edits.len &&
	    (index_load(&p->git, p->index, "", &edits, e) < 0 ||
	     index_git(&p->git, p->index, ARGV("checkout-index", "--all", into), NULL, NULL, e) < 0))
		return e->code;
	for (size_t i = 0; i < p->changes.n; i++) {
		const struct item *it = &p->items[i];
		AUTO_FREE char *staged = xformat("%s/%s", folder, p->changes.v[i].path);
		AUTO_FREE char *path = it->beside ? name_beside(p, it) : xstrdup(it->path);

		if (it->action == ACTION_REMOVE && it->sparse) {
			strv_addf(&a->report->notes,
				  "the run deleted '%s', which is outside your sparse checkout; 'git rm "
				  "--sparse' does the same",
				  path);
		} else if (it->action == ACTION_REMOVE) {
			swap_remove(&a->swap, path, &it->seen);
			strv_add(&a->report->removed, path);
		} else if (it->action == ACTION_WRITE) {
			if (swap_write(&a->swap, path, it->beside ? &(struct stamp){ 0 } : &it->seen, staged,
				       e) < 0)
				return e->code;
			strv_add(&a->report->written, path);
			if (it->beside)
				strv_addf(&a->report->notes, "the run's '%s' is in '%s'", it->path, path);
			else if (it->sparse)
				strv_addf(&a->report->notes,
					  "'%s' is outside your sparse checkout; add it with 'git add "
					  "--sparse'",
					  path);
		}
	}
	return 0;
}

static bool is_chosen(const struct apply_options *o, const char *path)
{
	return o->exact && o->paths && o->paths->n ? strv_has(o->paths, path) : paths_select(o->paths, path);
}

/* Drops the changes that the user did not ask for, and plans to remember the rest as applied. */
static int select_changes(struct part *p, const char *ref, const char *base, const struct result *r,
			  struct err *e)
{
	static const char *const identity[] = { "GIT_AUTHOR_NAME=wks", "GIT_AUTHOR_EMAIL=wks@localhost",
						"GIT_COMMITTER_NAME=wks", "GIT_COMMITTER_EMAIL=wks@localhost",
						NULL };
	const struct git own = { .dir = p->git.dir, .env = identity };
	AUTO_BUF struct buf edits = { 0 };
	size_t all = p->changes.n;
	struct oid_text tree, applied = r->id;

	p->changes.n = 0;
	for (size_t i = 0; i < all; i++) {
		struct change c = p->changes.v[i];
		AUTO_FREE char *path = xformat("%s%s", p->prefix, c.path);

		if (!is_chosen(p->apply->options, path)) {
			free(c.path);
			continue;
		}
		index_edit(&edits, c.path, &c.to);
		p->changes.v[p->changes.n++] = c;
	}
	p->apply->report->partial |= p->changes.n < all;
	if (!p->changes.n)
		return 0;
	if (p->changes.n < all &&
	    (index_load(&p->git, p->index, base, &edits, e) < 0 ||
	     index_tree(&p->git, p->index, &tree, e) < 0 ||
	     git_id(&own, ARGV("commit-tree", "--no-gpg-sign", "-m", "What has been applied", tree.s), NULL,
		    applied.s, e) < 0))
		return e->code;
	swap_set_ref(&p->apply->swap, p->git.dir, ref, applied.s);
	return 0;
}

/* A git folder may lie in the working tree under any name. */
static int check_git_dirs(const struct apply *a, const char *path, struct err *e)
{
	AUTO_FREE char *full = xformat("%s/%s/", a->options->root, path);
	size_t root_len = strlen(a->options->root) + 1;

	for (size_t i = 0; i < a->git_dirs.n; i++) {
		size_t len = strlen(a->git_dirs.v[i]);

		if (len > root_len && strncasecmp(full, a->git_dirs.v[i], len) == 0)
			return err_msg(e, -EPERM, "the result holds '%s', which is in your git folder", path);
	}
	return 0;
}

static int plan_changes(struct part *p, const char *base, const struct result *r, struct err *e)
{
	struct apply *a = p->apply;

	p->items = xalloc((p->changes.n + 1) * sizeof(*p->items));
	for (size_t i = 0; i < p->changes.n; i++) {
		struct change *c = &p->changes.v[i];
		const char *path = p->items[i].path = xformat("%s%s", p->prefix, c->path);

		if (c->from.mode == MODE_GITLINK && c->to.mode == MODE_GITLINK)
			strv_addf(&a->report->notes,
				  "the run moved the submodule '%s' to %.12s; its HEAD here stays as it is",
				  path, c->to.id.s);
		else if (c->from.mode == MODE_GITLINK)
			strv_addf(&a->report->notes,
				  "the run removed the submodule '%s'; 'git rm' does that here", path);
		else if (c->to.mode == MODE_GITLINK)
			strv_addf(&a->report->notes,
				  "the run added the submodule '%s'; 'git submodule add' does that here",
				  path);
		if (c->from.mode == MODE_GITLINK)
			c->from.mode = 0;
		if (c->to.mode == MODE_GITLINK)
			c->to.mode = 0;
		if (check_git_dirs(a, path, e) < 0)
			return e->code;
	}
	if (read_ours(p, e) < 0)
		return e->code;
	for (size_t i = 0; i < p->changes.n; i++)
		if (merge_item(p, &p->items[i], &p->changes.v[i].from, &p->items[i].ours, e) < 0)
			return err_wrap(e, "cannot merge '%s'", p->items[i].path);
	if (follow_renames(p, base, r->id.s, e) < 0)
		return e->code;
	for (struct item *it = p->items; it < p->items + p->changes.n; it++) {
		if (it->action == ACTION_WRITE)
			find_obstacle(p, it);
		if (it->conflict) {
			strv_add(&a->report->conflicts, it->path);
			strv_add(&a->report->reasons, it->conflict);
		}
	}
	a->report->refused = a->report->conflicts.n && !a->options->conflicts;
	return a->report->refused ? 0 : stage(p, e);
}

static int plan(struct apply *a, const char *prefix, unsigned depth, struct err *e)
{
	AUTO_FREE char *dir = xformat("%s/%s", a->options->root, prefix);
	AUTO_FREE char *index = xformat("%s/index", a->swap.stage_path);
	AUTO_FREE char *ref = xformat("refs/wks-applied/%s", a->options->run_id);
	AUTO_FREE char *label = xformat("run %s", a->options->run_id), *common = NULL;
	AUTO_RESULT struct result r = { 0 };
	__attribute__((cleanup(
		part_free))) struct part p = { .apply = a, .prefix = prefix, .git.dir = dir, .index = index };
	struct oid_text base;

	if (depth > SUBMODULE_DEPTH_MAX)
		return err_msg(e, -ELOOP, "submodules are nested more than %d deep", SUBMODULE_DEPTH_MAX);
	if (result_read(a->options->root, prefix, a->options->run_id, &r, e) < 0 ||
	    result_resolve(&p.git, ref, &base, e) < 0 ||
	    !(common = result_git_path(&p.git, "--git-common-dir", e)))
		return e->code;
	strv_addf(&a->git_dirs, "%s/", common);
	if (!*base.s)
		base = r.base;
	if (changes_read(&p.git, base.s, r.id.s, &p.changes, e) < 0 ||
	    select_changes(&p, ref, base.s, &r, e) < 0)
		return e->code;
	if (changes_check(&p.changes, e) < 0)
		return err_wrap(e, "nothing was applied ('wks apply -- PATH...' takes chosen files)");
	p.merge = (struct merge){ &p.git, a->swap.stage_path, label, .files = &p.changes };
	if (plan_changes(&p, base.s, &r, e) < 0)
		return e->code;
	for (size_t i = 0; i < r.submodules.n; i++) {
		AUTO_FREE char *inner = xformat("%s%s/", prefix, r.submodules.v[i]);

		if (plan(a, inner, depth + 1, e) < 0)
			return e->code;
	}
	return 0;
}

static int check_version(const struct apply_options *o, struct err *e)
{
	__attribute__((cleanup(diff_close))) struct diff d = { 0 };
	struct oid_text now;

	if (!o->version)
		return 0;
	if (diff_open(&d, o->root, o->run_id, e) < 0 || diff_version(&d, &now, e) < 0)
		return e->code;
	if (text_is(now.s, o->version))
		return 0;
	return err_msg(e, -ESTALE,
		       "run %s has changed its files since you looked, so nothing was applied; look again",
		       o->run_id);
}

int apply_result(const struct apply_options *options, struct apply_report *out, struct err *e)
{
	struct apply a = { .options = options, .report = out };
	AUTO_FREE char *git_dir = NULL;
	pid_t guard;
	int code;

	*out = (struct apply_report){ 0 };
	if (!file_exists(AT_FDCWD, options->root))
		return err_msg(e, -ENOENT, "the repo of run %s is no longer at %s", options->run_id,
			       options->root);
	git_dir = result_git_path(&(struct git){ .dir = options->root }, "--git-dir", e);
	if (!git_dir)
		return e->code;
	guard = options->guarded ? swap_guard(options->root) : 0;
	code = swap_open(&a.swap, options->root, git_dir, &out->notes, e);

	size_t recovery_notes = out->notes.n;

	if (code == 0)
		code = plan(&a, "", 0, e);
	/* After the plan, so that a result which is saved meanwhile cannot slip in. */
	if (code == 0)
		code = check_version(options, e);
	if (code == 0 && !out->refused)
		code = swap_commit(&a.swap, e);
	if (code < 0 || out->refused) {
		strv_free(&out->written);
		strv_free(&out->removed);
		while (out->notes.n > recovery_notes) {
			out->notes.n--;
			free(TAKE(out->notes.v[out->notes.n]));
		}
	}
	swap_close(&a.swap);
	proc_end(&guard);
	strv_free(&a.git_dirs);
	return code;
}

void apply_report_free(struct apply_report *r)
{
	strv_free(&r->written);
	strv_free(&r->removed);
	strv_free(&r->conflicts);
	strv_free(&r->reasons);
	strv_free(&r->notes);
}
