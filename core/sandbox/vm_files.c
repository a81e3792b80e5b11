#include <inttypes.h>
#include <string.h>

#include "base/fs.h"
#include "base/proc.h"
#include "sandbox/init_blob.h"
#include "sandbox/vm.h"

static int create(const char *path, uint64_t size, struct err *e)
{
	AUTO_FD int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0 || ftruncate(fd, (off_t)size) < 0)
		return err_set(e, -errno, "create %s", path);
	return fd_take(&fd);
}

/* The tar came out of a sandbox, so its reader is jailed too. */
int vm_import(const char *tar, const char *dest, struct err *e)
{
	struct jail jail = {
		.argv = ARGV("mksquashfs", "-", "/proc/self/fd/3", "-tar", "-noappend", "-comp", "lz4",
			     "-mem", "128M", "-root-mode", "755", "-root-uid", "0", "-root-gid", "0",
			     "-no-progress", "-quiet", "-exit-on-error"),
	};
	AUTO_FD int in = open(tar, O_RDONLY | O_CLOEXEC), out = -1, said = -1;
	AUTO_BUF struct buf words = { 0 };
	int ends[2];
	pid_t pid;

	if (in < 0)
		return err_set(e, -errno, "open %s", tar);
	out = create(dest, 0, e);
	if (out < 0)
		return out;
	if (pipe2(ends, O_CLOEXEC) < 0)
		return err_set(e, -errno, "start mksquashfs");
	said = ends[0];
	jail_pass(&jail, in, NULL);
	jail_pass(&jail, ends[1], NULL);
	jail_pass(&jail, ends[1], NULL);
	jail_pass(&jail, out, dest);
	pid = jail_start(&jail, e);
	close(ends[1]);
	if (pid < 0)
		return pid;
	while (fd_slurp(said, 1024, &words) == -EFBIG)
		buf_skip(&words, words.len - 1024);
	buf_trim(&words);
	return proc_wait(pid) ? err_msg(e, -EIO, "mksquashfs failed: %s", buf_str(&words)) : 0;
}

int vm_make_ram(const struct sandbox_spec *spec, const char *dir, struct err *e)
{
	AUTO_FREE char *ram = xformat("%s/ram", dir);
	AUTO_FD int fd = create(ram, spec->memory >> 20 << 20, e);

	return fd < 0 ? fd : 0;
}

int vm_make_files(const struct sandbox_spec *spec, const char *dir, struct err *e)
{
	AUTO_FREE char *disk = xformat("%s/disk", dir);
	AUTO_FREE char *size = xformat("%" PRIu64, spec->disk >> 20 << 20);
	/* A sparse file reads as zeros, so nothing needs clearing. */
	const struct proc format = {
		.argv = ARGV("mke2fs", "-q", "-F", "-t", "ext4", "-b", "4096", "-i", "8192", "-m", "0", "-J",
			     "size=32", "-O", "^resize_inode,^metadata_csum,uninit_bg,sparse_super2", "-E",
			     "lazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0", "disk"),
		.cwd = dir,
	};
	const struct proc overlay = {
		.argv = ARGV("qemu-img", "create", "-q", "-f", "qcow2", "overlay", size),
		.cwd = dir,
	};
	AUTO_FD int disk_fd =
		vm_make_ram(spec, dir, e) < 0 ? e->code : create(disk, spec->disk >> 20 << 20, e);

	if (disk_fd < 0 || proc_check(&format, NULL, NULL, 0, e) < 0)
		return e->code;
	return proc_check(&overlay, NULL, NULL, 0, e);
}

int vm_make_stub(const char *kernel, const char *dir, struct err *e)
{
	enum { MAGIC_AT = 0x202, STUB_SIZE = 257 * 512 }; /* the longest set-up code, and one sector more */
	AUTO_FREE char *path = xformat("%s/stub", dir), *start = xalloc(STUB_SIZE);
	AUTO_FD int fd = open(kernel, O_RDONLY | O_CLOEXEC);

	if (fd_read_exact(fd, start, STUB_SIZE) < 0 || memcmp(start + MAGIC_AT, "HdrS", 4) != 0)
		return 0;
	return file_replace(AT_FDCWD, path, start, STUB_SIZE, 0600, e);
}

/* One more member, /init, in front of the modules' cpio archive. */
int vm_make_initrd(const char *modules, const char *dest, struct err *e)
{
	const size_t size = init_blob_size();
	AUTO_BUF struct buf initrd = { 0 };

	buf_printf(&initrd, "070701%08X%08X%016X%08X%08X%08zX%032X%08zX%08X", 0U, S_IFREG | 0755U, 0U, 1U, 0U,
		   size, 0U, sizeof("init"), 0U);
	buf_add(&initrd, "init\0", sizeof("init\0"));
	buf_add(&initrd, init_blob, size);
	buf_add(&initrd, "\0\0\0", (4 - size % 4) % 4);
	if (file_read(AT_FDCWD, modules, 256 << 20, &initrd, e) < 0)
		return e->code;
	return file_replace(AT_FDCWD, dest, initrd.data, initrd.len, 0600, e);
}
