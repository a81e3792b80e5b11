#include "sandbox/remains.h"

#include <sys/file.h>

#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"

enum { ID_MAX = 64, PINS_MAX = 4 * PATH_MAX, DROPPED_MAX = 1 << 20 };
enum pin { PIN_ID, PIN_TEMPLATE, PIN_IMAGE, PIN_KERNEL, PINS };

/* "" if it has none. */
static char *read_id(int dir, const char *folder)
{
	AUTO_FREE char *path = xformat("%s/" TEMPLATE_ID, folder);
	struct buf id = { 0 };
	struct err ignored;

	if (file_read(dir, path, ID_MAX, &id, &ignored) < 0)
		buf_cut(&id, 0);
	return buf_take(&id);
}

int remains_prepare(const struct sandbox *sb, const char *template, struct err *e)
{
	AUTO_FREE char *path = scratch_path(&sb->dir, REMAINS_PINS), *id = NULL, *text = NULL;

	if (file_exists(AT_FDCWD, path))
		return 0;
	id = template ? read_id(sb->template, ".") : xstrdup("");
	text = xformat("%s\n%s\n%s\n%s\n", id, template ?: "", sb->spec.image ?: "", sb->spec.kernel ?: "");
	return file_replace(AT_FDCWD, path, text, strlen(text), 0600, e);
}

static bool read_pins(const char *dir, struct strv *pins, struct err *e)
{
	AUTO_FREE char *path = xformat("%s/" REMAINS_PINS, dir);
	AUTO_BUF struct buf text = { 0 };

	if (file_read(AT_FDCWD, path, PINS_MAX, &text, e) < 0)
		return false;
	for (const char *at = buf_str(&text), *end; (end = strchr(at, '\n')); at = end + 1)
		strv_own(pins, xstrndup(at, (size_t)(end - at)));
	if (pins->n < PINS)
		err_msg(e, -EBADMSG, "%s is damaged", path);
	return pins->n >= PINS;
}

/* Adds PLACE_CACHE/<place>/<each><tail>. */
static void list_folders(const char *place, const char *tail, struct strv *out)
{
	AUTO_FREE char *parent = place_path(PLACE_CACHE, place);
	AUTO_STRV struct strv names = { 0 };

	dir_list(AT_FDCWD, parent, &names);
	for (size_t i = 0; i < names.n; i++)
		strv_addf(out, "%s/%s%s", parent, names.v[i], tail);
}

static bool any_pins(const char *place, const char *tail, const char *id)
{
	AUTO_STRV struct strv folders = { 0 };
	struct err ignored;

	list_folders(place, tail, &folders);
	for (size_t i = 0; i < folders.n; i++) {
		AUTO_FREE char *heir = scratch_heir(folders.v[i]);
		AUTO_STRV struct strv pins = { 0 };

		if (heir && read_pins(folders.v[i], &pins, &ignored) && text_is(pins.v[PIN_ID], id))
			return true;
	}
	return false;
}

bool remains_pin(const char *folder)
{
	AUTO_FREE char *id = read_id(AT_FDCWD, folder);

	/* In the order in which remains move. */
	return *id && (any_pins("sandboxes", "", id) || any_pins("kept", "/remains", id));
}

/* One that was replaced waits among the discarded folders. Returns a shared lock on it. */
static int find_template(const struct strv *pins, char **path, struct err *e)
{
	AUTO_STRV struct strv folders = { 0 };

	list_folders("templates", "", &folders);
	list_folders("sandboxes", "", &folders);
	for (size_t i = 0; i < folders.n; i++) {
		AUTO_FD int fd = open(folders.v[i], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		AUTO_FREE char *id = fd < 0 ? NULL : read_id(fd, ".");

		if (text_is(id, pins->v[PIN_ID]) && flock(fd, LOCK_SH) == 0) {
			*path = xstrdup(folders.v[i]);
			return fd_take(&fd);
		}
	}
	return err_msg(e, -ENOENT, "its template, %s, has been deleted", pins->v[PIN_TEMPLATE]);
}

void remains_dropped(const char *store, struct strv *paths)
{
	AUTO_FREE char *path = xformat("%s/" REMAINS_DROPPED, store);
	AUTO_BUF struct buf list = { 0 };
	struct err ignored;

	if (file_read(AT_FDCWD, path, DROPPED_MAX, &list, &ignored) == 0)
		strv_split(paths, buf_str(&list), list.len, '\0');
}

int remains_link(int dir, const char *name, const char *target, struct err *e)
{
	struct stat st;

	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISLNK(st.st_mode))
		return 0;
	unlinkat(dir, name, 0);
	if (!target)
		return err_msg(e, -ENOENT, "its %s has been deleted", name);
	return symlinkat(target, dir, name) < 0 ? err_set(e, -errno, "link to %s", target) : 0;
}

struct sandbox *remains_boot(const struct sandbox_spec *spec, const char *dir, struct err *e)
{
	AUTO_FD int fd = dir_open(AT_FDCWD, dir, e), lock = -1;
	AUTO_STRV struct strv pins = { 0 };
	AUTO_FREE char *template = NULL;
	struct sandbox_spec old = *spec;

	if (fd < 0 || !read_pins(dir, &pins, e))
		return NULL;
	if (*pins.v[PIN_ID]) {
		lock = find_template(&pins, &template, e);
		if (lock < 0)
			return NULL;
	}
	if (file_exists(AT_FDCWD, pins.v[PIN_IMAGE]))
		old.image = pins.v[PIN_IMAGE];
	return spec->tier->backend->salvage(fd, template, &old, e) < 0 ? NULL
								       : sandbox_restore(spec, dir, NULL, e);
}
