#include "wire/layout.h"

#include <string.h>
#include <sys/mount.h>

#include "base/fs.h"

int mount_at(const char *source, const char *path, const char *type, unsigned long flags, const char *options,
	     struct err *e)
{
	if (dir_make(AT_FDCWD, path, 0755, e) < 0)
		return e->code;
	return mount(source, path, type, flags, options) < 0 ? err_set(e, -errno, "mount %s", path) : 0;
}

int layout_finish(bool has_tty_group, struct err *e)
{
	static const char *const links[][2] = {
		{ "/proc/self/fd", "/dev/fd" },
		{ "/proc/self/fd/0", "/dev/stdin" },
		{ "/proc/self/fd/1", "/dev/stdout" },
		{ "/proc/self/fd/2", "/dev/stderr" },
	};

	if (mount_at("devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC,
		     has_tty_group ? "gid=5,mode=620,ptmxmode=666" : "mode=600,ptmxmode=666", e) < 0 ||
	    mount_at("tmpfs", "/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777", e) < 0 ||
	    mount_at("tmpfs", "/run/lock", "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777", e) < 0 ||
	    dir_make(AT_FDCWD, GUEST_PRIVATE, 0700, e) < 0)
		return e->code;
	for (size_t i = 0; i < COUNT(links); i++)
		if (symlink(links[i][0], links[i][1]) < 0 && errno != EEXIST)
			return err_set(e, -errno, "make %s", links[i][1]);
	if (sethostname(GUEST_HOST_NAME, strlen(GUEST_HOST_NAME)) < 0)
		return err_set(e, -errno, "set the host name");
	/* The kernel's own would be the same in every clone. */
	if (file_replace(AT_FDCWD, GUEST_BOOT_ID, "", 0, 0644, e) < 0)
		return e->code;
	if (mount(GUEST_BOOT_ID, "/proc/sys/kernel/random/boot_id", NULL, MS_BIND, NULL) < 0)
		return err_set(e, -errno, "cover the boot id");
	return 0;
}
