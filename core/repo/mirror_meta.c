/* The guest's .git, but for its objects: always a plain folder with refs in files and one whole index. */
#include "repo/mirror.h"

enum { STATE_FILE_MAX = 64 << 20, STATE_DEPTH_MAX = 3 };

/* What git keeps about a merge, rebase, cherry-pick, revert or bisection that is under way. */
static const char *const state_refs[] = { "CHERRY_PICK_HEAD", "REVERT_HEAD",         "REBASE_HEAD",
					  "MERGE_AUTOSTASH",  "BISECT_EXPECTED_REV", "BISECT_HEAD" };
static const char *const state_files[] = { "MERGE_HEAD",   "MERGE_MODE",   "MERGE_MSG",    "SQUASH_MSG",
					   "BISECT_LOG",   "BISECT_NAMES", "BISECT_START", "BISECT_TERMS",
					   "rebase-merge", "rebase-apply", "sequencer" };

static void add_dir(struct workspace *next, const struct clone *c, const char *name)
{
	manifest_add(&next->git_files,
		     &(struct item){ .path = xformat("%s.git%s%s", c->prefix, *name ? "/" : "", name),
				     .kind = ITEM_GIT_DIR });
}

/* Empties body. */
static void add_file(struct workspace *next, const struct clone *c, const char *name, struct buf *body)
{
	struct item item = { .path = xformat("%s.git/%s", c->prefix, name),
			     .kind = ITEM_GIT_FILE,
			     .seen.size = body->len };
	struct oid_hash hash;

	oid_hash_start(&hash, c->id_len);
	oid_hash_add(&hash, buf_str(body), body->len);
	item.id = oid_hash_end(&hash);
	item.body = buf_take(body);
	manifest_add(&next->git_files, &item);
}

static void add_unless_empty(struct workspace *next, const struct clone *c, const char *name,
			     const struct buf *body)
{
	struct buf copy = { 0 };

	if (!body->len)
		return;
	buf_add(&copy, body->data, body->len);
	add_file(next, c, name, &copy);
}

static void add_ref(struct workspace *next, const struct clone *c, const char *name, const char *target,
		    const struct oid *id)
{
	struct buf body = { 0 };

	buf_printf(&body, "%s%s\n", target ? "ref: " : "", target ? target : oid_text(id).s);
	add_file(next, c, name, &body);
}

/* A file that is not there reads as empty. */
static int read_optional(const char *dir, const char *name, struct buf *out, struct err *e)
{
	AUTO_FREE char *path = xformat("%s/%s", dir, name);
	struct stat st;

	if (stat(path, &st) < 0 || !S_ISREG(st.st_mode))
		return 0;
	return file_read(AT_FDCWD, path, STATE_FILE_MAX, out, e) < 0 && e->code != -ENOENT ? e->code : 0;
}

static bool has_reftable(const struct clone *c)
{
	return text_is(config_get(c, "extensions.refstorage"), "reftable");
}

/* Leaves id empty if there is no such ref. */
static int resolve(const struct clone *c, const char *name, struct oid *id, struct err *e)
{
	AUTO_BUF struct buf out = { 0 };
	int status = git_run(&(struct git){ .dir = c->top }, ARGV("rev-parse", "-q", "--verify", name), NULL,
			     &out, e);

	buf_trim(&out);
	oid_parse(buf_str(&out), out.len, id);
	return status == 0 || status == 1 ? 0 : e->code;
}

static int read_head(struct clone *c, struct err *e)
{
	AUTO_BUF struct buf text = { 0 };
	const char *target;
	int status;

	if (!has_reftable(c) && read_optional(c->git_dir, "HEAD", &text, e) < 0)
		return e->code;
	buf_trim(&text);
	target = text_after(buf_str(&text), "ref: ");
	if (target) {
		c->head_ref = xstrdup(target);
		return 0;
	}
	if (!has_reftable(c)) {
		AUTO_FREE char *path = xformat("%s/HEAD", c->git_dir);
		struct stat st;

		if (lstat(path, &st) == 0 && S_ISREG(st.st_mode) &&
		    oid_parse(buf_str(&text), text.len, &c->head))
			return 0;
	}
	buf_cut(&text, 0);
	status = git_run(&(struct git){ .dir = c->top }, ARGV("symbolic-ref", "-q", "HEAD"), NULL, &text, e);
	buf_trim(&text);
	if (status == 0)
		c->head_ref = buf_take(&text);
	return status == 0 ? 0 : status == 1 ? resolve(c, "HEAD", &c->head, e) : e->code;
}

/* Results and stashes stay behind: they may hold files that the sandbox must not see. */
static bool is_private(const char *ref)
{
	return text_after(ref, "refs/wks") || text_is(ref, "refs/stash");
}

static bool is_never_packed(const char *ref)
{
	return text_after(ref, "refs/bisect/") || text_after(ref, "refs/worktree/") ||
	       text_after(ref, "refs/rewritten/");
}

/* A git that does not know a format lists none of that repository's settings, so ask the file. */
static int explain_refusal(const struct clone *c, struct err *e)
{
	AUTO_BUF struct buf config = { 0 };
	struct err ignored;

	read_optional(c->common_dir, "config", &config, &ignored);
	if (strcasestr(e->msg, "refstorage") && strstr(buf_str(&config), "reftable"))
		return err_msg(e, -ENOTSUP, "it keeps its refs in a reftable; install git 2.45 or newer");
	return e->code;
}

int meta_read_refs(struct workspace *next, struct clone *c, struct err *e)
{
	AUTO_BUF struct buf out = { 0 };
	AUTO_BUF struct buf packed = { 0 };
	AUTO_STRV struct strv lines = { 0 };

	if (listing_take(c, LISTING_REFS, &out, e) < 0)
		return explain_refusal(c, e);
	if (read_head(c, e) < 0)
		return e->code;
	strv_split(&lines, buf_str(&out), out.len, '\n');
	for (size_t i = 0; i < lines.n; i++) {
		char *target = lines.v[i];
		const char *hex = strsep(&target, " "), *name = strsep(&target, " ");
		struct oid id;

		if (!target || !oid_parse(hex, strlen(hex), &id))
			return err_msg(e, -EBADMSG, "git listed a ref in a form that is not known: %s", hex);
		if (text_is(name, c->head_ref))
			c->head = id;
		else if (is_private(name))
			continue;
		oids_add(&c->history.tips, &id);
		if (*target || is_never_packed(name))
			add_ref(next, c, name, *target ? target : NULL, &id);
		else
			buf_printf(&packed, "%s %s\n", hex, name);
	}
	if (c->head.len)
		oids_add(&c->history.tips, &c->head);
	add_file(next, c, "packed-refs", &packed);
	add_ref(next, c, "HEAD", c->head_ref, &c->head);
	return 0;
}

static void add_ids_in(struct clone *c, const char *text)
{
	while (*text) {
		size_t len = strspn(text, "0123456789abcdef");
		struct oid id;

		if (len == 2 * c->id_len && oid_parse(text, len, &id))
			oids_add(&c->history.tips, &id);
		text += len ? len : 1;
	}
}

static int add_state(struct workspace *next, struct clone *c, const char *name, int depth, struct err *e)
{
	AUTO_FREE char *path = xformat("%s/%s", c->git_dir, name);
	AUTO_STRV struct strv inside = { 0 };
	AUTO_BUF struct buf body = { 0 };
	struct stat st;

	if (lstat(path, &st) < 0)
		return 0;
	if (S_ISREG(st.st_mode)) {
		if (read_optional(c->git_dir, name, &body, e) < 0)
			return e->code;
		add_ids_in(c, buf_str(&body));
		add_file(next, c, name, &body);
	} else if (S_ISDIR(st.st_mode) && depth < STATE_DEPTH_MAX) {
		add_dir(next, c, name);
		dir_list(AT_FDCWD, path, &inside);
	}
	for (size_t i = 0; i < inside.n; i++) {
		AUTO_FREE char *child = xformat("%s/%s", name, inside.v[i]);

		if (add_state(next, c, child, depth + 1, e) < 0)
			return e->code;
	}
	return 0;
}

static int add_state_ref(struct workspace *next, struct clone *c, const char *name, struct err *e)
{
	struct oid id;

	if (!has_reftable(c))
		return add_state(next, c, name, 0, e);
	if (resolve(c, name, &id, e) < 0)
		return e->code;
	if (id.len) {
		oids_add(&c->history.tips, &id);
		add_ref(next, c, name, NULL, &id);
	}
	return 0;
}

/* Appends a file of rules without its byte order mark, and ends its last line. */
static void read_rules(const char *dir, const char *name, struct buf *out)
{
	AUTO_BUF struct buf text = { 0 };
	struct err ignored; /* git, too, goes on without rules that it cannot read */

	if (read_optional(dir, name, &text, &ignored) < 0 || !text.len)
		return;
	if (text_after(text.data, "\xef\xbb\xbf"))
		buf_skip(&text, 3);
	buf_add(out, text.data, text.len);
	if (!text_ends(text.data, "\n"))
		buf_putc(out, '\n');
}

static void read_user_rules(const struct clone *c, const char *key, const char *usual, struct buf *out)
{
	AUTO_FREE char *path = config_user_file(c, key, usual);

	read_rules("", path, out);
}

int meta_read_state(const struct mirror *m, struct workspace *next, struct clone *c, struct err *e)
{
	static const char *const dirs[] = { "",        "hooks",        "info",
					    "objects", "objects/info", "objects/pack",
					    "refs",    "refs/heads",   "refs/tags" };
	AUTO_BUF struct buf config = { 0 };
	AUTO_BUF struct buf sparse = { 0 };

	for (size_t i = 0; i < COUNT(dirs); i++)
		add_dir(next, c, dirs[i]);
	for (size_t i = 0; i < COUNT(state_refs); i++)
		if (add_state_ref(next, c, state_refs[i], e) < 0)
			return e->code;
	for (size_t i = 0; i < COUNT(state_files); i++)
		if (add_state(next, c, state_files[i], 0, e) < 0)
			return e->code;
	if (read_optional(c->common_dir, "shallow", &c->shallow, e) < 0)
		return e->code;
	/* The later rule wins, as the repository's own do over the user's. */
	read_user_rules(c, "core.excludesfile", "ignore", &c->exclude);
	read_rules(c->common_dir, "info/exclude", &c->exclude);
	read_user_rules(c, "core.attributesfile", "attributes", &c->user_attributes);
	read_rules(c->common_dir, "info/attributes", &c->attributes);
	read_rules(c->git_dir, "info/sparse-checkout", &sparse);
	config_for_guest(m, c, &config);
	add_file(next, c, "config", &config);
	add_unless_empty(next, c, "shallow", &c->shallow);
	add_unless_empty(next, c, "info/exclude", &c->exclude);
	add_unless_empty(next, c, "info/attributes", &c->attributes);
	add_unless_empty(next, c, "info/user-attributes", &c->user_attributes);
	add_unless_empty(next, c, "info/sparse-checkout", &sparse);
	return 0;
}

void meta_add_index(struct workspace *next, const struct clone *c, const struct index *x)
{
	struct item item = { .path = xformat("%s.git/index", c->prefix),
			     .kind = ITEM_GIT_FILE,
			     .id.len = (uint8_t)c->id_len };
	struct buf body = { 0 };

	index_write(x, c->id_len, &body);
	/* It ends in its own digest. */
	memcpy(item.id.bytes, body.data + body.len - c->id_len, c->id_len);
	item.seen.size = body.len;
	item.body = buf_take(&body);
	manifest_add(&next->git_files, &item);
}

void meta_detach_head(struct workspace *next, struct clone *c, const struct oid *commit)
{
	free(TAKE(c->head_ref));
	c->head = *commit;
	add_ref(next, c, "HEAD", NULL, commit);
}
