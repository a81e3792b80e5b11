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

/* In UTF-8 or UTF-16. */
static bool mentions_wks(const struct buf *text)
{
	return memmem(buf_str(text), text->len, "wks", 3) || memmem(buf_str(text), text->len, "w\0k\0s", 5);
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
	if (!settings)
		return 0;
	if (!json_object_is_type(settings, json_type_object)) {
		err_msg(e, -EINVAL, "customizations.wks must be an object, as in { \"cpus\": 2 }");
		return jsonc_blame(name, settings, e);
	}
	*out = (struct repo_file){ xstrdup(name), json_object_get(settings) };
	return 0;
}

/* Leaves out as it is unless the file has settings for wks. */
static int try_file(struct search *s, const char *path, struct repo_file *out, struct err *e)
{
	AUTO_FD int fd = open_inside(s, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, e);
	AUTO_FREE char *name = xformat("%s/%s", s->root_path, path), *warning = NULL;
	AUTO_JSON struct json_object *json = NULL;
	AUTO_BUF struct buf text = { 0 };
	struct stat st;
	int r;

	if (fd < 0)
		return fd == -ENOENT ? 0 : fd;
	if (fstat(fd, &st) < 0 || !S_ISREG(st.st_mode))
		return err_msg(e, -EINVAL, "%s is not a regular file; replace or remove it", name);
	r = fd_slurp(fd, JSONC_SIZE_MAX, &text);
	if (r < 0 && r != -EFBIG)
		return err_set(e, r, "read %s", name);
	s->total_size += text.len;
	if (s->total_size > TOTAL_SIZE_MAX)
		return err_msg(e, -EFBIG,
			       "the devcontainer.json files of %s are together larger than the limit of %s",
			       s->root_path, text_size(TOTAL_SIZE_MAX).s);
	r = jsonc_parse(name, text.data, text.len, ARGV("customizations", "wks"), &json, e);
	if (r == 0)
		return pick_settings(name, json, out, e);
	if (r == -EFBIG || mentions_wks(&text))
		return r;
	warning = xformat("%s (skipped, as it has no settings for wks)", e->msg);
	progress_note(s->progress, warning);
	return 0;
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
		struct stat st;
		struct err ignored;
		AUTO_FREE char *path = NULL;
		AUTO_FD int inner = -1;

		if (entry->d_type == DT_REG || !path_is_plain(entry->d_name))
			continue;
		/* A symlink that leads elsewhere, such as one to a shared script, is not a configuration. */
		path = xformat(".devcontainer/%s", entry->d_name);
		inner = open_inside(s, path, O_PATH, &ignored);
		if (inner >= 0 && fstat(inner, &st) == 0 && S_ISDIR(st.st_mode))
			strv_addf(names, "%s/devcontainer.json", path);
	}
	closedir(dir);
	if (names->n > FOLDER_NAMES_MAX)
		return err_msg(e, -E2BIG, "%s/.devcontainer has more than the limit of %d folders",
			       s->root_path, FOLDER_NAMES_MAX);
	strv_sort(names);
	return 0;
}

static int try_folders(struct search *s, struct repo_file *out, struct err *e)
{
	AUTO_STRV struct strv paths = { 0 }, with_settings = { 0 };
	AUTO_FREE char *named = NULL;
	int r = list_folders(s, &paths, e);

	for (size_t i = 0; r == 0 && i < paths.n; i++) {
		struct repo_file found = { 0 };

		r = try_file(s, paths.v[i], &found, e);
		if (!found.path)
			continue;
		strv_add(&with_settings, paths.v[i]);
		repo_file_free(out);
		*out = found;
	}
	if (r < 0 || with_settings.n < 2)
		return r;
	named = strv_join(&with_settings, ", ");
	return err_msg(e, -EINVAL,
		       "several files have settings for wks (%.1500s); keep them in one, or in "
		       ".devcontainer/devcontainer.json",
		       named);
}

int repo_file_find(const char *repo_root, struct repo_file *out, const struct progress *progress,
		   struct err *e)
{
	AUTO_FD int root = dir_open(AT_FDCWD, repo_root, e);
	struct search s = { .root_path = repo_root, .root = root, .progress = progress };
	int r;

	*out = (struct repo_file){ 0 };
	r = root < 0 ? root : try_file(&s, ".devcontainer/devcontainer.json", out, e);
	if (r == 0 && !out->path)
		r = try_file(&s, ".devcontainer.json", out, e);
	if (r == 0 && !out->path)
		r = try_folders(&s, out, e);
	if (r < 0)
		repo_file_free(out);
	return r;
}

void repo_file_free(struct repo_file *file)
{
	free(file->path);
	json_object_put(file->settings);
	*file = (struct repo_file){ 0 };
}
