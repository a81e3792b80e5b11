/* The working files. One that the user's repository does not hold as it is gets a private copy, and that
 * copy is both what the guest gets and what the base is later made from. */
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "repo/gitdir.h"
#include "repo/watch.h"

/* How long after a change another one may leave the same times: a timer tick, or FAT's two seconds. */
static const int64_t tick_ns = 20000000, coarse_tick_ns = 2000000000;

struct scan {
	const struct mirror *mirror;
	struct workspace *next;
	struct clone *clone;
	int top, dir; /* dir is the folder of the last path, or a negative errno */
	struct buf dir_path;
	int64_t index_time;
	bool trust_mode, has_symlinks;
};

/* As lstat(), but a path that leads through a symlink is not there, as for git. */
static int look(struct scan *s, const char *path, struct stat *st)
{
	const char *name = path_base(path);
	size_t len = (size_t)(name - path);

	if (!s->dir_path.data || len != s->dir_path.len || memcmp(path, s->dir_path.data, len) != 0) {
		AUTO_FREE char *parent = path_parent(path);

		fd_drop(&s->dir);
		buf_cut(&s->dir_path, 0);
		buf_add(&s->dir_path, path, len);
		s->dir = len ? open_beneath(s->top, parent, O_PATH | O_DIRECTORY, 0)
			     : fcntl(s->top, F_DUPFD_CLOEXEC, 0);
	}
	if (s->dir < 0)
		return s->dir;
	return fstatat(s->dir, name, st, AT_SYMLINK_NOFOLLOW) < 0 ? -errno : 0;
}

static int open_regular(int dir, const char *path, struct stat *st)
{
	AUTO_FD int fd = open_beneath(dir, path, O_RDONLY | O_NONBLOCK, 0);

	if (fd < 0)
		return fd;
	return fstat(fd, st) == 0 && S_ISREG(st->st_mode) ? fd_take(&fd) : -ENOENT;
}

int64_t recent_until(const struct signature *seen)
{
	return seen->ctime + (seen->ctime % 1000000000 ? tick_ns : coarse_tick_ns);
}

bool is_recent(const struct mirror *m, const struct signature *seen)
{
	return recent_until(seen) > m->sync_time;
}

static int take_snapshot(const struct mirror *m, struct item *item, int fd, struct err *e)
{
	AUTO_FREE char *path = NULL;
	AUTO_FD int copy = -1;
	int status;

	random_bytes(&item->snapshot, sizeof(item->snapshot));
	item->snapshot |= 1;
	path = snapshot_path(m->scratch, item->snapshot);
	copy = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, item->mode == MODE_PROGRAM ? 0700 : 0600);
	status = copy < 0 ? -errno : fd_copy(fd, copy);
	item->unsent = true;
	return status < 0 ? err_set(e, status, "copy %s to %s", item->path, m->scratch) : 0;
}

static bool reuse_snapshot(const struct mirror *m, struct item *item, const struct item *was)
{
	AUTO_FREE char *ours = snapshot_path(m->scratch, was->snapshot);
	AUTO_FREE char *saved = m->saved ? snapshot_path(m->saved, was->snapshot) : NULL;

	if (!file_exists(AT_FDCWD, ours) && !(saved && link_or_copy(saved, AT_FDCWD, ours) == 0))
		return false;
	item->snapshot = was->snapshot;
	return true;
}

/* Whether git itself would take the file for unchanged without reading it. */
static bool matches_index(const struct scan *s, const struct index_entry *entry, const struct signature *seen)
{
	return seen->size && (uint32_t)seen->size == entry->size && (uint32_t)seen->inode == entry->inode &&
	       seen->mtime == timespec_ns(entry->mtime) && seen->ctime == timespec_ns(entry->ctime) &&
	       seen->mtime < s->index_time;
}

bool holds_blob(int fd, uint64_t size, const struct oid *id)
{
	char block[65536];
	struct oid_hash hash;
	struct oid found;
	ssize_t n = snprintf(block, sizeof(block), "blob %" PRIu64, size) + 1;

	oid_hash_start(&hash, id->len);
	for (; n > 0; n = fd_read_some(fd, block, sizeof(block)))
		oid_hash_add(&hash, block, (size_t)n);
	found = oid_hash_end(&hash);
	lseek(fd, 0, SEEK_SET);
	return oid_same(&found, id);
}

static uint32_t git_mode(const struct scan *s, const struct index_entry *entry, mode_t mode)
{
	if (S_ISLNK(mode) || (entry && entry->mode == MODE_LINK && !s->has_symlinks))
		return MODE_LINK;
	if (!s->trust_mode)
		return entry && entry->mode == MODE_PROGRAM ? MODE_PROGRAM : MODE_FILE;
	return mode & S_IXUSR ? MODE_PROGRAM : MODE_FILE;
}

static int read_link(int dir, const char *name, struct item *item)
{
	char target[PATH_MAX];
	ssize_t len = readlinkat(dir, name, target, sizeof(target));

	if (len < 0)
		return -errno;
	item->body = xstrndup(target, (size_t)len);
	return 0;
}

bool is_dotenv(const char *path)
{
	return text_ends(path, ".env") || text_after(path_base(path), ".env.");
}

static bool needs_cleaning(const struct mirror *m, const struct item *item)
{
	return m->clean_dotenv && item->kind == ITEM_EXTRA && is_dotenv(item->path);
}

/* Decides where the base will find the file's content. Returns 0, a negative errno with e set, or a
 * positive errno if the file cannot be read. */
static int settle(struct scan *s, const char *path, const struct index_entry *entry, struct item *item,
		  struct err *e)
{
	const struct item *was = manifest_find(&s->mirror->held.files, item->path);
	bool same = was && !was->doubtful && was->kind != ITEM_ABSENT && was->mode == item->mode &&
		    signature_same(&was->seen, &item->seen);
	bool tracked = entry && !entry->stage && !entry->intent_to_add &&
		       (entry->mode & S_IFMT) == (item->mode & S_IFMT);
	/* The base's ignore rules are needed as files, to judge what the run makes. */
	bool is_rules = text_is(path_base(path), ".gitignore");
	AUTO_FD int fd = -1;
	struct stat st;

	/* The secrets may have changed even if the file has not. */
	item->unsent = !same || needs_cleaning(s->mirror, item);
	item->doubtful = is_recent(s->mirror, &item->seen);
	if (tracked && (matches_index(s, entry, &item->seen) ||
			(same && was->kind == ITEM_CLEAN && oid_same(&was->id, &entry->id))))
		item->kind = ITEM_CLEAN;
	if (S_ISLNK(item->seen.mode))
		return -read_link(s->dir, path_base(path), item);
	if (same && (item->kind == ITEM_EXTRA || (item->kind == ITEM_CLEAN && !is_rules)))
		return 0;
	if (same && was->snapshot && reuse_snapshot(s->mirror, item, was))
		return 0;
	fd = open_regular(s->dir, path_base(path), &st);
	if (fd < 0)
		return -fd;
	if (tracked && item->kind == ITEM_DIRTY && !item->doubtful &&
	    entry->size == (uint32_t)item->seen.size && holds_blob(fd, item->seen.size, &entry->id))
		item->kind = ITEM_CLEAN;
	if (item->kind == ITEM_EXTRA || (item->kind == ITEM_CLEAN && !is_rules))
		return 0;
	return take_snapshot(s->mirror, item, fd, e);
}

static struct item item_for(const struct scan *s, const char *path, enum item_kind kind,
			    const struct index_entry *entry)
{
	struct item item = { .path = xformat("%s%s", s->clone->prefix, path),
			     .kind = kind,
			     .clone = s->clone->number };

	if (entry) {
		item.id = entry->id;
		item.mode = entry->mode;
	}
	return item;
}

/* Returns 1 for a clean file, 0 for any other, or a negative errno. */
static int add_file(struct scan *s, const char *path, enum item_kind kind, const struct index_entry *entry,
		    const struct stat *st, struct err *e)
{
	struct item item = item_for(s, path, kind, entry);
	int status;

	if (st->st_nlink > 1 && kind != ITEM_EXTRA && s->next->watch)
		strv_add(&s->next->watch->linked, item.path);
	item.seen = signature_of(st);
	item.mode = git_mode(s, entry, st->st_mode);
	status = settle(s, path, entry, &item, e);
	if (status > 0 && status != ENOENT)
		mirror_note(s->mirror, "%s is left out of the sandbox: %s", item.path, strerror(status));
	if (status > 0) {
		item.kind = entry && status != ENOENT ? ITEM_ABSENT : ITEM_DROPPED;
		item.mode = entry ? entry->mode : 0;
		item.unsent = false;
		item.doubtful = true;
	}
	manifest_add(&s->next->files, &item);
	return status < 0 ? status : item.kind == ITEM_CLEAN;
}

static void add_clone(struct scan *s, const char *path, bool is_submodule)
{
	AUTO_FREE char *prefix = xformat("%s%s/", s->clone->prefix, path);
	AUTO_FREE char *top = xformat("%s%s", s->clone->top, path);
	AUTO_FREE char *git_dir = gitdir_of(top);
	AUTO_BUF struct buf out = { 0 };
	struct clone *inner;
	struct err why;

	if (!git_dir)
		return;
	if (!is_submodule &&
	    git_check(&(struct git){ .dir = top }, ARGV("rev-parse", "--git-dir"), NULL, &out, &why) < 0) {
		mirror_note(s->mirror, "the repository in %s is left out of the sandbox: %s", prefix,
			    why.msg);
		return;
	}
	inner = workspace_add(s->next, prefix);
	inner->parent = s->clone->number;
	inner->is_submodule = is_submodule;
}

/* Returns as add_file() does, and fills st for a clean file. */
static int add_tracked(struct scan *s, const struct index_entry *entry, struct stat *st, struct err *e)
{
	int status = look(s, entry->path, st);
	struct item item;

	if (status == 0 && (S_ISREG(st->st_mode) || S_ISLNK(st->st_mode)))
		return add_file(s, entry->path, ITEM_DIRTY, entry, st, e);
	if (status == 0 && S_ISDIR(st->st_mode) && entry->mode == MODE_GITLINK) {
		item = item_for(s, entry->path, ITEM_GITLINK, entry);
		item.unsent = true;
		add_clone(s, entry->path, true);
	} else if (entry->skip_worktree || status == -EACCES) {
		item = item_for(s, entry->path, ITEM_ABSENT, entry);
	} else {
		return 0;
	}
	manifest_add(&s->next->files, &item);
	return 0;
}

/* Also turns x into the guest's index, which vouches for the mtime of clean files alone. */
static int scan_tracked(struct scan *s, struct index *x, struct err *e)
{
	for (size_t i = 0; i < x->n; i++) {
		struct index_entry *entry = &x->v[i];
		bool repeat = i && text_is(x->v[i - 1].path, entry->path);
		struct stat st = { 0 };
		int clean = repeat ? 0 : add_tracked(s, entry, &st, e);

		if (clean < 0)
			return clean;
		entry->mtime = clean ? st.st_mtim : (struct timespec){ 0 };
		entry->size = clean ? (uint32_t)st.st_size : entry->size;
		if (entry->mode != MODE_GITLINK && !(s->clone->partial && entry->skip_worktree))
			oids_add(&s->clone->history.blobs, &entry->id);
	}
	return 0;
}

static int scan_untracked(struct scan *s, struct err *e)
{
	AUTO_STRV struct strv paths = { 0 };
	AUTO_BUF struct buf text = { 0 };

	if (listing_take(s->clone, LISTING_UNTRACKED, &text, e) < 0)
		return e->code;
	strv_split(&paths, buf_str(&text), text.len, '\0');
	for (size_t i = 0; i < paths.n; i++) {
		char *path = paths.v[i];
		AUTO_FREE char *full = xformat("%s%s", s->clone->prefix, path);
		struct stat st;

		if (globs_cover(&s->mirror->exclude, full) && !globs_cover(&s->mirror->include, full))
			continue;
		if (text_ends(path, "/")) {
			path[strlen(path) - 1] = '\0';
			add_clone(s, path, false);
		} else if (look(s, path, &st) == 0 && (S_ISREG(st.st_mode) || S_ISLNK(st.st_mode)) &&
			   add_file(s, path, git_path_is_reserved(path) ? ITEM_EXTRA : ITEM_DIRTY, NULL, &st,
				    e) < 0) {
			return e->code;
		}
	}
	return 0;
}

static int scan_included(struct scan *s, struct err *e)
{
	AUTO_STRV struct strv paths = { 0 };
	AUTO_BUF struct buf text = { 0 };

	if (git_check(&(struct git){ .dir = s->clone->top },
		      ARGV("ls-files", "-z", "--others", "--ignored", "--exclude-standard"), NULL, &text,
		      e) < 0)
		return e->code;
	strv_split(&paths, buf_str(&text), text.len, '\0');
	/* git does not look inside an ignored repository, so the list grows by what is in those. */
	for (size_t i = 0; i < paths.n; i++) {
		char *path = paths.v[i];
		AUTO_FREE char *full = xformat("%s%s", s->clone->prefix, path);
		AUTO_STRV struct strv inside = { 0 };
		bool wanted = globs_cover(&s->mirror->include, full);
		struct stat st;

		if (text_ends(path, "/"))
			path[strlen(path) - 1] = '\0';
		if (look(s, path, &st) < 0)
			continue;
		if (S_ISDIR(st.st_mode))
			dir_list(s->top, path, &inside);
		else if (wanted && (S_ISREG(st.st_mode) || S_ISLNK(st.st_mode)) &&
			 add_file(s, path, ITEM_EXTRA, NULL, &st, e) < 0)
			return e->code;
		for (size_t j = 0; j < inside.n; j++)
			if (!text_is(inside.v[j], ".git"))
				strv_addf(&paths, "%s/%s", path, inside.v[j]);
	}
	return 0;
}

static int scan_open(struct scan *s, const struct mirror *m, struct workspace *next, struct clone *c,
		     struct err *e)
{
	*s = (struct scan){ m,
			    next,
			    c,
			    dir_open(AT_FDCWD, c->top, e),
			    .dir = -1,
			    .trust_mode = config_flag(c, "core.filemode", true),
			    .has_symlinks = config_flag(c, "core.symlinks", true) };
	return s->top < 0 ? s->top : 0;
}

static void scan_close(struct scan *s)
{
	fd_drop(&s->top);
	fd_drop(&s->dir);
	buf_free(&s->dir_path);
}
#define AUTO_SCAN __attribute__((cleanup(scan_close)))

int scan_clone(const struct mirror *m, struct workspace *next, struct clone *c, struct err *e)
{
	AUTO_BUF struct buf listing = { 0 };
	AUTO_SCAN struct scan s = { .top = -1, .dir = -1 };

	if (scan_open(&s, m, next, c, e) < 0)
		return e->code;
	if (listing_take(c, LISTING_INDEX, &listing, e) < 0)
		return e->code;
	if (!index_parse_listing(&listing, &c->index))
		return err_msg(e, -EBADMSG,
			       "this version of git lists its index in a form that is not known");
	s.index_time = c->index_time;
	watch_tree(next->watch, m, c);
	listing_start(c, LISTING_UNTRACKED);
	if (scan_tracked(&s, &c->index, e) < 0 || scan_untracked(&s, e) < 0 ||
	    (m->include.n && scan_included(&s, e) < 0))
		return e->code;
	meta_add_index(next, c, &c->index);
	if (!next->watch)
		index_free(&c->index);
	return 0;
}

/* Returns 1 if the guest's index has to change: it may stay as it is unless the new file has the size and
 * the second that it vouches for. */
static int scan_path(struct scan *s, const char *path, struct err *e)
{
	struct index *x = &s->clone->index;
	const size_t at = index_first_from(x, path);
	struct stat st = { 0 };
	int clean;

	if (at == x->n || !text_is(x->v[at].path, path)) {
		if (look(s, path, &st) < 0 || !(S_ISREG(st.st_mode) || S_ISLNK(st.st_mode)))
			return 0;
		return add_file(s, path, ITEM_DIRTY, NULL, &st, e);
	}
	clean = add_tracked(s, &x->v[at], &st, e);
	if (clean < 0)
		return clean;
	if (clean || !st.st_mtim.tv_sec || x->v[at].size != (uint32_t)st.st_size ||
	    x->v[at].mtime.tv_sec != st.st_mtim.tv_sec)
		return 0;
	x->v[at].mtime = (struct timespec){ 0 };
	return 1;
}

int scan_paths(const struct mirror *m, struct workspace *next, struct clone *c, const struct strv *paths,
	       struct err *e)
{
	AUTO_SCAN struct scan s = { .top = -1, .dir = -1 };
	bool new_index = false;

	if (scan_open(&s, m, next, c, e) < 0)
		return e->code;
	for (size_t i = 0; i < paths->n; i++) {
		int status = workspace_owner(&m->held, paths->v[i]) == c
				     ? scan_path(&s, paths->v[i] + strlen(c->prefix), e)
				     : 0;

		if (status < 0)
			return status;
		new_index |= status > 0;
	}
	if (new_index)
		meta_add_index(next, c, &c->index);
	return m->include.n ? scan_included(&s, e) : 0;
}

static int send_snapshot(const struct mirror *m, const struct item *item, const struct entry *entry,
			 struct files *guest, struct err *e)
{
	AUTO_FREE char *path = snapshot_path(m->scratch, item->snapshot);
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);

	return fd < 0 ? err_set(e, -errno, "open %s", path) : files_store_fd(guest, entry, fd, e);
}

static int send_dotenv(const struct mirror *m, struct entry *entry, int fd, struct files *guest,
		       struct err *e)
{
	AUTO_BUF struct buf text = { 0 };
	int status = fd_slurp(fd, DOTENV_MAX, &text);

	if (status == -EFBIG)
		return err_msg(e, status,
			       "%s is over 1 MB, the limit for a .env file; take it out of `include`",
			       entry->path);
	if (status < 0)
		return err_set(e, status, "read %s", entry->path);
	m->clean_dotenv(m->ctx, entry->path, &text);
	entry->size = text.len;
	return files_store_data(guest, entry, buf_str(&text), text.len, e);
}

int item_send(const struct mirror *m, struct item *item, int root, struct files *guest, struct err *e)
{
	mode_t mode = item->seen.mode & 0777;
	struct entry entry = { ENTRY_FILE, item->mode == MODE_PROGRAM ? mode | S_IXUSR : mode & 0666,
			       item->seen.mtime, item->seen.size, item->path };
	AUTO_FD int fd = -1;
	struct signature after;
	struct stat st;

	if (item->kind == ITEM_GITLINK)
		return files_store_data(
			guest, &(struct entry){ ENTRY_DIR, 0755, m->sync_time, 0, item->path }, NULL, 0, e);
	if (item->body) {
		entry.kind = ENTRY_LINK;
		return files_store_data(guest, &entry, item->body, strlen(item->body), e);
	}
	if (item->snapshot)
		return send_snapshot(m, item, &entry, guest, e);
	fd = open_regular(root, item->path, &st);
	if (fd < 0) {
		item->kind = ITEM_DROPPED;
		item->doubtful = true;
		return files_store_data(guest, &(struct entry){ .kind = ENTRY_GONE, .path = item->path },
					NULL, 0, e);
	}
	if (needs_cleaning(m, item))
		return send_dotenv(m, &entry, fd, guest, e);
	if (files_store_fd(guest, &entry, fd, e) < 0)
		return e->code;
	fstat(fd, &st);
	after = signature_of(&st);
	if (item->kind == ITEM_EXTRA || signature_same(&after, &item->seen))
		return 0;
	/* It was edited after the scan, so the index's blob is not what the guest got. */
	item->kind = ITEM_DIRTY;
	item->doubtful = true;
	entry.mtime = after.mtime;
	lseek(fd, 0, SEEK_SET);
	return take_snapshot(m, item, fd, e) < 0 ? e->code : send_snapshot(m, item, &entry, guest, e);
}
