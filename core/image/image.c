#include "image/image.h"

#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/fs.h"
#include "base/paths.h"
#include "image/builder.h"

enum { NOTES_MAX = 16 << 20 };

/* <key>.image is a symlink whose target is the image's id. */
static char *key_path(const struct digest_text *key)
{
	AUTO_FREE char *name = xformat("images/%.32s.image", key->hex);

	return place_path(PLACE_CACHE, name);
}

static char *part_path(const struct digest_text *id, const char *suffix)
{
	AUTO_FREE char *name = xformat("images/%s.%s", id->hex, suffix);

	return place_path(PLACE_CACHE, name);
}

static char *form_path(const struct digest_text *id, const struct tier *tier)
{
	AUTO_FREE char *suffix = tier ? tier->backend->image_suffix() : xstrdup("tar");

	return part_path(id, suffix);
}

static bool find_ready(const char *link, const struct tier *tier, struct image *out)
{
	AUTO_FREE char *form = NULL;

	*out = (struct image){ 0 };
	if (readlink(link, out->id.hex, sizeof(out->id.hex) - 1) != sizeof(out->id.hex) - 1)
		return false;
	form = form_path(&out->id, tier);
	if (!file_exists(AT_FDCWD, form))
		return false;
	out->path = TAKE(form);
	utimensat(AT_FDCWD, link, NULL, AT_SYMLINK_NOFOLLOW); /* `wks gc` goes by the last use */
	return true;
}

/* What is made in a scratch folder goes to the disk before it gets its lasting name. */
static int publish(const char *from, const char *to, struct err *e)
{
	AUTO_FD int fd = open(from, O_RDONLY | O_CLOEXEC);
	struct stat st;

	if (fd < 0 || fstat(fd, &st) < 0 || (S_ISDIR(st.st_mode) ? syncfs(fd) : fsync(fd)) < 0)
		return err_set(e, -errno, "store %s", to);
	/* A folder that is there already came from the same tar, under another key. */
	if (rename(from, to) < 0 && errno != ENOTEMPTY)
		return err_set(e, -errno, "store %s", to);
	return 0;
}

static int import(const struct tier *tier, const char *tar, const char *dest, const struct progress *progress,
		  struct err *e)
{
	progress_step(progress, "Preparing the image", 0, 0);
	return tier->backend->import(tar, dest, e);
}

/* They become part of the id, so that an id has one set of notes. */
static int store_notes(struct image_work *work, const char *text, struct err *e)
{
	AUTO_FREE char *draft = scratch_path(work->dir, "notes"), *path = NULL;
	struct digest d;

	if (strlen(text) > NOTES_MAX)
		return err_msg(e, -EFBIG, "the image's configuration is over the limit of 16 MB");
	digest_start(&d);
	digest_text(&d, work->id.hex);
	digest_text(&d, text);
	work->id = digest_end(&d);
	path = part_path(&work->id, "json");
	return file_replace(AT_FDCWD, draft, text, strlen(text), 0600, e) < 0 ? e->code
									      : publish(draft, path, e);
}

static int make_tar(const struct image_step *step, const char *link, struct image *out, struct err *e)
{
	AUTO_SCRATCH struct scratch dir = { 0 };
	AUTO_FREE char *root = scratch_new(&dir, e) < 0 ? NULL : scratch_path(&dir, "root.tar");
	struct image_work work = { .dir = &dir, .tar = root };
	const int r = root ? step->make(step->ctx, &work, e) : e->code;
	AUTO_JSON struct json_object *notes = work.notes;

	if (!root || r < 0 || (notes && store_notes(&work, json_text(notes), e) < 0))
		return e->code;
	*out = (struct image){ work.id, form_path(&work.id, NULL) };
	if (publish(root, out->path, e) < 0)
		return e->code;
	unlink(link);
	return symlink(out->id.hex, link) < 0 ? err_set(e, -errno, "store %s", link) : 0;
}

/* `image` names the tar before, and the tier's form afterwards. */
static int make_form(const struct image_step *step, const struct tier *tier, struct image *image,
		     struct err *e)
{
	AUTO_FREE char *tar = image->path, *made = NULL;
	AUTO_SCRATCH struct scratch dir = { 0 };

	image->path = form_path(&image->id, tier);
	if (file_exists(AT_FDCWD, image->path))
		return 0;
	if (scratch_new(&dir, e) < 0)
		return e->code;
	made = scratch_path(&dir, "form");
	return import(tier, tar, made, step->progress, e) < 0 ? e->code : publish(made, image->path, e);
}

int image_obtain(const struct image_step *step, const struct tier *tier, struct image *out, struct err *e)
{
	AUTO_FREE char *link = key_path(&step->key), *lock_path = xformat("%s.lock", link), *dir = NULL;
	AUTO_FD int lock = -1;

	if (find_ready(link, tier, out))
		return 0;
	if (step->cached_only && !find_ready(link, NULL, out))
		return err_msg(e, -ENOENT, "the image is not built yet");
	free(TAKE(out->path));
	dir = place_dir(PLACE_CACHE, "images", e);
	progress_step(step->progress, "Waiting for another wks to build the image", 0, 0);
	lock = dir ? file_lock(AT_FDCWD, lock_path, LOCK_EX, e) : e->code;
	if (lock < 0)
		return lock;
	if (find_ready(link, tier, out))
		return 0;
	if ((find_ready(link, NULL, out) || make_tar(step, link, out, e) == 0) &&
	    make_form(step, tier, out, e) == 0)
		return 0;
	free(TAKE(out->path));
	return e->code;
}

struct json_object *image_notes(const struct image *image)
{
	AUTO_FREE char *path = part_path(&image->id, "json");
	AUTO_BUF struct buf text = { 0 };
	struct err ignored;

	if (file_read(AT_FDCWD, path, NOTES_MAX, &text, &ignored) < 0)
		return NULL;
	return json_read_own(buf_str(&text), text.len);
}

struct digest_text image_default_key(const struct strv *packages)
{
	AUTO_STRV struct strv sorted = { 0 };
	struct digest d;

	strv_add_all(&sorted, strv_items(packages));
	strv_sort(&sorted);
	digest_start(&d);
	digest_text(&d, debian_recipe_version());
	for (size_t i = 0; i < sorted.n; i++)
		digest_text(&d, sorted.v[i]);
	return digest_end(&d);
}

struct request {
	const struct sandbox_spec *builder;
	const struct debian_source *source;
	const struct strv *packages;
};

static int make_default(void *ctx, struct image_work *work, struct err *e)
{
	const struct request *r = ctx;

	return image_default_make(r->builder, r->source, r->packages, work, e);
}

static int get_default(struct request *r, struct image *out, struct err *e)
{
	const struct image_step step = { .key = image_default_key(r->packages),
					 .make = make_default,
					 .ctx = r,
					 .progress = r->source->progress };

	return image_obtain(&step, r->builder->tier, out, e);
}

int image_default_make(const struct sandbox_spec *builder, const struct debian_source *source,
		       const struct strv *packages, struct image_work *work, struct err *e)
{
	AUTO_FREE char *kit = scratch_path(work->dir, "kit.tar"), *input = scratch_path(work->dir, "input");
	AUTO_FREE char *start = NULL;
	AUTO_SANDBOX struct sandbox *sb = NULL;
	struct sandbox_spec spec = *builder;
	struct image base = { 0 };

	if (packages->n) {
		if (get_default(&(struct request){ builder, source, &(struct strv){ 0 } }, &base, e) < 0)
			return e->code;
		start = base.path;
		progress_note(source->progress, "adding packages to the image; this is done once");
	} else {
		progress_note(source->progress,
			      "building the default image from Debian's packages; this is done once");
		start = scratch_path(work->dir, "seed");
		if (debian_seed(source, input, kit, e) < 0 ||
		    import(spec.tier, input, start, source->progress, e) < 0)
			return e->code;
	}
	spec.image = start;
	spec.workspace = NULL;
	progress_step(source->progress, "Starting the builder", 0, 0);
	sb = sandbox_start(&spec, NULL, e);
	if (!sb)
		return e->code;
	if (packages->n && (builder_fetch(sb, "/var/lib/dpkg/status", input, e) < 0 ||
			    debian_kit(source, input, packages, kit, e) < 0))
		return e->code;
	if (builder_install(sb, kit, source->progress, e) < 0)
		return e->code;
	return builder_export(sb, work->tar, &work->id, source->progress, e);
}
