/* Docker's programs, picked out of Debian's packages, with a loader and libraries of their own so that they
 * run on any image. They start themselves again through /proc/self/exe, so a wrapper that names the loader
 * would not do: the paths in the files are overwritten with others of the same length. */
#include <elf.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "image/apt.h"
#include "image/deb.h"
#include "image/kernel.h"
#include "recipe/docker.h"

#define LIBRARIES DOCKER_HOME "/libraries/"
#define LOADER LIBRARIES "ld.so"
#define NO_CACHE DOCKER_HOME "/none"
#define NO_PRELOAD DOCKER_HOME "/unused"
#define DEBIAN_LIBRARIES "/lib/x86_64-linux-gnu/"
#define DEBIAN_LOADER "/lib64/ld-linux-x86-64.so.2"
#define DEBIAN_CACHE "/etc/ld.so.cache"
#define DEBIAN_PRELOAD "/etc/ld.so.preload"
_Static_assert(sizeof(LIBRARIES) == sizeof(DEBIAN_LIBRARIES) && sizeof(LOADER) == sizeof(DEBIAN_LOADER) &&
		       sizeof(NO_CACHE) == sizeof(DEBIAN_CACHE) &&
		       sizeof(NO_PRELOAD) == sizeof(DEBIAN_PRELOAD),
	       "paths are overwritten in place");

/* Raise the revision when a change to the code, rather than to the lists, alters the layer. */
enum { LAYER_REVISION = 1, PROGRAM_MAX = 512 << 20, ELF_HEAD = 4096 };

static const char *const packages[] = { "busybox-static", "containerd", "docker-buildx", "docker-cli",
					"docker-compose", "docker.io",  "iptables",      "jq",
					"nftables",       "runc",       "tini",          NULL };
static const char *const folders[] = { "", "/bin", "/libexec", "/libraries", "/libraries/xtables" };
static const struct {
	const char *from, *to;
} programs[] = {
	{ "usr/bin/busybox", "/bin/busybox" },
	{ "usr/bin/containerd", "/bin/containerd" },
	{ "usr/bin/containerd-shim-runc-v2", "/bin/containerd-shim-runc-v2" },
	{ "usr/bin/docker", "/bin/docker" },
	{ "usr/bin/jq", "/bin/jq" },
	{ "usr/bin/tini-static", "/bin/docker-init" },
	{ "usr/sbin/docker-proxy", "/bin/docker-proxy" },
	{ "usr/sbin/dockerd", "/bin/dockerd" },
	{ "usr/sbin/nft", "/bin/nft" },
	{ "usr/sbin/runc", "/libexec/runc" },
	{ "usr/sbin/xtables-nft-multi", "/bin/iptables" },
	{ "usr/libexec/docker/cli-plugins/docker-buildx", "/libexec/docker-buildx" },
	{ "usr/libexec/docker/cli-plugins/docker-compose", "/libexec/docker-compose" },
	{ "usr" DEBIAN_LIBRARIES "ld-linux-x86-64.so.2", "/libraries/ld.so" },
};

struct layer {
	const struct kernel *kernel;
	const char *path;
	struct archive *tar;
	struct strv written;
	struct digest digest;
};

/* Returns whether it was there. */
static bool overwrite(char *data, size_t len, const char *old, const char *new)
{
	const size_t size = strlen(old) + 1;
	bool found = false;

	for (char *at = data; (at = memmem(at, len - (size_t)(at - data), old, size)); at += size) {
		memcpy(at, new, size);
		found = true;
	}
	return found;
}

static int relocate(const char *path, struct buf *file, struct err *e)
{
	if (!text_is(path, LOADER)) {
		overwrite(file->data, min_size(file->len, ELF_HEAD), DEBIAN_LOADER, LOADER);
		return 0;
	}
	overwrite(file->data, file->len, DEBIAN_PRELOAD, NO_PRELOAD);
	if (!overwrite(file->data, file->len, DEBIAN_CACHE, NO_CACHE) ||
	    !overwrite(file->data, file->len, DEBIAN_LIBRARIES, LIBRARIES))
		return err_msg(e, -ENOEXEC, "its loader does not name the usual folders; try a newer wks");
	return 0;
}

/* Where a package's file goes, or NULL. */
static char *place_of(const char *path)
{
	const char *library = text_after(path, "usr" DEBIAN_LIBRARIES);

	for (size_t i = 0; i < COUNT(programs); i++)
		if (text_is(path, programs[i].from))
			return xformat(DOCKER_HOME "%s", programs[i].to);
	if (library && strstr(library, ".so") && (!strchr(library, '/') || text_after(library, "xtables/")))
		return xformat(LIBRARIES "%s", library);
	return NULL;
}

static int take_entry(void *ctx, const struct deb_entry *entry, struct err *e)
{
	AUTO_FREE char *path = place_of(entry->path);
	AUTO_BUF struct buf file = { 0 };
	struct layer *l = ctx;

	if (!path || entry->link || (entry->type != S_IFREG && entry->type != S_IFLNK))
		return 0;
	if (tar_slurp(entry->from, PROGRAM_MAX, &file, e) < 0 ||
	    (text_after(buf_str(&file), ELFMAG) && relocate(path, &file, e) < 0))
		return e->code;
	strv_add(&l->written, path);
	arc.archive_entry_set_pathname(entry->header, path + 1);
	return tar_put(l->tar, entry->header, &file, e);
}

static int add_package(struct layer *l, const struct apt *apt, const struct apt_step *step, struct err *e)
{
	AUTO_FD int deb = apt_package_open(apt, step, e);

	if (deb < 0)
		return deb;
	digest_text(&l->digest, step->name);
	digest_text(&l->digest, step->version);
	if (deb_walk(deb, take_entry, l, e) == 0)
		return 0;
	if (e->code == -EBADMSG)
		apt_package_forget(apt, step);
	return err_wrap(e, "package %s", step->name);
}

static int add_files(struct layer *l, const struct apt *apt, const struct apt_plan *plan, struct err *e)
{
	AUTO_FD int modules = open(l->kernel->container_modules, O_RDONLY | O_CLOEXEC);

	for (size_t i = 0; i < COUNT(folders); i++) {
		AUTO_FREE char *path = xformat(DOCKER_HOME "%s", folders[i]);

		if (tar_add_dir(l->tar, path + 1, 0755, e) < 0)
			return e->code;
	}
	if (tar_add_file(l->tar, &DOCKER_HOME "/modules.cpio"[1], modules, e) < 0)
		return e->code;
	for (size_t i = 0; i < plan->n; i++) {
		progress_step(apt->progress, "Unpacking Docker", i, plan->n);
		if (add_package(l, apt, &plan->v[i], e) < 0)
			return e->code;
	}
	for (size_t i = 0; i < COUNT(programs); i++) {
		AUTO_FREE char *path = place_of(programs[i].from);

		if (!strv_has(&l->written, path))
			return err_msg(e, -ENOENT, "Debian's packages lack /%s; try a newer wks",
				       programs[i].from);
	}
	return tar_finish(l->tar, e);
}

/* The steps that unpack one of `packages` or a library. They share their strings with `all`. */
static struct apt_plan wanted_steps(const struct apt_plan *all)
{
	struct apt_plan out = { xresize(NULL, all->n + 1, sizeof(*all->v)), 0 };
	AUTO_STRV struct strv names = { 0 };

	strv_add_all(&names, packages);
	for (const struct apt_step *step = all->v; step < all->v + all->n; step++)
		if (step->action == APT_UNPACK &&
		    (text_after(step->name, "lib") || strv_has(&names, step->name)))
			out.v[out.n++] = *step;
	return out;
}

static int write_tar(struct layer *l, const struct apt *apt, const struct apt_plan *plan, struct err *e)
{
	AUTO_FD int fd = open(l->path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	int r;

	if (fd < 0)
		return err_set(e, -errno, "create %s", l->path);
	l->tar = tar_writer(fd, e);
	r = l->tar ? add_files(l, apt, plan, e) : e->code;
	tar_writer_drop(&l->tar);
	strv_free(&l->written);
	return r == 0 && fsync(fd) < 0 ? err_set(e, -errno, "write %s", l->path) : r;
}

static int build(struct apt *apt, void *ctx, struct err *e)
{
	AUTO_PLAN struct apt_plan all = { 0 };
	struct apt_plan plan;
	int r;

	if (apt_simulate(apt, NULL, packages, &all, e) < 0)
		return e->code;
	plan = wanted_steps(&all);
	r = apt_download(apt, &plan, "Downloading Docker", e) < 0 ? e->code : write_tar(ctx, apt, &plan, e);
	free(plan.v);
	return r;
}

static void digest_inputs(const struct kernel *kernel, struct digest *d)
{
	digest_start(d);
	digest_number(d, LAYER_REVISION);
	digest_text(d, DEBIAN_SUITE);
	digest_text(d, kernel->id);
	for (size_t i = 0; i < COUNT(packages); i++)
		digest_text(d, packages[i]);
	for (size_t i = 0; i < COUNT(programs); i++)
		digest_text(d, programs[i].to);
}

/* It is stored as an image is, so that `wks gc` knows it: <inputs>.image points at the id of <id>.tar. */
static char *find_cached(const char *dir, const char *link, struct digest_text *id)
{
	AUTO_FREE char *tar = NULL;

	*id = (struct digest_text){ "" };
	if (readlink(link, id->hex, sizeof(id->hex) - 1) != sizeof(id->hex) - 1)
		return NULL;
	tar = xformat("%s/%s.tar", dir, id->hex);
	utimensat(AT_FDCWD, link, NULL, AT_SYMLINK_NOFOLLOW);
	return file_exists(AT_FDCWD, tar) ? TAKE(tar) : NULL;
}

static int make(const struct bakery *b, const struct kernel *kernel, const char *dir, const char *link,
		struct err *e)
{
	AUTO_FREE char *lock_path = xformat("%s.lock", link), *made = NULL, *tar = NULL;
	AUTO_SCRATCH struct scratch work = { 0 };
	struct layer l = { .kernel = kernel };
	struct digest_text id;
	AUTO_FD int lock = -1;

	progress_step(b->debian.progress, "Waiting for another wks to fetch Docker", 0, 0);
	lock = file_lock(AT_FDCWD, lock_path, LOCK_EX, e);
	if (lock < 0)
		return lock;
	tar = find_cached(dir, link, &id);
	if (tar)
		return 0;
	if (scratch_new(&work, e) < 0)
		return e->code;
	progress_note(b->debian.progress, "fetching Docker from Debian's packages; this is done once");
	l.path = made = scratch_path(&work, "layer.tar");
	digest_inputs(kernel, &l.digest);
	if (apt_session(&b->debian, build, &l, e) < 0)
		return e->code;
	id = digest_end(&l.digest);
	tar = xformat("%s/%s.tar", dir, id.hex);
	unlink(link);
	return rename(made, tar) < 0 || symlink(id.hex, link) < 0 ? err_set(e, -errno, "store %s", tar) : 0;
}

char *docker_layer(const struct bakery *b, struct digest_text *id, struct err *e)
{
	AUTO_FREE char *dir = place_dir(PLACE_CACHE, "images", e), *link = NULL;
	__attribute__((cleanup(kernel_free))) struct kernel kernel = { 0 };
	struct digest inputs;
	char *tar;

	if (!dir || kernel_get(&b->debian, b->settings->kernel, &kernel, e) < 0)
		return NULL;
	digest_inputs(&kernel, &inputs);
	link = xformat("%s/%.32s.image", dir, digest_end(&inputs).hex);
	tar = find_cached(dir, link, id);
	if (tar)
		return tar;
	if (b->oci.cached_only)
		err_msg(e, -ENOENT, "it is not in the cache");
	else if (make(b, &kernel, dir, link, e) == 0 && !(tar = find_cached(dir, link, id)))
		err_msg(e, -ENOENT, "it was removed from the cache meanwhile; try again");
	if (!tar)
		err_wrap(e, "cannot get Docker for the sandbox");
	return tar;
}
