#include "image/oci_manifest.h"

#include <errno.h>

#include "base/text.h"

#ifdef __aarch64__
#define ARCHITECTURE "arm64"
#define BASE_VARIANT "v8"
#else
#define ARCHITECTURE "amd64"
#define BASE_VARIANT "v1"
#endif

static const int64_t BLOB_MAX = 64LL << 30;

enum fit { FIT_EXACT, FIT_UNSTATED, FIT_OTHER_VARIANT, FIT_NONE };

static enum fit platform_fit(struct json_object *platform)
{
	const char *os = json_get_text(platform, "os"), *cpu = json_get_text(platform, "architecture");
	const char *variant = json_get_text(platform, "variant");

	if ((os && *os && !text_is(os, "linux")) || (cpu && *cpu && !text_is(cpu, ARCHITECTURE)))
		return FIT_NONE;
	if (!cpu || !*cpu)
		return FIT_UNSTATED;
	return !variant || !*variant || text_is(variant, BASE_VARIANT) ? FIT_EXACT : FIT_OTHER_VARIANT;
}

static void add_platform(struct strv *names, struct json_object *platform)
{
	const char *os = json_get_text(platform, "os"), *cpu = json_get_text(platform, "architecture");

	if (names->n < 20 && !text_is(os, "unknown"))
		strv_addf(names, "%.20s/%.20s", os ? os : "any", cpu ? cpu : "any");
}

static int wrong_platform(struct strv *offered, struct err *e)
{
	AUTO_FREE char *list = NULL;

	strv_sort(offered);
	list = strv_join(offered, ", ");
	return err_msg(e, -ENOEXEC, "it is for %s, and this machine needs linux/" ARCHITECTURE,
		       *list ? list : "no platform");
}

static bool is_manifest_type(const char *type)
{
	return !type || text_is(type, OCI_TYPE("index.v1+json")) ||
	       text_is(type, OCI_TYPE("manifest.v1+json")) ||
	       text_after(type, "application/vnd.docker.distribution.manifest.");
}

int index_choose(struct json_object *index, struct strv *out, struct err *e)
{
	struct json_object *members = json_get(index, "manifests");
	AUTO_STRV struct strv others = { 0 };

	for (enum fit wanted = FIT_EXACT; wanted <= FIT_NONE; wanted++) {
		for (size_t i = 0; i < json_length(members); i++) {
			struct json_object *member = json_object_array_get_idx(members, i);
			struct json_object *platform = json_get(member, "platform");
			const char *digest = json_get_text(member, "digest");
			struct digest_text id;

			if (platform_fit(platform) != wanted || !oci_digest_parse(digest, &id) ||
			    !is_manifest_type(json_get_text(member, "mediaType")))
				continue;
			if (wanted == FIT_NONE)
				add_platform(&others, platform);
			else
				strv_add(out, digest);
		}
	}
	return out->n ? 0 : wrong_platform(&others, e);
}

static int descriptor_read(struct json_object *json, int64_t limit, struct blob *out, struct err *e)
{
	const int64_t size = json_get_int(json, "size");

	if (!oci_digest_parse(json_get_text(json, "digest"), &out->id))
		return err_msg(e, -EBADMSG,
			       "its manifest names a blob by something other than a sha256 digest");
	if (size < 0 || size > limit)
		return err_msg(e, -EFBIG, "its manifest names a blob whose size is not within %s",
			       text_size((uint64_t)limit).s);
	out->size = (uint64_t)size;
	return 0;
}

int manifest_read(struct json_object *json, struct oci_manifest *out, struct err *e)
{
	struct json_object *layers = json_get(json, "layers");

	if (json_get_int(json, "schemaVersion") != 2)
		return err_msg(e, -EBADMSG,
			       "its manifest is not of schema 2; push it again with a current tool");
	if (json_length(layers) > LAYERS_MAX)
		return err_msg(e, -E2BIG, "it has more than %d layers", LAYERS_MAX);
	out->count = json_length(layers);
	for (size_t i = 0; i < out->count; i++)
		if (descriptor_read(json_object_array_get_idx(layers, i), BLOB_MAX, &out->layers[i], e) < 0)
			return e->code;
	return descriptor_read(json_get(json, "config"), FETCH_BODY_MAX, &out->config, e);
}

int oci_config_read(struct json_object *config, size_t layers, struct strv *diff_ids, struct err *e)
{
	struct json_object *list = json_get(json_get(config, "rootfs"), "diff_ids");
	AUTO_STRV struct strv offered = { 0 };
	struct digest_text id;

	if (!json_get(config, "rootfs"))
		return err_msg(e, -EBADMSG, "it is not an image, but some other artifact such as a Feature");
	if (platform_fit(config) == FIT_NONE) {
		add_platform(&offered, config);
		return wrong_platform(&offered, e);
	}
	if (json_length(list) != layers)
		return err_msg(e, -EBADMSG, "its config and its manifest differ on the number of layers");
	for (size_t i = 0; i < layers; i++) {
		if (!oci_digest_parse(json_object_get_string(json_object_array_get_idx(list, i)), &id))
			return err_msg(e, -EBADMSG,
				       "its config names a layer by something other than a sha256 digest");
		strv_add(diff_ids, id.hex);
	}
	return 0;
}

struct json_object *descriptor_new(const char *media_type, const struct blob *blob)
{
	AUTO_FREE char *digest = xformat("sha256:%s", blob->id.hex);
	struct json_object *json = json_object_new_object();

	json_set_text(json, "mediaType", media_type);
	json_set_text(json, "digest", digest);
	json_set_int(json, "size", (int64_t)blob->size);
	return json;
}

struct json_object *manifest_new(struct json_object *config, struct json_object *layers)
{
	struct json_object *json = json_object_new_object();

	json_set_int(json, "schemaVersion", 2);
	json_set_text(json, "mediaType", OCI_TYPE("manifest.v1+json"));
	json_set(json, "config", config);
	json_set(json, "layers", layers);
	return json;
}
