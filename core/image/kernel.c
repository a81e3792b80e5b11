/* In the cache, ID/ holds a kernel's files, and ORIGIN.id names the ID that was made from an origin:
 * Debian's package, or a file as stat() describes it. */
#include "image/kernel.h"

#include <ctype.h>
#include <elf.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/paths.h"
#include "base/proc.h"
#include "base/text.h"
#include "config/digest.h"
#include "image/apt.h"
#include "image/cpio.h"
#include "image/deb.h"
#include "image/kernel_modules.h"

#define KERNEL_FOLDER "images/kernel"
#define KERNEL_PACKAGE "linux-image-cloud-amd64"
enum { KERNEL_BYTES_MAX = 1 << 30 };

/* Older kernels reach this through the crypto API, so no depends= names it. Newer ones have no such module.
 */
static const char checksum_driver[] = "crc32c_generic";
static const char *const drivers[] = { "virtio_mmio", "virtio_blk", "virtio_console", "overlay",  "squashfs",
				       "ext4",        "nf_tables",  "nft_chain_nat",  "nft_redir" };
/* Nothing in the guest loads a module on demand, so this names all that Docker's rules may come to use. */
static const char *const container_drivers[] = {
	"bridge",     "br_netfilter", "veth",          "tun",          "nf_conntrack_netlink",
	"xfrm_user",  "nft_compat",   "nft_nat",       "nft_fib_ipv4", "xt_addrtype",
	"xt_comment", "xt_conntrack", "xt_MASQUERADE", "xt_nat",       "xt_tcpudp",
};

struct parts {
	struct buf image, cpio, container_cpio;
	struct module_set modules;
	size_t held;
};

static void parts_free(struct parts *p)
{
	buf_free(&p->image);
	buf_free(&p->cpio);
	buf_free(&p->container_cpio);
	modules_free(&p->modules);
}

static int take_entry(void *ctx, const struct deb_entry *entry, struct err *e)
{
	AUTO_BUF struct buf builtin = { 0 };
	const char *base = path_base(entry->path);
	struct parts *p = ctx;
	struct buf *into;

	if (entry->type != S_IFREG || entry->link)
		return 0;
	if (text_after(base, "vmlinuz"))
		into = p->image.len ? NULL : &p->image;
	else if (text_is(base, "modules.builtin"))
		into = &builtin;
	else
		into = modules_add(&p->modules, entry->path);
	if (!into)
		return 0;
	if (tar_slurp(entry->from, KERNEL_BYTES_MAX - p->held, into, e) < 0)
		return e->code;
	p->held += into->len;
	modules_add_builtin(&p->modules, &builtin);
	return 0;
}

static int read_package(int fd, struct parts *p, struct err *e)
{
	unsigned count = 0;

	if (deb_walk(fd, take_entry, p, e) < 0)
		return e->code;
	if (!p->image.len)
		return err_msg(e, -ENOENT, "the package holds no vmlinuz; use a linux-image-VERSION package");
	if (modules_has(&p->modules, checksum_driver) &&
	    modules_pack(&p->modules, checksum_driver, &p->cpio, &count, e) < 0)
		return e->code;
	for (size_t i = 0; i < COUNT(drivers); i++)
		if (modules_pack(&p->modules, drivers[i], &p->cpio, &count, e) < 0)
			return e->code;
	/* A kernel that lacks some of these still serves the runs without Docker. */
	for (size_t i = 0; i < COUNT(container_drivers); i++)
		modules_pack(&p->modules, container_drivers[i], &p->container_cpio, &count, e);
	return 0;
}

static bool is_kernel(const char *data, size_t len)
{
	enum { BZIMAGE_MAGIC_AT = 0x202 };

	return len >= BZIMAGE_MAGIC_AT + 4 &&
	       (memcmp(data + BZIMAGE_MAGIC_AT, "HdrS", 4) == 0 || memcmp(data, ELFMAG, SELFMAG) == 0);
}

static int read_override(const char *path, struct parts *p, struct err *e)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	char head[1024];
	ssize_t got;

	if (fd < 0 || (got = pread(fd, head, sizeof(head), 0)) < 0)
		return err_set(e, -errno, "read");
	if (deb_is_package(fd))
		return read_package(fd, p, e);
	if (!is_kernel(head, (size_t)got))
		return err_msg(e, -ENOEXEC, "it is not a bzImage, a vmlinux or a kernel's .deb");
	return file_read(AT_FDCWD, path, KERNEL_BYTES_MAX, &p->image, e);
}

static const struct apt_step *versioned_kernel(const struct apt_plan *plan)
{
	for (size_t i = 0; i < plan->n; i++) {
		const char *version = text_after(plan->v[i].name, "linux-image-");

		if (plan->v[i].action == APT_UNPACK && version && isdigit((unsigned char)*version))
			return &plan->v[i];
	}
	return NULL;
}

static int read_debian(struct apt *apt, void *ctx, struct err *e)
{
	AUTO_PLAN struct apt_plan plan = { 0 };
	struct apt_step step;
	AUTO_FD int fd = -1;

	if (apt_simulate(apt, NULL, ARGV(KERNEL_PACKAGE), &plan, e) < 0)
		return e->code;
	if (!versioned_kernel(&plan))
		return err_msg(e, -ENOENT,
			       KERNEL_PACKAGE " depends on no kernel; name one in the setting `kernel`");
	step = *versioned_kernel(&plan);
	if (apt_download(apt, &(struct apt_plan){ &step, 1 }, "Downloading the kernel", e) < 0)
		return e->code;
	fd = apt_package_open(apt, &step, e);
	if (fd < 0)
		return fd;
	apt_package_forget(apt, &step);
	progress_step(apt->progress, "Unpacking the kernel", 0, 0);
	return read_package(fd, ctx, e);
}

static char *origin_path(const char *override, struct err *e)
{
	AUTO_FREE char *name = NULL;
	struct digest d;
	struct stat st;

	digest_start(&d);
	digest_text(&d, checksum_driver);
	for (size_t i = 0; i < COUNT(drivers); i++)
		digest_text(&d, drivers[i]);
	for (size_t i = 0; i < COUNT(container_drivers); i++)
		digest_text(&d, container_drivers[i]);
	if (!override) {
		digest_text(&d, DEBIAN_SUITE " " KERNEL_PACKAGE);
	} else if (stat(override, &st) < 0) {
		err_set(e, -errno, "read");
		return NULL;
	} else if (!S_ISREG(st.st_mode)) {
		err_msg(e, -EINVAL, "it is not a regular file");
		return NULL;
	} else {
		digest_number(&d, st.st_dev);
		digest_number(&d, st.st_ino);
		digest_number(&d, (uint64_t)st.st_size);
		digest_number(&d, (uint64_t)timespec_ns(st.st_mtim));
		digest_number(&d, (uint64_t)timespec_ns(st.st_ctim));
	}
	name = xformat(KERNEL_FOLDER "/%.32s.id", digest_end(&d).hex);
	return place_path(PLACE_CACHE, name);
}

static void locate(const char *id, struct kernel *out)
{
	AUTO_FREE char *folder = place_path(PLACE_CACHE, KERNEL_FOLDER);

	memcpy(out->id, id, sizeof(out->id));
	out->image = xformat("%s/%s/vmlinuz", folder, id);
	out->modules = xformat("%s/%s/modules.cpio", folder, id);
	out->container_modules = xformat("%s/%s/containers.cpio", folder, id);
}

static bool find_cached(const char *origin, struct kernel *out)
{
	AUTO_BUF struct buf id = { 0 };
	struct err ignored;

	if (file_read(AT_FDCWD, origin, sizeof(out->id), &id, &ignored) < 0 ||
	    id.len != sizeof(out->id) - 1 || strspn(id.data, "0123456789abcdef") != id.len)
		return false;
	locate(id.data, out);
	if (file_exists(AT_FDCWD, out->image) && file_exists(AT_FDCWD, out->modules) &&
	    file_exists(AT_FDCWD, out->container_modules))
		return true;
	kernel_free(out);
	return false;
}

static int store(const struct parts *p, const char *origin, struct kernel *out, struct err *e)
{
	AUTO_FREE char *folder = NULL;
	struct digest d;

	if (!is_kernel(p->image.data, p->image.len))
		return err_msg(e, -ENOEXEC, "the package's vmlinuz is not a kernel for x86-64");
	digest_start(&d);
	digest_number(&d, p->image.len);
	digest_add(&d, p->image.data, p->image.len);
	digest_add(&d, p->cpio.data, p->cpio.len);
	digest_add(&d, p->container_cpio.data, p->container_cpio.len);
	locate(digest_end(&d).hex, out);
	folder = path_parent(out->image);
	dir_drop_drafts(AT_FDCWD, folder);
	if (dir_make(AT_FDCWD, folder, 0700, e) < 0 ||
	    file_replace(AT_FDCWD, out->image, p->image.data, p->image.len, 0600, e) < 0 ||
	    file_replace(AT_FDCWD, out->modules, p->cpio.data, p->cpio.len, 0600, e) < 0 ||
	    file_replace(AT_FDCWD, out->container_modules, p->container_cpio.data, p->container_cpio.len,
			 0600, e) < 0)
		return e->code;
	return file_replace(AT_FDCWD, origin, out->id, strlen(out->id), 0600, e);
}

static int get(const struct debian_source *source, const char *override, struct kernel *out, struct err *e)
{
	__attribute__((cleanup(parts_free))) struct parts p = { 0 };
	AUTO_FREE char *origin = origin_path(override, e);
	AUTO_FREE char *folder = NULL;
	AUTO_FD int lock = -1;

	if (!origin)
		return e->code;
	if (find_cached(origin, out))
		return 0;
	folder = place_dir(PLACE_CACHE, KERNEL_FOLDER, e);
	if (!folder)
		return e->code;
	lock = apt_lock(folder, source->progress, e);
	if (lock < 0)
		return lock;
	if (find_cached(origin, out))
		return 0;
	cpio_add(&p.cpio, "modules", S_IFDIR | 0755, NULL, 0);
	cpio_add(&p.container_cpio, "modules", S_IFDIR | 0755, NULL, 0);
	if ((override ? read_override(override, &p, e) : apt_session(source, read_debian, &p, e)) < 0)
		return e->code;
	cpio_end(&p.cpio);
	cpio_end(&p.container_cpio);
	return store(&p, origin, out, e);
}

int kernel_get(const struct debian_source *source, const char *override, struct kernel *out, struct err *e)
{
	AUTO_FREE char *apt = NULL;

	*out = (struct kernel){ 0 };
	if (get(source, override, out, e) == 0)
		return 0;
	kernel_free(out);
	if (override)
		return err_wrap(e, "cannot use %s (the setting `kernel`)", override);
	apt = proc_which("apt-get");
	if (!apt)
		return err_msg(e, e->code,
			       "a VM needs a kernel, and this host has no apt to fetch Debian's; name one in "
			       "the setting `kernel`");
	return err_wrap(e, "cannot get Debian's kernel");
}

void kernel_free(struct kernel *k)
{
	free(k->image);
	free(k->modules);
	free(k->container_modules);
	*k = (struct kernel){ 0 };
}
