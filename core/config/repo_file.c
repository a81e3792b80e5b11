#include "config/repo_file.h"

#include <linux/openat2.h>
#include <sys/syscall.h>

#include "base/fs.h"
#include "base/text.h"
#include "config/jsonc.h"

enum { FOLDER_NAMES_MAX = 1000, TOTAL_SIZE_MAX = 8 << 20 };

struct search {
	const char *root_path;
	int root;
	size_t total_size;
	const struct progress *progress;
};

static const char *const top_files[] = { ".devcontainer/devcontainer.json", ".devcontainer.json" };

/* Follows symlinks while they stay in the repo. -ENOENT for a path that is not there. */
static int open_inside(const struct search *s, const char *path, int flags, struct err *e)
{
	struct open_how how = {
		.flags = (unsigned)(flags | O_CLOEXEC),
		.resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS,
	};
	long fd;

	do /* a rename anywhere on the machine makes ".." in a symlink ask for another try */
		fd = syscall(SYS_openat2, s->root, path, &how, sizeof(how));
	while (fd < 0 && errno == EAGAIN);
	if (fd >= 0)
		return (int)fd;
	if (errno == ENOENT || errno == ENOTDIR)
		return -ENOENT;
	if (errno == EXDEV)
		return err_msg(e, -EXDEV,
			       "%s/%s goes through a symlink that is absolute or leaves the repo; put a copy "
			       "there instead",
			       s->root_path, path);
	return err_set(e, -errno, "read %s/%s", s->root_path, path);
}

static int pick_settings(const char *name, struct json_object *json, struct repo_file *out, struct err *e)
{
	struct json_object *tools = json_get(json, "customizations"), *settings = json_get(tools, "wks");
	struct json_object *astray = json_get(json, "wks");

	json_object_object_foreach (json, key, value) {
		if (!astray && value != tools && text_nearest(key, ARGV("customizations")))
			astray = json_get(value, "wks");
	}
	if (!astray)
		astray = json_get(tools, "WKS");
	if (astray) {
		err_msg(e, -EINVAL, "settings for wks belong in \"customizations\": { \"wks\": { ... } }");
		return jsonc_blame(name, astray, e);
	}
	if (settings && !json_object_is_type(settings, json_type_object)) {
		err_msg(e, -EINVAL, "customizations.wks must be an object, as in { \"cpus\": 2 }");
		return jsonc_blame(name, settings, e);
	}
	*out = (struct repo_file){ xstrdup(name), json_object_get(json), settings };
	return 0;
}

int repo_file_parse(const char *name, const char *text, size_t len, struct repo_file *out, struct err *e)
{
	AUTO_JSON struct json_object *json = NULL;

	if (jsonc_parse(name, text, len, ARGV("customizations", "wks"), &json, e) < 0)
		return e->code;
	return pick_settings(name, json, out, e);
}

/* Leaves text as it is, and returns -ENOENT, if the file is not there. */
static int read_text(struct search *s, const char *path, struct buf *text, struct err *e)
{
	AUTO_FD int fd = open_inside(s, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, e);
	struct stat st;
	int r;

	if (fd < 0)
		return fd;
	if (fstat(fd, &st) < 0 || !S_ISREG(st.st_mode))
		return err_msg(e, -EINVAL, "%s/%s is not a regular file; replace or remove it", s->root_path,
			       path);
	r = fd_slurp(fd, JSONC_SIZE_MAX, text);
	if (r < 0 && r != -EFBIG)
		return err_set(e, r, "read %s/%s", s->root_path, path);
	s->total_size += text->len;
	if (s->total_size > TOTAL_SIZE_MAX)
		return err_msg(e, -EFBIG,
			       "the devcontainer.json files of %s are together larger than the limit of %s",
			       s->root_path, text_size(TOTAL_SIZE_MAX).s);
	return 0;
}

/* Leaves out as it is if the file is not there. */
static int try_file(struct search *s, const char *path, struct repo_file *out, struct err *e)
{
	AUTO_FREE char *name = xformat("%s/%s", s->root_path, path);
	AUTO_BUF struct buf text = { 0 };
	int r = read_text(s, path, &text, e);

	if (r < 0)
		return r == -ENOENT ? 0 : r;
	return repo_file_parse(name, text.data, text.len, out, e);
}

/* Whether a file that is only a candidate has settings for wks. A broken one has, if it mentions wks. */
static int has_settings(struct search *s, const char *path, struct err *e)
{
	AUTO_REPO_FILE struct repo_file file = { 0 };
	AUTO_BUF struct buf text = { 0 };
	int r = read_text(s, path, &text, e);

	if (r < 0)
		return r == -ENOENT ? 0 : r;
	if (!memmem(buf_str(&text), text.len, "wks", 3) && !memmem(buf_str(&text), text.len, "w\0k\0s", 5))
		return 0;
	return repo_file_parse(path, text.data, text.len, &file, e) < 0 || file.settings;
}

static char *file_of(const char *folder)
{
	return xformat(".devcontainer/%s/devcontainer.json", folder);
}

static int list_folders(const struct search *s, struct strv *names, struct err *e)
{
	AUTO_FD int fd = open_inside(s, ".devcontainer", O_RDONLY | O_DIRECTORY, e);
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);
	const struct dirent *entry;

	if (fd < 0)
		return fd == -ENOENT ? 0 : fd;
	if (!dir)
		return err_set(e, -errno, "read %s/.devcontainer", s->root_path);
	fd_take(&fd);
	while (names->n <= FOLDER_NAMES_MAX && (entry = readdir(dir))) {
		struct err ignored;
		AUTO_FREE char *path = NULL;
		AUTO_FD int inner = -1;

		if (entry->d_type == DT_REG || !path_is_plain(entry->d_name))
			continue;
		/* A symlink that leads elsewhere, such as one to a shared script, is not a configuration. */
		path = file_of(entry->d_name);
		inner = open_inside(s, path, O_PATH, &ignored);
		if (inner >= 0)
			strv_add(names, entry->d_name);
	}
	closedir(dir);
	if (names->n > FOLDER_NAMES_MAX)
		return err_msg(e, -E2BIG, "%s/.devcontainer has more than the limit of %d folders",
			       s->root_path, FOLDER_NAMES_MAX);
	strv_sort(names);
	return 0;
}

static int try_folder(struct search *s, const char *folder, struct repo_file *out, struct err *e)
{
	AUTO_FREE char *path = file_of(folder);

	return try_file(s, path, out, e);
}

static int choose_folder(struct search *s, struct repo_file *out, struct err *e)
{
	AUTO_STRV struct strv folders = { 0 }, with_settings = { 0 };
	AUTO_FREE char *named = NULL;

	if (list_folders(s, &folders, e) < 0)
		return e->code;
	if (folders.n < 2)
		return folders.n ? try_folder(s, folders.v[0], out, e) : 0;
	for (size_t i = 0; i < folders.n; i++) {
		AUTO_FREE char *path = file_of(folders.v[i]);
		int r = has_settings(s, path, e);

		if (r < 0)
			return r;
		if (r)
			strv_add(&with_settings, folders.v[i]);
	}
	if (with_settings.n == 1)
		return try_folder(s, with_settings.v[0], out, e);
	named = strv_join(&folders, ", ");
	return err_msg(e, -EINVAL,
		       "%s/.devcontainer has several configurations (%.1200s); choose one, as in --recipe %s",
		       s->root_path, named, folders.v[0]);
}

/* Settings that restrict a run must not go unread in silence. */
static void warn_of_unread(struct search *s, const char *chosen)
{
	AUTO_STRV struct strv folders = { 0 }, paths = { 0 };
	struct err ignored;

	strv_add(&paths, top_files[1]);
	list_folders(s, &folders, &ignored);
	for (size_t i = 0; i < folders.n; i++)
		strv_own(&paths, file_of(folders.v[i]));
	for (size_t i = 0; i < paths.n; i++)
		if (!text_is(paths.v[i], chosen) && has_settings(s, paths.v[i], &ignored) > 0) {
			AUTO_FREE char *text = xformat("using %s, and not the settings for wks in %s; "
						       "--recipe chooses another file",
						       chosen, paths.v[i]);

			progress_note(s->progress, text);
			return;
		}
}

static int find_default(struct search *s, struct repo_file *out, struct err *e)
{
	for (size_t i = 0; i < COUNT(top_files); i++) {
		if (try_file(s, top_files[i], out, e) < 0)
			return e->code;
		if (out->path && !out->settings && s->progress)
			warn_of_unread(s, top_files[i]);
		if (out->path)
			return 0;
	}
	return choose_folder(s, out, e);
}

static int find_in_folder(const char *folder, struct repo_file *out, struct err *e)
{
	AUTO_FD int fd = dir_open(AT_FDCWD, folder, e);
	struct search s = { .root_path = folder, .root = fd };

	if (fd < 0 || try_file(&s, "devcontainer.json", out, e) < 0 ||
	    (!out->path && find_default(&s, out, e) < 0))
		return e->code;
	return out->path ? 0 : err_msg(e, -ENOENT, "there is no devcontainer.json in %s", folder);
}

static int find_path(const char *root, const char *choice, struct repo_file *out, struct err *e)
{
	AUTO_FREE char *path = *choice == '/' ? xstrdup(choice) : xformat("%s/%s", root, choice);
	AUTO_FREE char *real = realpath(path, NULL);
	AUTO_BUF struct buf text = { 0 };
	struct stat st;

	if (!real || stat(real, &st) < 0)
		return err_set(e, -errno, "cannot read the recipe %s", path);
	if (S_ISDIR(st.st_mode))
		return find_in_folder(real, out, e);
	if (file_read(AT_FDCWD, real, JSONC_SIZE_MAX, &text, e) < 0)
		return e->code;
	return repo_file_parse(real, text.data, text.len, out, e);
}

bool recipe_is_path(const char *choice)
{
	return strchr(choice, '/') || text_ends(choice, ".json") || *choice == '.';
}

int repo_file_find(const char *repo_root, const char *choice, struct repo_file *out,
		   const struct progress *progress, struct err *e)
{
	AUTO_FD int root = dir_open(AT_FDCWD, repo_root, e);
	struct search s = { .root_path = repo_root, .root = root, .progress = progress };

	*out = (struct repo_file){ 0 };
	if (root < 0)
		return root;
	if (!choice)
		return find_default(&s, out, e);
	return recipe_is_path(choice) ? find_path(repo_root, choice, out, e) : try_folder(&s, choice, out, e);
}

int repo_file_choices(const char *repo_root, struct strv *names, struct err *e)
{
	AUTO_FD int root = dir_open(AT_FDCWD, repo_root, e);

	return root < 0 ? root
			: list_folders(&(struct search){ .root_path = repo_root, .root = root }, names, e);
}

static bool is_in_repo(const char *root, const char *path)
{
	AUTO_FREE char *real = realpath(path, NULL);

	return path_below(real, root);
}

bool repo_links_out(const char *repo_root, const char *path)
{
	bool was_inside = false;

	for (const char *end = path; *end;) {
		AUTO_FREE char *part = NULL;
		struct stat st;
		bool inside;

		end = strchrnul(end + 1, '/');
		part = xstrndup(path, (size_t)(end - path));
		if (lstat(part, &st) < 0)
			return false;
		inside = is_in_repo(repo_root, part);
		if (was_inside && !inside && S_ISLNK(st.st_mode))
			return true;
		was_inside = inside;
	}
	return false;
}

void repo_file_free(struct repo_file *file)
{
	free(file->path);
	json_object_put(file->json);
	*file = (struct repo_file){ 0 };
}
