/* The host's folders are opened first, as the user, and named by their descriptors afterwards: the sandbox's
 * root could not reach them by path. */
#include <string.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "base/fs.h"
#include "sandbox/copy.h"
#include "sandbox/init_blob.h"
#include "sandbox/ns.h"
#include "sandbox/userns.h"
#include "wire/layout.h"

struct sources {
	int host_root, image, store, template;
};

static int open_folder(const char *path, struct err *e)
{
	int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? err_set(e, -errno, "open %s", path) : fd;
}

/* `layer` is "root" or "ws". A volatile overlay skips syncs, which only a crash of the host would miss. */
static int mount_overlay(const struct sources *s, const char *layer, const char *path, struct err *e)
{
	AUTO_FREE char *upper = xformat("%s/upper", layer), *work = xformat("%s/work", layer);
	const bool is_root = strcmp(layer, "root") == 0;
	AUTO_BUF struct buf options = { 0 };

	if (dir_make(s->store, upper, 0755, e) < 0 || dir_make(s->store, work, 0755, e) < 0 ||
	    dir_make(s->store, "empty", 0755, e) < 0)
		return e->code;
	if (!is_root && fchownat(s->store, upper, GUEST_UID, GUEST_GID, 0) < 0)
		return err_set(e, -errno, "hand over the workspace");
	buf_puts(&options, "userxattr,volatile,lowerdir=");
	if (s->template >= 0)
		buf_printf(&options, "/proc/self/fd/%d/%s:", s->template, upper);
	buf_printf(&options, "/proc/self/fd/%d/%s", is_root ? s->image : s->store,
		   is_root ? "root" : "empty");
	buf_printf(&options, ",upperdir=/proc/self/fd/%d/%s,workdir=/proc/self/fd/%d/%s", s->store, upper,
		   s->store, work);
	return mount_at("wks", path, "overlay", MS_NOATIME, options.data, e);
}

static int bind_file(const char *source, const char *path, struct err *e)
{
	if (!file_exists(AT_FDCWD, path))
		file_put(AT_FDCWD, path, "");
	return mount(source, path, NULL, MS_BIND, NULL) < 0 ? err_set(e, -errno, "provide %s", path) : 0;
}

static int mount_devices(const struct sources *s, struct err *e)
{
	static const char *const devices[] = { "null", "zero", "full", "random", "urandom", "tty" };
	/* What the kernel tells everyone of the host's keys, devices and other processes. */
	static const char *const hidden[] = {
		"/proc/keys",       "/proc/key-users",   "/proc/kcore",     "/proc/kallsyms",
		"/proc/cmdline",    "/proc/partitions",  "/proc/diskstats", "/proc/interrupts",
		"/proc/timer_list", "/proc/sched_debug", "/proc/swaps",
	};

	if (mount_at("tmpfs", "/dev", "tmpfs", MS_NOSUID, "mode=755", e) < 0)
		return e->code;
	for (size_t i = 0; i < COUNT(devices); i++) {
		AUTO_FREE char *source = xformat("/proc/self/fd/%d/dev/%s", s->host_root, devices[i]);
		AUTO_FREE char *path = xformat("/dev/%s", devices[i]);

		if (bind_file(source, path, e) < 0)
			return e->code;
	}
	for (size_t i = 0; i < COUNT(hidden); i++)
		if (file_exists(AT_FDCWD, hidden[i]) && bind_file("/dev/null", hidden[i], e) < 0)
			return e->code;
	return symlink("pts/ptmx", "/dev/ptmx") < 0 ? err_set(e, -errno, "make /dev/ptmx") : 0;
}

static int mount_workspace(const struct sources *s, const char *path, struct err *e)
{
	AUTO_FREE char *upper = xformat("/proc/self/fd/%d/ws/upper", s->store);

	if (mount_overlay(s, "ws", path, e) < 0)
		return e->code;
	return mount_at(upper, GUEST_UPPER, NULL, MS_BIND, NULL, e);
}

/* An overlay would copy a whole file as soon as a server opened it. So a clone gets a copy at its start,
 * which in the pool is ahead of time, and which shares its blocks where the file system has reflinks. A
 * snapshot brings its own. */
static int provide_data(const struct sources *s, struct err *e)
{
	if (file_exists(s->store, NS_DATA))
		return 0;
	if (s->template >= 0 && file_exists(s->template, NS_DATA))
		return copy_tree(s->template, s->store, NS_DATA, false, e);
	return dir_make(s->store, NS_DATA, 0755, e);
}

static int mount_data(const struct sources *s, struct err *e)
{
	AUTO_FREE char *source = xformat("/proc/self/fd/%d/" NS_DATA, s->store);

	return mount_at(source, GUEST_DATA, NULL, MS_BIND, NULL, e);
}

/* Runs inside a chroot, so that no symlink of the image's leads to the host. */
static int furnish(const struct sources *s, const struct sandbox_spec *spec, struct err *e)
{
	if (mount_at("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL, e) < 0 ||
	    mount_devices(s, e) < 0 ||
	    mount_at("tmpfs", "/run", "tmpfs", MS_NOSUID | MS_NODEV, "mode=755", e) < 0 ||
	    mount_at("tmpfs", "/sys", "tmpfs", MS_NOSUID | MS_NODEV, "mode=755", e) < 0 ||
	    layout_finish(userns_ranges()->full, e) < 0)
		return e->code;
	/* Language runtimes size themselves by it. They manage without. */
	mount_at("cgroup2", "/sys/fs/cgroup", "cgroup2", MS_RDONLY | MS_NOSUID | MS_NODEV, NULL, e);
	if ((spec->workspace && mount_workspace(s, spec->workspace, e) < 0) ||
	    (spec->data && mount_data(s, e) < 0))
		return e->code;
	return file_replace(AT_FDCWD, GUEST_INIT, init_blob, init_blob_size(), 0700, e);
}

int ns_enter_root(const struct sandbox_spec *spec, const char *store, const char *template, struct err *e)
{
	/* They are closed by the exec that follows. */
	const struct sources s = {
		.host_root = open_folder("/", e),
		.image = open_folder(spec->image, e),
		.store = open_folder(store, e),
		.template = template ? open_folder(template, e) : -1,
	};

	if (s.host_root < 0 || s.image < 0 || s.store < 0 || (template && s.template <0))
		return e->code;
	umask(022);
	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 || chmod(store, 0777) < 0 ||
	    fchdir(s.store) < 0)
		return err_set(e, -errno, "make a private mount namespace");
	if (userns_become_root(e) < 0 || (spec->data && provide_data(&s, e) < 0) ||
	    mount_overlay(&s, "root", "mnt", e) < 0)
		return e->code;
	if (chroot("mnt") < 0 || chdir("/") < 0)
		return err_set(e, -errno, "enter the image");
	if (furnish(&s, spec, e) < 0)
		return e->code;
	if (fchdir(s.host_root) < 0 || chroot(".") < 0 || fchdir(s.store) < 0 || chdir("mnt") < 0 ||
	    syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
		return err_set(e, -errno, "leave the host's files behind");
	return 0;
}
