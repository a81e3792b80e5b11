/* Commits from the guest. Its objects land in a quarantine, and only those that its branches reach go on
 * to the workshop, where git hashes each one anew and checks it. */
#include <inttypes.h>

#include "repo/mirror.h"

enum { REFS_FILE_MAX = 64 << 20, INDEX_FILE_MAX = 256 << 20, BRANCHES_MAX = 64, ALLOCATION_MIN = 256 << 20 };

static bool git_file_changed(const struct harvest *h, const char *name)
{
	return strv_sorted_has(&h->git_changes, "") || strv_sorted_has(&h->git_changes, name);
}

struct small_file {
	struct files *guest;
	struct buf *out;
	size_t limit;
};

static int take_body(void *ctx, const struct entry *entry, struct err *e)
{
	const struct small_file *f = ctx;

	if (entry->kind != ENTRY_FILE || entry->size > f->limit)
		return 0;
	return files_body_to_buf(f->guest, f->out, f->limit, e);
}

/* What is missing, too large or no file reads as empty. */
static int read_git_file(const struct harvest *h, const char *name, size_t limit, struct buf *out,
			 struct err *e)
{
	AUTO_STRV struct strv paths = { 0 };

	strv_addf(&paths, "%s.git/%s", h->clone->prefix, name);
	if (!path_is_plain(paths.v[0]))
		return 0;
	return files_fetch(h->guest, h->mirror->guest_root, &paths, take_body,
			   &(struct small_file){ h->guest, out, limit }, e);
}

int commits_fetch_index(struct harvest *h, struct err *e)
{
	AUTO_BUF struct buf bytes = { 0 };

	if (!git_file_changed(h, "index"))
		return 0;
	if (read_git_file(h, "index", INDEX_FILE_MAX, &bytes, e) < 0)
		return e->code;
	if (!index_parse(buf_str(&bytes), bytes.len, h->clone->id_len, &h->index))
		index_free(&h->index);
	return 0;
}

static bool parse_id(const struct harvest *h, const char *text, struct oid *id)
{
	size_t len = strcspn(text, " \r\n");

	*id = (struct oid){ 0 };
	return len == 2 * h->clone->id_len && oid_parse(text, len, id);
}

/* The name in a line of packed-refs. */
static const char *name_in(const char *line)
{
	const char *space = strchr(line, ' ');

	return space ? space + 1 : "";
}

/* Leaves id empty for a branch with no commit. Returns 1 if the ref is there but unreadable. */
static int read_ref(const struct harvest *h, const struct strv *packed, const char *name, struct oid *id,
		    struct err *e)
{
	AUTO_BUF struct buf text = { 0 };

	*id = (struct oid){ 0 };
	if (read_git_file(h, name, PATH_MAX, &text, e) < 0)
		return e->code;
	if (text.len)
		return !parse_id(h, text.data, id);
	for (size_t i = 0; i < packed->n; i++)
		if (text_is(name_in(packed->v[i]), name))
			return !parse_id(h, packed->v[i], id);
	return 0;
}

static bool is_new(const struct harvest *h, const struct oid *id)
{
	return id->len && !oids_has(&h->clone->history.tips, id);
}

static int read_branches(struct harvest *h, const struct strv *packed, const struct oid *head, struct err *e)
{
	AUTO_STRV struct strv names = { 0 };
	struct oid id;

	for (size_t i = 0; i < h->git_changes.n; i++)
		if (text_after(h->git_changes.v[i], "refs/heads/"))
			strv_add(&names, h->git_changes.v[i]);
	for (size_t i = 0; i < packed->n; i++)
		if (text_after(name_in(packed->v[i]), "refs/heads/") && parse_id(h, packed->v[i], &id) &&
		    is_new(h, &id))
			strv_add(&names, name_in(packed->v[i]));
	strv_sort(&names);
	if (names.n > BRANCHES_MAX)
		mirror_note(h->mirror, "the run changed %zu branches; only HEAD and the first %d are saved",
			    names.n, BRANCHES_MAX);
	for (size_t i = 0; i < min_size(names.n, BRANCHES_MAX); i++) {
		if (read_ref(h, packed, names.v[i], &id, e) < 0)
			return e->code;
		if (is_new(h, &id) && !oid_same(&id, head))
			strv_addf(&h->branches, "%s %s", oid_text(&id).s, names.v[i] + strlen("refs/heads/"));
	}
	return 0;
}

/* Without those too short to hold an id, of which a small file could have millions. */
static void split_ref_lines(const struct harvest *h, const struct buf *text, struct strv *lines)
{
	for (const char *at = buf_str(text), *end; *at; at = end + !!*end) {
		end = strchrnul(at, '\n');
		if ((size_t)(end - at) > 2 * h->clone->id_len)
			strv_own(lines, xstrndup(at, (size_t)(end - at)));
	}
}

static int read_refs(struct harvest *h, struct oid *head, struct err *e)
{
	AUTO_BUF struct buf text = { 0 };
	AUTO_STRV struct strv packed = { 0 };
	const char *target;
	int status;

	if (read_git_file(h, "packed-refs", REFS_FILE_MAX, &text, e) < 0)
		return e->code;
	split_ref_lines(h, &text, &packed);
	buf_cut(&text, 0);
	if (read_git_file(h, "HEAD", PATH_MAX, &text, e) < 0)
		return e->code;
	buf_trim(&text);
	target = text_after(buf_str(&text), "ref: ");
	status = target ? read_ref(h, &packed, target, head, e) : !parse_id(h, buf_str(&text), head);
	if (status < 0)
		return status;
	if (status)
		mirror_note(h->mirror,
			    "the run left no readable %s.git/HEAD; its files are saved, without commits",
			    h->clone->prefix);
	return read_branches(h, &packed, head, e);
}

struct listing {
	const struct harvest *harvest;
	struct strv loose, packs;
};

static int list_object(void *ctx, const struct entry *entry, struct err *e)
{
	static const char hex[] = "0123456789abcdef";
	struct listing *l = ctx;
	const char *path = entry->path, *pack = text_after(path, "pack/");
	size_t digits = 2 * l->harvest->clone->id_len;

	(void)e;
	if (strlen(path) == digits + 1 && strspn(path, hex) == 2 && path[2] == '/' &&
	    strspn(path + 3, hex) == digits - 2)
		strv_add(&l->loose, path);
	else if (pack && !strchr(pack, '/') && text_ends(pack, ".pack") &&
		 !strv_has(&l->harvest->clone->history.packs, pack))
		strv_add(&l->packs, path);
	return 0;
}

static int index_pack(const struct workshop *w, int fd, const char *check, struct err *e)
{
	AUTO_BUF struct buf out = { 0 };
	struct git git = w->git;

	git.in = fd;
	return git_check(&git, ARGV("index-pack", "--stdin", check), NULL, &out, e);
}

static int fill_quarantine(struct harvest *h, const struct workshop *quarantine, struct err *e)
{
	AUTO_FREE char *from = xformat("%s/.git/objects", h->guest_top);
	AUTO_FREE char *objects = xformat("%s/objects", quarantine->git.dir);
	AUTO_FREE char *incoming = xformat("%s/incoming", quarantine->git.dir);
	AUTO_STRV struct strv all = { 0 };
	struct listing l = { .harvest = h };
	int status;

	strv_add(&all, "*");
	status = files_list(h->guest, from, &all, list_object, &l, e);
	if (status >= 0)
		status = stage_fetch(h, from, &l.loose, objects, false, e);
	if (status >= 0)
		status = stage_fetch(h, from, &l.packs, incoming, false, e);
	for (size_t i = 0; status >= 0 && i < l.packs.n; i++) {
		AUTO_FREE char *path = xformat("%s/%s", incoming, l.packs.v[i]);
		AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
		struct err why; /* a bad pack matters only if a commit needs it, and that shows later */

		if (fd >= 0 && index_pack(quarantine, fd, NULL, &why) < 0 && harvest_must_stop(&why, e))
			status = e->code;
		unlink(path);
	}
	strv_free(&l.loose);
	strv_free(&l.packs);
	return status;
}

/* Moves one commit and its history to the workshop, and makes sure that it is whole there. */
static int admit(const struct harvest *h, const struct workshop *quarantine, const struct workshop *w,
		 const struct oid *id, struct err *e)
{
	AUTO_BUF struct buf revs = { 0 };
	AUTO_BUF struct buf type = { 0 };
	AUTO_FD int pack = -1;
	AUTO_FD int list = -1;

	buf_printf(&revs, "%s\n", oid_text(id).s);
	oids_print(&h->clone->history.tips, "^", &revs);
	if (is_new(h, id)) {
		pack = workshop_pack_new(quarantine, h->clone, &revs, e);
		if (pack < 0 || index_pack(w, pack, h->clone->partial ? "--fsck-objects" : "--strict", e) < 0)
			return e->code;
	}
	if (git_check(&w->git, ARGV("cat-file", "-t", oid_text(id).s), NULL, &type, e) < 0)
		return e->code;
	if (!text_is(type.data, "commit\n"))
		return err_msg(e, -EBADMSG, "%s is not a commit", oid_text(id).s);
	list = workshop_list(w, h->clone, &revs, NULL, e);
	return list < 0 ? list : 0;
}

/* Keeps the branches that are sound and hold a commit that HEAD lacks. */
static int admit_branches(struct harvest *h, const struct workshop *quarantine, const struct workshop *w,
			  struct err *e)
{
	AUTO_STRV struct strv wanted = h->branches;

	h->branches = (struct strv){ 0 };
	for (size_t i = 0; i < wanted.n; i++) {
		AUTO_BUF struct buf revs = { 0 };
		AUTO_BUF struct buf out = { 0 };
		struct err why;
		struct oid id;

		parse_id(h, wanted.v[i], &id);
		buf_printf(&revs, "%s\n", oid_text(&id).s);
		if (h->head.len)
			buf_printf(&revs, "^%s\n", oid_text(&h->head).s);
		oids_print(&h->clone->history.tips, "^", &revs);
		if (admit(h, quarantine, w, &id, &why) < 0 ||
		    git_check(&w->git, ARGV("rev-list", "-1", "--ignore-missing", "--stdin"), &revs, &out,
			      &why) < 0) {
			if (harvest_must_stop(&why, e))
				return e->code;
			mirror_note(h->mirror, "the run's branch %s is not saved: %s", name_in(wanted.v[i]),
				    why.msg);
		} else if (out.len) {
			strv_add(&h->branches, wanted.v[i]);
		}
	}
	return 0;
}

static int list_committed(struct harvest *h, const struct workshop *w, const struct oid *head, struct err *e)
{
	AUTO_BUF struct buf out = { 0 };
	AUTO_STRV struct strv fields = { 0 };
	struct oid from = h->clone->head;
	const size_t mode_at = strlen(":100644 "), id_at = 2 * mode_at + 2 * h->clone->id_len;

	if (!from.len && workshop_id(&w->git, ARGV("mktree"), NULL, &from, e) < 0)
		return e->code;
	if (git_check(&w->git,
		      ARGV("diff-tree", "-r", "-z", "--no-renames", oid_text(&from).s, oid_text(head).s),
		      NULL, &out, e) < 0)
		return e->code;
	strv_split(&fields, buf_str(&out), out.len, '\0');
	for (size_t i = 0; i + 1 < fields.n; i += 2) {
		struct index_entry entry = { .path = fields.v[i + 1] };

		if (strlen(fields.v[i]) < id_at || !parse_id(h, fields.v[i] + id_at, &entry.id))
			return err_msg(e, -EBADMSG, "git listed a change in a form that is not known");
		entry.mode = (uint32_t)strtoul(fields.v[i] + mode_at, NULL, 8);
		index_add(&h->committed, &entry);
	}
	return 0;
}

static bool refs_changed(const struct harvest *h)
{
	for (size_t i = 0; i < h->git_changes.n; i++)
		if (text_after(h->git_changes.v[i], "refs"))
			return true;
	return git_file_changed(h, "HEAD") || git_file_changed(h, "packed-refs");
}

int commits_fetch(struct harvest *h, struct err *e)
{
	AUTO_FREE char *dir = xformat("%s/quarantine", h->dir);
	/* A few bytes can claim to unpack to any size. */
	AUTO_FREE char *most =
		xformat("%" PRIu64,
			h->limit > ALLOCATION_MIN ? (uint64_t)min_size(h->limit, LONG_MAX) : ALLOCATION_MIN);
	AUTO_WORKSHOP struct workshop quarantine = { 0 };
	AUTO_WORKSHOP struct workshop w = { 0 };
	struct oid head = { 0 };
	struct err why;
	bool moved;

	h->head = h->clone->head;
	if (strv_has(&h->git_changes, "refs/stash"))
		mirror_note(h->mirror,
			    "the run left a stash, which is not saved; check 'wks diff' before applying");
	if (!refs_changed(h))
		return 0;
	if (read_refs(h, &head, e) < 0)
		return e->code;
	moved = head.len && !oid_same(&head, &h->head);
	if (!moved && !h->branches.n)
		return 0;
	if (workshop_make(h->clone, dir, e) < 0)
		return e->code;
	workshop_enter(&quarantine, dir, NULL);
	workshop_enter(&w, h->clone->workshop, NULL);
	workshop_set(&quarantine, "GIT_ALLOC_LIMIT", most);
	workshop_set(&w, "GIT_ALLOC_LIMIT", most);
	if (((is_new(h, &head) || h->branches.n) && fill_quarantine(h, &quarantine, &why) < 0) ||
	    (moved &&
	     (admit(h, &quarantine, &w, &head, &why) < 0 || list_committed(h, &w, &head, &why) < 0))) {
		if (harvest_must_stop(&why, e))
			return e->code;
		mirror_note(h->mirror, "the run's files are saved without the commits in %s.git: %s",
			    h->clone->prefix, why.msg);
		h->mirror->lost_commits = true;
	} else if (moved) {
		h->head = head;
	}
	if (admit_branches(h, &quarantine, &w, e) < 0)
		return e->code;
	tree_remove(AT_FDCWD, dir);
	return 0;
}
