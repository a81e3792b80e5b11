#include <string.h>
#include <sys/resource.h>

#include "base/fs.h"
#include "sandbox/copy.h"
#include "sandbox/ns.h"
#include "sandbox/remains.h"
#include "sandbox/userns.h"

/* Folders with the layers root/upper and ws/upper. The sandbox's root could not reach them by path. */
struct transfer {
	int from_store, to_store, from_base, to_base;
	bool rescue; /* it only reads the workspace and the databases, so it needs no copy, and no room */
};

static int copy_layer(int from, int to, const char *layer, bool share, struct err *e)
{
	AUTO_FD int in = dir_open(from, layer, e), out = -1;

	if (in == -ENOENT && strcmp(layer, "ws") == 0)
		return 0; /* it has no workspace */
	if (in < 0 || dir_make(to, layer, 0755, e) < 0)
		return e->code;
	out = dir_open(to, layer, e);
	return out < 0 ? out : copy_tree(in, out, "upper", share, e);
}

static int transfer_inside(void *ctx, struct err *e)
{
	const struct transfer *t = ctx;
	struct rlimit files;
	int data;

	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	umask(0);
	if (userns_become_root(e) < 0 ||
	    (!t->rescue && copy_layer(t->from_store, t->to_store, "root", false, e) < 0) ||
	    copy_layer(t->from_store, t->to_store, "ws", t->rescue, e) < 0)
		return e->code;
	/* The run's own may have been removed to free room. */
	data = t->rescue && !file_exists(t->from_store, NS_DATA) ? t->from_base : t->from_store;
	if (file_exists(data, NS_DATA) && copy_tree(data, t->to_store, NS_DATA, t->rescue, e) < 0)
		return e->code;
	if (copy_layer(t->from_base, t->to_base, "root", true, e) < 0)
		return e->code;
	return copy_layer(t->from_base, t->to_base, "ws", true, e);
}

/* With `make`, the sandbox's root may write there; the parent keeps others out. */
static int open_part(const char *dir, const char *name, bool make, struct err *e)
{
	AUTO_FREE char *path = xformat("%s/%s", dir, name);

	if (make && ((mkdir(path, 0700) < 0 && errno != EEXIST) || chmod(path, 0777) < 0))
		return err_set(e, -errno, "make %s", path);
	return dir_open(AT_FDCWD, path, e);
}

static int transfer(const char *from, int from_base, const char *to, bool rescue, struct err *e)
{
	AUTO_FD int from_store = open_part(from, "store", false, e),
		    to_store = open_part(to, "store", true, e);
	AUTO_FD int to_base = open_part(to, "base", true, e);
	struct transfer t = { from_store, to_store, from_base, to_base, rescue };

	if (from_store < 0 || to_store < 0 || to_base < 0)
		return e->code;
	return userns_run(&(struct userns_child){ .run = transfer_inside, .ctx = &t }, e);
}

int ns_save(struct sandbox *sb, const char *dir, bool memory, struct err *e)
{
	AUTO_FREE char *path = xformat("%s/needs", dir);
	AUTO_BUF struct buf needs = { 0 };

	(void)memory;
	buf_printf(&needs, "%s\n", sb->spec.image);
	if (transfer(sb->dir.path, sb->template, dir, false, e) < 0)
		return e->code;
	return file_replace(AT_FDCWD, path, needs.data, needs.len, 0600, e);
}

int ns_load(struct sandbox *sb, const char *dir, bool memory, struct err *e)
{
	AUTO_FREE char *path = xformat("%s/needs", dir), *base = scratch_path(&sb->dir, "base");
	AUTO_FREE char *pins = xformat("%s/" REMAINS_PINS, dir);
	AUTO_FD int from_base = open_part(dir, "base", false, e);
	AUTO_BUF struct buf image = { 0 };

	(void)memory;
	if (from_base < 0 || file_read(AT_FDCWD, path, PATH_MAX, &image, e) < 0 ||
	    transfer(dir, from_base, sb->dir.path, file_exists(AT_FDCWD, pins), e) < 0)
		return e->code;
	buf_trim(&image);
	strv_add(&sb->paths, buf_str(&image));
	if (file_exists(AT_FDCWD, sb->paths.v[0]))
		sb->spec.image = sb->paths.v[0];
	else if (!sb->spec.image)
		return err_msg(e, -ENOENT,
			       "the image that it was saved with is gone; 'wks recipe build' makes one");
	else
		strv_add(&sb->warnings,
			 "the image that it was saved with is gone, so its files lie on today's image");
	sb->template = dir_open(AT_FDCWD, base, e);
	return sb->template <0 ? e->code : backend_ns.start(sb, base, e);
}

int ns_salvage(int dir, const char *template, const struct sandbox_spec *spec, struct err *e)
{
	const char *image = spec->image ?: "";

	if (remains_link(dir, "base", template, e) < 0)
		return e->code;
	return file_replace(dir, "needs", image, strlen(image), 0600, e);
}
