/* The guest's start. In a VM, /dev/vda holds the image, /dev/vdb all that is written. */
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/text.h"
#include "guest/notify.h"

enum { DEVICE_WAIT_MS = 20000 };

bool guest_has_kernel;

static int load_modules(struct err *e)
{
	AUTO_STRV struct strv names = { 0 };

	dir_list(AT_FDCWD, "/modules", &names);
	for (size_t i = 0; i < names.n; i++) {
		AUTO_FREE char *path = xformat("/modules/%s", names.v[i]);
		AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);

		/* ENODEV is a driver for a CPU feature that is not here, and has a generic twin. */
		if (syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST && errno != ENODEV)
			return err_set(e, -errno, "load %s", path);
		unlink(path);
	}
	return 0;
}

static int wait_for(const char *device, struct err *e)
{
	for (int64_t deadline = clock_ms() + DEVICE_WAIT_MS; !file_exists(AT_FDCWD, device); usleep(2000))
		if (!clock_left(deadline))
			return err_msg(e, -ENODEV, "no %s: the kernel lacks a virtio driver", device);
	return 0;
}

/* The port is named after its device's place among all virtio devices. */
static int open_port(struct err *e)
{
	for (int64_t deadline = clock_ms() + DEVICE_WAIT_MS; clock_left(deadline); usleep(2000)) {
		AUTO_STRV struct strv names = { 0 };

		dir_list(AT_FDCWD, "/dev", &names);
		for (size_t i = 0; i < names.n; i++) {
			AUTO_FREE char *path = xformat("/dev/%s", names.v[i]);
			AUTO_FD int fd = -1;
			struct pollfd p = { .events = POLLOUT };

			if (!text_after(names.v[i], "vport") || !text_ends(names.v[i], "p1"))
				continue;
			p.fd = fd = open(path, O_RDWR | O_CLOEXEC);
			/* Until the host's side is announced, a read would give end-of-file. */
			if (fd >= 0 && poll(&p, 1, 0) == 1 && p.revents == POLLOUT)
				return fd_take(&fd);
		}
	}
	return err_msg(e, -ENODEV, "no virtio serial port: the kernel lacks virtio_console");
}

static int mount_root(struct err *e)
{
	if (wait_for("/dev/vda", e) < 0 || wait_for("/dev/vdb", e) < 0 ||
	    mount_at("/dev/vda", "/image", "squashfs", MS_RDONLY, NULL, e) < 0 ||
	    mount_at("/dev/vdb", "/disk", "ext4", MS_NOATIME, "noinit_itable", e) < 0 ||
	    dir_make(AT_FDCWD, "/disk/root/upper", 0755, e) < 0 ||
	    dir_make(AT_FDCWD, "/disk/root/work", 0755, e) < 0)
		return e->code;
	return mount_at(
		"wks", "/new", "overlay", MS_NOATIME,
		"lowerdir=/image,upperdir=/disk/root/upper,workdir=/disk/root/work,redirect_dir=on,xino=on",
		e);
}

static int enter_root(struct err *e)
{
	if (mount_at("tmpfs", "/new/run", "tmpfs", MS_NOSUID | MS_NODEV, "mode=755", e) < 0 ||
	    dir_make(AT_FDCWD, "/new" GUEST_PRIVATE, 0700, e) < 0 ||
	    mount_at("/disk", "/new" GUEST_DISK, NULL, MS_MOVE, NULL, e) < 0 ||
	    mount_at("/dev", "/new/dev", NULL, MS_MOVE, NULL, e) < 0)
		return e->code;
	if (chdir("/new") < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 ||
	    chdir("/") < 0)
		return err_set(e, -errno, "enter the image");
	if (mount_at("proc", "/proc", "proc", MS_NOSUID, NULL, e) < 0 ||
	    mount_at("sysfs", "/sys", "sysfs", MS_NOSUID, NULL, e) < 0 ||
	    mount_at("cgroup2", "/sys/fs/cgroup", "cgroup2", MS_NOSUID, NULL, e) < 0)
		return e->code;
	return layout_finish(true, e);
}

/* What a desktop system's start-up would have set. */
static void tune(void)
{
	const struct rlimit files = { 1 << 16, 1 << 20 };

	setrlimit(RLIMIT_NOFILE, &files);
	file_put(AT_FDCWD, "/proc/self/oom_score_adj", "-1000");
	file_put(AT_FDCWD, "/proc/sys/fs/inotify/max_user_watches", "524288");
}

int boot_machine(struct err *e)
{
	guest_has_kernel = true;
	if (mount_at("devtmpfs", "/dev", "devtmpfs", MS_NOSUID, NULL, e) < 0 || load_modules(e) < 0 ||
	    mount_root(e) < 0 || enter_root(e) < 0)
		return e->code;
	tune();
	return open_port(e);
}

int boot_in_namespaces(void)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_max > 1 << 16)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 1 << 16, files.rlim_max });
	fcntl(GUEST_STREAM_FD, F_SETFD, FD_CLOEXEC);
	notify_start();
	lift_start();
	return GUEST_STREAM_FD;
}
