#include "image/oci.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "image/bulk_hash.h"
#include "image/oci_archive.h"

#define MANIFEST_TYPES \
	"application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, " \
	"application/vnd.docker.distribution.manifest.list.v2+json, " \
	"application/vnd.docker.distribution.manifest.v2+json"

enum { MANIFESTS_MAX = 32, ARTIFACT_MAX = 1 << 30 };

struct pull {
	const struct oci_client *client;
	const char *reference;
	bool is_image;
	struct registry *registry; /* NULL while only the cache is asked */
	unsigned manifests_read;
	struct digest_text id; /* of the manifest */
	struct json_object *json, *config;
	struct oci_manifest manifest;
};

static void pull_forget(struct pull *p)
{
	json_object_put(TAKE(p->json));
	json_object_put(TAKE(p->config));
	p->manifests_read = 0;
}
#define AUTO_PULL __attribute__((cleanup(pull_forget)))

static int not_cached(struct err *e)
{
	return err_msg(e, -ENOENT, "it has not been downloaded");
}

static int download_manifest(struct pull *p, const char *version, struct digest_text *id, struct err *e)
{
	AUTO_FREE char *path = xformat("manifests/%s", version);
	AUTO_FETCH struct fetch x = { .accept = MANIFEST_TYPES };
	struct digest_text wanted;

	if (registry_get(p->registry, path, &x, e) < 0)
		return e->code;
	if (oci_digest_parse(version, &wanted) &&
	    !text_is(digest_of(x.body.data, x.body.len).hex, wanted.hex))
		return err_msg(e, -EBADMSG, "what the registry sent for %s does not match that digest",
			       version);
	return blob_put(buf_str(&x.body), x.body.len, id, e);
}

struct wanted {
	struct registry *registry;
	const struct blob *blobs[LAYERS_MAX];
};

static int download_job(struct crew *crew, size_t i, struct err *e)
{
	const struct wanted *w = crew->ctx;

	return blob_download(w->registry, w->blobs[i], crew, e);
}

static int get_blobs(struct pull *p, const struct blob *blobs, size_t count, struct err *e)
{
	AUTO_FREE char *step = xformat("Downloading %s", p->reference);
	struct wanted w = { .registry = p->registry };
	struct crew crew = { .job = download_job, .ctx = &w, .step = step };

	for (size_t i = 0; i < count; i++) {
		if (blob_is_cached(&blobs[i].id))
			continue;
		w.blobs[crew.jobs++] = &blobs[i];
		crew.total += blobs[i].size;
	}
	if (!crew.jobs)
		return 0;
	return p->registry ? crew_run(&crew, p->client->progress, e) : not_cached(e);
}

static int take_manifest(struct pull *p, struct json_object *json, const struct digest_text *id,
			 struct err *e)
{
	AUTO_JSON struct json_object *config = NULL;
	AUTO_STRV struct strv diff_ids = { 0 };
	struct oci_manifest *m = &p->manifest;

	if (manifest_read(json, m, e) < 0)
		return e->code;
	if (p->is_image &&
	    (get_blobs(p, &m->config, 1, e) < 0 || !(config = blob_read_json(&m->config.id, e)) ||
	     oci_config_read(config, m->count, &diff_ids, e) < 0))
		return e->code;
	if (!p->is_image && (!m->count || m->layers[0].size > ARTIFACT_MAX))
		return err_msg(e, -EBADMSG, "it has no layer, or one of more than %s",
			       text_size(ARTIFACT_MAX).s);
	if (get_blobs(p, m->layers, p->is_image ? m->count : 1, e) < 0)
		return e->code;
	p->id = *id;
	p->json = json_object_get(json);
	p->config = TAKE(config);
	return 0;
}

/* Goes from an index or a manifest in the cache down to the blobs. -ENOEXEC if it is for other machines. */
static int follow(struct pull *p, const struct digest_text *id, struct err *e)
{
	AUTO_JSON struct json_object *json = blob_read_json(id, e);
	AUTO_STRV struct strv members = { 0 };
	int r = -ENOEXEC;

	if (!json)
		return e->code;
	if (++p->manifests_read > MANIFESTS_MAX)
		return err_msg(e, -ELOOP, "its indexes lead to more than %d manifests", MANIFESTS_MAX);
	if (!json_get(json, "manifests"))
		return take_manifest(p, json, id, e);
	if (index_choose(json, &members, e) < 0)
		return e->code;
	for (size_t i = 0; i < members.n && r == -ENOEXEC; i++) {
		struct digest_text next;

		oci_digest_parse(members.v[i], &next);
		if (!blob_is_cached(&next) &&
		    (p->registry ? download_manifest(p, members.v[i], &next, e) : not_cached(e)) < 0)
			return e->code;
		r = follow(p, &next, e);
	}
	return r;
}

static int from_cache(struct pull *p, const char *key, struct err *e)
{
	struct digest_text root;

	pull_forget(p);
	return blob_name_get(key, &root) ? follow(p, &root, e) : not_cached(e);
}

static bool is_unreachable(int result)
{
	return result == -EHOSTUNREACH || result == -ECONNRESET;
}

static int note_fallback(const struct oci_client *client, const char *reference, const struct err *why)
{
	AUTO_FREE char *text = xformat("using the cached %s: %s", reference, why->msg);

	progress_note(client->progress, text);
	return 0;
}

static int from_registry(struct pull *p, const struct oci_reference *name, const char *key, struct err *e)
{
	AUTO_REGISTRY struct registry *registry = registry_new(p->client, name);
	AUTO_FREE char *step = xformat("Looking up %s", p->reference);
	struct digest_text root;
	int r;

	pull_forget(p);
	progress_step(p->client->progress, step, 0, 0);
	p->registry = registry;
	r = download_manifest(p, name->version, &root, e) < 0 ? e->code : follow(p, &root, e);
	p->registry = NULL;
	return r < 0 ? r : blob_name_set(key, &root, e);
}

char *oci_server(const char *reference_or_url)
{
	const char *rest =
		text_after(reference_or_url, "https://") ?: text_after(reference_or_url, "http://");
	struct oci_reference name;
	struct err ignored;

	if (rest)
		return xstrndup(rest, strcspn(rest, "/?#"));
	return oci_reference_parse(reference_or_url, &name, &ignored) == 0 ? xstrdup(name.registry) : NULL;
}

bool oci_is_stranger(const struct oci_client *client, const char *server)
{
	return client->agreed && !strv_has(client->agreed, server);
}

static int pull_named(struct pull *p, const struct oci_reference *name, struct err *e)
{
	/* What a login once fetched is not in the cache for a stranger's name. */
	AUTO_FREE char *key =
		xformat("%s%s/%s %s", oci_is_stranger(p->client, name->registry) ? "anonymous " : "",
			name->registry, name->repository, name->version);
	const bool may_have_moved = p->client->refresh && !strchr(name->version, ':');
	struct err ignored;
	int r;

	if (p->client->cached_only)
		return from_cache(p, key, e);
	if (!may_have_moved && from_cache(p, key, &ignored) == 0)
		return 0;
	r = from_registry(p, name, key, e);
	if (is_unreachable(r) && from_cache(p, key, &ignored) == 0)
		return note_fallback(p->client, p->reference, e);
	return r;
}

static int pull_archive(struct pull *p, const char *path, struct err *e)
{
	AUTO_FREE char *key = NULL;
	struct digest_text root;
	struct stat st;
	int r;

	if (stat(path, &st) < 0)
		return err_set(e, -errno, "open it");
	key = xformat("archive %ju %ju %jd %" PRId64, (uintmax_t)st.st_dev, (uintmax_t)st.st_ino,
		      (intmax_t)st.st_size, timespec_ns(st.st_ctim));
	if ((r = from_cache(p, key, e)) == 0 || p->client->cached_only)
		return r;
	pull_forget(p);
	if (oci_archive_load(path, p->client->progress, &root, e) < 0)
		return e->code;
	if ((r = follow(p, &root, e)) == -ENOENT)
		return err_msg(e, -EBADMSG,
			       "a blob in it is missing or does not match its digest; save it again");
	return r < 0 ? r : blob_name_set(key, &root, e);
}

int oci_pull(const struct oci_client *client, const char *reference, struct oci_image *out, struct err *e)
{
	AUTO_PULL struct pull p = { .client = client, .reference = reference, .is_image = true };
	const char *archive = text_after(reference, "archive:");
	struct json_object *settings;
	struct oci_reference name;

	if (!archive && oci_reference_parse(reference, &name, e) < 0)
		return e->code;
	if ((archive ? pull_archive(&p, archive, e) : pull_named(&p, &name, e)) < 0)
		return err_wrap(e, "cannot get the image %s", archive ? archive : reference);
	settings = json_get(p.config, "config");
	out->id = p.manifest.config.id;
	out->config = json_object_is_type(settings, json_type_object) ? json_object_get(settings)
								      : json_object_new_object();
	out->whole = json_object_new_object();
	json_set(out->whole, "manifest", TAKE(p.json));
	json_set(out->whole, "config", TAKE(p.config));
	return 0;
}

int oci_image_parts(const struct oci_image *image, struct oci_manifest *manifest, struct strv *diff_ids,
		    struct err *e)
{
	if (manifest_read(json_get(image->whole, "manifest"), manifest, e) < 0)
		return e->code;
	return oci_config_read(json_get(image->whole, "config"), manifest->count, diff_ids, e);
}

/* A blob was right when it came, but a crash or a bad disk may have spoilt it since. */
static bool remove_if_damaged(const char *path)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct err ignored;
	AUTO_HASH struct bulk_hash *hash = bulk_hash_new(&ignored);

	return fd >= 0 && hash && bulk_hash_read(hash, fd) >= 0 &&
	       !text_is(bulk_hash_end(hash).hex, path_base(path)) && unlink(path) == 0;
}

int oci_flatten(const struct oci_image *image, const char *dest, const struct progress *progress,
		struct err *e)
{
	AUTO_STRV struct strv paths = { 0 }, diff_ids = { 0 };
	struct oci_manifest m;
	int r;

	if (oci_image_parts(image, &m, &diff_ids, e) < 0)
		return e->code;
	for (size_t i = 0; i < m.count; i++)
		strv_own(&paths, blob_path(&m.layers[i].id));
	if ((r = layers_join(&paths, &diff_ids, dest, progress, e)) != -EBADMSG)
		return r;
	for (size_t i = 0; i < paths.n; i++)
		if (remove_if_damaged(paths.v[i]))
			r = err_msg(e, -ENOENT,
				    "a layer in the cache was damaged, and has been removed; try again");
	return r;
}

void oci_image_free(struct oci_image *image)
{
	json_object_put(TAKE(image->config));
	json_object_put(TAKE(image->whole));
}

static int receive_file(void *blob, uint64_t at, const void *data, size_t len, struct err *e)
{
	if (at + len > ARTIFACT_MAX)
		return err_msg(e, -EFBIG, "it is larger than %s", text_size(ARTIFACT_MAX).s);
	return new_blob_add(blob, data, len, e);
}

static int download_file(const struct oci_client *client, const char *url, struct digest_text *id,
			 struct err *e)
{
	AUTO_FREE char *server = oci_server(url);
	AUTO_FETCHER struct fetcher *fetcher = registry_fetcher(client, server, url, e);
	AUTO_NEW_BLOB struct new_blob blob = { 0 };
	AUTO_FETCH struct fetch x = { .url = url, .sink = receive_file, .ctx = &blob };
	AUTO_FREE char *step = xformat("Downloading %s", url);
	unsigned tries = 0;
	int r;

	if (!fetcher)
		return e->code;
	progress_step(client->progress, step, 0, 0);
	do
		r = new_blob_start(&blob, e) < 0 ? e->code : fetch_once(fetcher, &x, e);
	while (fetch_again(&x, r, &tries));
	if (r == 0 && x.status != 200)
		return err_msg(e, x.status >= 500 ? -EHOSTUNREACH : -ENOENT, "the server answered HTTP %ld",
			       x.status);
	return r < 0 || new_blob_end(&blob, id, e) < 0 ? e->code : blob_name_set(url, id, e);
}

static int get_file(const struct oci_client *client, const char *url, struct digest_text *id, struct err *e)
{
	const bool is_cached = blob_name_get(url, id);
	int r;

	if (is_cached && (!client->refresh || client->cached_only))
		return 0;
	r = client->cached_only ? not_cached(e) : download_file(client, url, id, e);
	return is_cached && is_unreachable(r) ? note_fallback(client, url, e) : r;
}

int oci_fetch(const struct oci_client *client, const char *reference_or_url, struct oci_artifact *out,
	      struct err *e)
{
	AUTO_PULL struct pull p = { .client = client, .reference = reference_or_url };
	const bool is_url = strstr(reference_or_url, "://");
	struct oci_reference name;

	if (!is_url && oci_reference_parse(reference_or_url, &name, e) < 0)
		return e->code;
	if ((is_url ? get_file(client, reference_or_url, &p.id, e) : pull_named(&p, &name, e)) < 0)
		return err_wrap(e, "cannot get %.300s", reference_or_url);
	out->id = p.id;
	out->path = blob_path(is_url ? &p.id : &p.manifest.layers[0].id);
	return 0;
}
