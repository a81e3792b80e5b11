#include "image/image.h"

#include <stdio.h>
#include <sys/file.h>

#include "base/fs.h"
#include "base/paths.h"
#include "image/builder.h"

struct request {
	const struct sandbox_spec *builder;
	const struct debian_source *source;
	const char *dir;
};

/* <recipe>.image is a symlink whose target is the image's id. */
static char *recipe_path(const char *dir, const struct strv *packages)
{
	AUTO_STRV struct strv sorted = { 0 };
	struct digest d;

	strv_add_all(&sorted, strv_items(packages));
	strv_sort(&sorted);
	digest_start(&d);
	digest_text(&d, debian_recipe_version());
	for (size_t i = 0; i < sorted.n; i++)
		digest_text(&d, sorted.v[i]);
	return xformat("%s/%.32s.image", dir, digest_end(&d).hex);
}

static char *form_path(const struct request *r, const struct digest_text *id)
{
	AUTO_FREE char *suffix = r->builder->tier->backend->image_suffix();

	return xformat("%s/%s.%s", r->dir, id->hex, suffix);
}

static char *tar_path(const struct request *r, const struct digest_text *id)
{
	return xformat("%s/%s.tar", r->dir, id->hex);
}

static bool read_id(const char *recipe, struct digest_text *id)
{
	*id = (struct digest_text){ "" };
	return readlink(recipe, id->hex, sizeof(id->hex) - 1) == sizeof(id->hex) - 1;
}

static bool find_ready(const struct request *r, const char *recipe, struct image *out)
{
	AUTO_FREE char *form = read_id(recipe, &out->id) ? form_path(r, &out->id) : NULL;

	if (form && file_exists(AT_FDCWD, form))
		out->path = TAKE(form);
	if (out->path)
		utimensat(AT_FDCWD, recipe, NULL, AT_SYMLINK_NOFOLLOW); /* `wks gc` goes by the last use */
	return out->path != NULL;
}

/* What is made in a scratch folder goes to the disk before it gets its lasting name. */
static int publish(const char *from, const char *to, struct err *e)
{
	AUTO_FD int fd = open(from, O_RDONLY | O_CLOEXEC);
	struct stat st;

	if (fd < 0 || fstat(fd, &st) < 0 || (S_ISDIR(st.st_mode) ? syncfs(fd) : fsync(fd)) < 0 ||
	    rename(from, to) < 0)
		return err_set(e, -errno, "store %s", to);
	return 0;
}

static int import(const struct request *r, const char *tar, const char *dest, struct err *e)
{
	progress_step(r->source->progress, "Preparing the image", 0, 0);
	return r->builder->tier->backend->import(tar, dest, e);
}

static int obtain(const struct request *r, const struct strv *packages, struct image *out, struct err *e);

static struct sandbox *start_builder(const struct request *r, const char *image, struct err *e)
{
	struct sandbox_spec spec = *r->builder;

	spec.image = image;
	spec.workspace = NULL;
	progress_step(r->source->progress, "Starting the builder", 0, 0);
	return sandbox_start(&spec, NULL, e);
}

static int build(const struct request *r, const struct strv *packages, const struct scratch *work,
		 struct digest_text *id, struct err *e)
{
	AUTO_FREE char *kit = scratch_path(work, "kit.tar"), *input = scratch_path(work, "input");
	AUTO_FREE char *root = scratch_path(work, "root.tar"), *start = NULL, *tar = NULL;
	AUTO_SANDBOX struct sandbox *sb = NULL;
	struct image base = { 0 };

	if (packages->n) {
		if (obtain(r, &(struct strv){ 0 }, &base, e) < 0)
			return e->code;
		start = base.path;
		progress_note(r->source->progress, "adding packages to the image; this is done once");
	} else {
		progress_note(r->source->progress,
			      "building the default image from Debian's packages; this is done once");
		start = scratch_path(work, "seed");
		if (debian_seed(r->source, input, kit, e) < 0 || import(r, input, start, e) < 0)
			return e->code;
	}
	sb = start_builder(r, start, e);
	if (!sb)
		return e->code;
	if (packages->n && (builder_fetch(sb, "/var/lib/dpkg/status", input, e) < 0 ||
			    debian_kit(r->source, input, packages, kit, e) < 0))
		return e->code;
	if (builder_install(sb, kit, r->source->progress, e) < 0 ||
	    builder_export(sb, root, id, r->source->progress, e) < 0)
		return e->code;
	tar = tar_path(r, id);
	return publish(root, tar, e);
}

static int obtain(const struct request *r, const struct strv *packages, struct image *out, struct err *e)
{
	AUTO_FREE char *recipe = recipe_path(r->dir, packages), *lock_path = xformat("%s.lock", recipe);
	AUTO_FREE char *tar = NULL, *made = NULL, *form = NULL;
	AUTO_SCRATCH struct scratch work = { 0 };
	AUTO_FD int lock = -1;

	if (find_ready(r, recipe, out))
		return 0;
	progress_step(r->source->progress, "Waiting for another wks to build the image", 0, 0);
	lock = file_lock(AT_FDCWD, lock_path, LOCK_EX, e);
	if (lock < 0)
		return lock;
	if (find_ready(r, recipe, out))
		return 0;
	if (scratch_new(&work, e) < 0)
		return e->code;
	tar = tar_path(r, &out->id);
	if (!file_exists(AT_FDCWD, tar)) {
		if (build(r, packages, &work, &out->id, e) < 0)
			return e->code;
		unlink(recipe);
		if (symlink(out->id.hex, recipe) < 0)
			return err_set(e, -errno, "store %s", recipe);
		free(tar);
		tar = tar_path(r, &out->id);
	}
	made = scratch_path(&work, "form");
	form = form_path(r, &out->id);
	if (import(r, tar, made, e) < 0 || publish(made, form, e) < 0)
		return e->code;
	out->path = TAKE(form);
	return 0;
}

bool image_is_built(const struct strv *packages)
{
	AUTO_FREE char *dir = place_path(PLACE_CACHE, "images"), *recipe = recipe_path(dir, packages),
		       *tar = NULL;
	struct digest_text id;

	tar = read_id(recipe, &id) ? tar_path(&(struct request){ .dir = dir }, &id) : NULL;
	return tar && file_exists(AT_FDCWD, tar);
}

int image_get(const struct sandbox_spec *builder, const struct debian_source *source,
	      const struct strv *packages, struct image *out, struct err *e)
{
	AUTO_FREE char *dir = place_dir(PLACE_CACHE, "images", e);
	const struct request r = { builder, source, dir };

	*out = (struct image){ 0 };
	if (!dir || obtain(&r, packages, out, e) < 0)
		return err_wrap(e, "cannot build the image");
	return 0;
}
