#include "image/oci_archive.h"

#include "base/fs.h"
#include "base/text.h"
#include "image/tar.h"

enum { CHUNK = 256 << 10, ENTRIES_MAX = 8192 };

struct loading {
	struct archive *reader;
	const struct progress *progress;
	uint64_t size, room;
	struct json_object *files; /* by name: a descriptor, or the name that it links to */
};

static const char *plain_name(const char *name)
{
	while (text_after(name, "./") || text_after(name, "../"))
		name = strchr(name, '/') + 1;
	return name;
}

static int load_file(struct loading *l, const char *name, struct err *e)
{
	AUTO_FREE char *chunk = xresize(NULL, CHUNK, 1);
	AUTO_NEW_BLOB struct new_blob fresh = { 0 };
	struct blob blob = { 0 };
	ssize_t got;

	if (new_blob_start(&fresh, e) < 0)
		return e->code;
	while ((got = arc.archive_read_data(l->reader, chunk, CHUNK)) > 0) {
		if ((blob.size += (uint64_t)got) > l->room)
			return err_msg(e, -EFBIG, "it unpacks to a size that is out of all proportion");
		if (new_blob_add(&fresh, chunk, (size_t)got, e) < 0)
			return e->code;
		progress_step(l->progress, "Reading the image's archive",
			      (uint64_t)arc.archive_filter_bytes(l->reader, -1), l->size);
	}
	if (got < 0)
		return tar_failure(l->reader, e);
	if (new_blob_end(&fresh, &blob.id, e) < 0)
		return e->code;
	l->room -= blob.size;
	json_set(l->files, name, descriptor_new(OCI_TYPE("layer.v1.tar"), &blob));
	return 0;
}

static int load_files(struct loading *l, struct err *e)
{
	struct archive_entry *entry;
	int r, count = 0;

	while ((r = arc.archive_read_next_header(l->reader, &entry)) == ARCHIVE_OK || r == ARCHIVE_WARN) {
		const char *name = arc.archive_entry_pathname(entry),
			   *link = arc.archive_entry_symlink(entry);

		if (++count > ENTRIES_MAX)
			return err_msg(e, -E2BIG, "it has too many files for an archive from `docker save`");
		if (!link)
			link = arc.archive_entry_hardlink(entry);
		if (!name || strlen(name) > NAME_MAX || (link && strlen(link) > NAME_MAX))
			continue;
		if (link)
			json_set_text(l->files, plain_name(name), plain_name(link));
		else if (arc.archive_entry_filetype(entry) == AE_IFREG &&
			 load_file(l, plain_name(name), e) < 0)
			return e->code;
	}
	return r == ARCHIVE_EOF ? 0 : tar_failure(l->reader, e);
}

/* The descriptor of a file, which `docker save` may have stored as a link to its twin. */
static struct json_object *find_file(const struct loading *l, const char *name, struct err *e)
{
	const char *link = name ? json_get_text(l->files, plain_name(name)) : NULL;
	struct json_object *file = name ? json_get(l->files, link ? link : plain_name(name)) : NULL;

	if (json_object_is_type(file, json_type_object))
		return file;
	err_msg(e, -EBADMSG, "it lacks %.200s, which its manifest.json names", name ? name : "a file");
	return NULL;
}

static struct json_object *read_list(struct json_object *descriptor)
{
	AUTO_BUF struct buf text = { 0 };
	AUTO_FREE char *path = NULL;
	struct digest_text id;
	struct err ignored;

	if (!oci_digest_parse(json_get_text(descriptor, "digest"), &id))
		return NULL;
	path = blob_path(&id);
	return file_read(AT_FDCWD, path, FETCH_BODY_MAX, &text, &ignored) < 0
		       ? NULL
		       : json_tokener_parse(buf_str(&text));
}

static int convert_saved(const struct loading *l, struct json_object *saved, struct digest_text *root,
			 struct err *e)
{
	struct json_object *config = find_file(l, json_get_text(saved, "Config"), e), *layer;
	AUTO_JSON struct json_object *manifest =
		manifest_new(json_object_get(config), json_object_new_array());
	AUTO_STRV struct strv names = { 0 };
	const char *text;

	if (!config)
		return e->code;
	json_get_list(saved, "Layers", &names);
	for (size_t i = 0; i < names.n && i <= LAYERS_MAX; i++) {
		if (!(layer = find_file(l, names.v[i], e)))
			return e->code;
		json_object_array_add(json_get(manifest, "layers"), json_object_get(layer));
	}
	text = json_text(manifest);
	return blob_put(text, strlen(text), root, e);
}

/* Docker's list comes first, since its index may name platforms that were not saved. */
static int find_root(const struct loading *l, struct digest_text *root, struct err *e)
{
	AUTO_JSON struct json_object *saved = read_list(json_get(l->files, "manifest.json"));

	if (json_length(saved) > 1)
		return err_msg(e, -EINVAL, "it holds %zu images; save just one", json_length(saved));
	if (json_length(saved))
		return convert_saved(l, json_object_array_get_idx(saved, 0), root, e);
	if (oci_digest_parse(json_get_text(json_get(l->files, "index.json"), "digest"), root))
		return 0;
	return err_msg(e, -EBADMSG,
		       "it has neither index.json nor manifest.json; make it with `docker save`");
}

int oci_archive_load(const char *path, const struct progress *progress, struct digest_text *root,
		     struct err *e)
{
	AUTO_JSON struct json_object *files = json_object_new_object();
	AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	AUTO_READER struct archive *a = NULL;
	struct loading l = { .progress = progress, .files = files };
	struct stat st;

	if (fd < 0 || fstat(fd, &st) < 0)
		return err_set(e, -errno, "open it");
	if (!S_ISREG(st.st_mode))
		return err_msg(e, -EINVAL, "it is not a file");
	if (!(l.reader = a = tar_reader(e)))
		return e->code;
	l.size = (uint64_t)st.st_size;
	l.room = layer_size_limit(l.size);
	arc.archive_read_support_format_tar(a);
	if (arc.archive_read_open_fd(a, fd, CHUNK) != ARCHIVE_OK)
		return tar_failure(a, e);
	return load_files(&l, e) < 0 ? e->code : find_root(&l, root, e);
}

struct saving {
	struct archive *writer;
	char *scratch;
	struct strv written;
};

/* Returns the blob's descriptor, and adds its name in the archive to `names`. diff_id is NULL for a config.
 */
static struct json_object *save_blob(struct saving *s, struct blob blob, const char *diff_id,
				     struct strv *names, struct err *e)
{
	AUTO_FREE char *path = blob_path(&blob.id), *name = NULL;
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
	const enum packing packing = layer_packing(fd);

	if (fd < 0) {
		err_set(e, -errno, "open %s", path);
		return NULL;
	}
	/* Docker reads zstd only since version 23. */
	if (diff_id && packing != PACKING_NONE && packing != PACKING_GZIP) {
		fd_drop(&fd);
		if ((fd = layer_open(path, diff_id, s->scratch, e)) < 0)
			return NULL;
		memcpy(blob.id.hex, diff_id, sizeof(blob.id.hex));
	}
	blob.size = (uint64_t)lseek(fd, 0, SEEK_END);
	name = xformat("blobs/sha256/%s", blob.id.hex);
	if (!strv_has(&s->written, name) && tar_add_file(s->writer, name, fd, e) < 0)
		return NULL;
	strv_add(&s->written, name);
	strv_add(names, name);
	if (!diff_id)
		return descriptor_new(OCI_TYPE("config.v1+json"), &blob);
	return descriptor_new(
		packing == PACKING_GZIP ? OCI_TYPE("layer.v1.tar+gzip") : OCI_TYPE("layer.v1.tar"), &blob);
}

static int save_index(struct saving *s, const char *manifest, const char *name, struct err *e)
{
	const struct blob blob = { digest_of(manifest, strlen(manifest)), strlen(manifest) };
	struct json_object *member = descriptor_new(OCI_TYPE("manifest.v1+json"), &blob);
	AUTO_FREE char *path = xformat("blobs/sha256/%s", blob.id.hex);
	AUTO_JSON struct json_object *index = json_object_new_object();

	json_set(member, "annotations", json_object_new_object());
	json_set_text(json_get(member, "annotations"), "org.opencontainers.image.ref.name", name);
	json_set_int(index, "schemaVersion", 2);
	json_set(index, "manifests", json_list_of(member));
	if (tar_add_text(s->writer, path, 0644, manifest, e) < 0 ||
	    tar_add_text(s->writer, "index.json", 0644, json_text(index), e) < 0)
		return e->code;
	return tar_add_text(s->writer, "oci-layout", 0644, "{\"imageLayoutVersion\":\"1.0.0\"}", e);
}

/* `files` are the config and then the layers. */
static int save_docker_list(struct saving *s, const struct strv *files, const char *name, struct err *e)
{
	struct json_object *saved = json_object_new_object();
	AUTO_JSON struct json_object *list = json_list_of(saved);
	AUTO_FREE char *tag = xformat("%s%s", name, strchr(path_base(name), ':') ? "" : ":latest");

	json_set_text(saved, "Config", files->v[0]);
	json_set_list(saved, "Layers", &(struct strv){ .v = files->v + 1, .n = files->n - 1 });
	/* Docker cannot be told the digest of what it loads. */
	if (!strchr(name, '@'))
		json_set(saved, "RepoTags", json_list_of(json_object_new_string(tag)));
	return tar_add_text(s->writer, "manifest.json", 0644, json_text(list), e);
}

static int save(struct saving *s, const struct oci_image *image, const char *name, struct err *e)
{
	AUTO_STRV struct strv diff_ids = { 0 }, files = { 0 };
	AUTO_JSON struct json_object *manifest = NULL;
	struct json_object *part;
	struct oci_manifest m;

	if (oci_image_parts(image, &m, &diff_ids, e) < 0 || tar_add_dir(s->writer, "blobs", 0755, e) < 0 ||
	    tar_add_dir(s->writer, "blobs/sha256", 0755, e) < 0 ||
	    !(part = save_blob(s, m.config, NULL, &files, e)))
		return e->code;
	manifest = manifest_new(part, json_object_new_array());
	for (size_t i = 0; i < m.count; i++) {
		if (!(part = save_blob(s, m.layers[i], diff_ids.v[i], &files, e)))
			return e->code;
		json_object_array_add(json_get(manifest, "layers"), part);
	}
	if (save_index(s, json_text(manifest), name, e) < 0 || save_docker_list(s, &files, name, e) < 0)
		return e->code;
	return tar_finish(s->writer, e);
}

int oci_save(const struct oci_image *image, const char *name, const char *dest, struct err *e)
{
	AUTO_FD int fd = open(dest, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	struct saving s = { 0 };
	int r;

	if (fd < 0)
		return err_set(e, -errno, "create %s", dest);
	s.scratch = path_parent(dest);
	r = (s.writer = tar_writer(fd, e)) ? save(&s, image, name, e) : e->code;
	tar_writer_drop(&s.writer);
	free(s.scratch);
	strv_free(&s.written);
	if (r < 0)
		unlink(dest);
	return r;
}
