/* settings.c: merging the places that settings come from. */
#include "config/settings.h"

#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "config/digest.h"
#include "config/jsonc.h"
#include "config/repo_file.h"
#include "config/schema.h"

static void merge(struct settings *s, const struct settings *over, bool trusted)
{
	for (const struct key *key = keys; key->name; key++)
		if (key->type && (trusted || key->reach == KEY_HARMLESS))
			key->type->merge(key_field(key, s), key_field(key, over));
}

static int load_user(struct settings *out, struct err *e)
{
	AUTO_FREE char *path = place_path(PLACE_CONFIG, "config.json");
	const char *isolation = getenv("WKS_ISOLATION");
	AUTO_JSON struct json_object *json = NULL;
	AUTO_BUF struct buf text = { 0 };
	int r = file_read(AT_FDCWD, path, JSONC_SIZE_MAX, &text, e);

	if (r != -ENOENT && (r < 0 || jsonc_parse(path, text.data, text.len, NULL, &json, e) < 0 ||
			     settings_read(path, json, false, out, e) < 0))
		return e->code;
	if (isolation && *isolation && settings_set(out, "isolation", isolation, e) < 0)
		return err_wrap(e, "the variable WKS_ISOLATION");
	return 0;
}

static int strength(enum isolation isolation)
{
	return isolation == ISOLATION_KVM ? 2 : isolation == ISOLATION_VM || isolation == ISOLATION_EMULATED;
}

/* Takes from the repo's wish whatever would not raise the user's isolation. */
static void only_raise(struct settings *repo, enum isolation user)
{
	/* Where auto would have had KVM, "emulated" would be a step down. */
	if (repo->isolation == ISOLATION_EMULATED)
		repo->isolation = ISOLATION_VM;
	if (strength(repo->isolation) <= strength(user)) {
		repo->isolation = ISOLATION_AUTO;
		repo->isolation_named = false;
	}
}

/* The hash covers the requests alone, so that other edits of the file keep the user's trust. */
static void describe_requests(const struct settings *repo, struct trust_request *out)
{
	struct digest digest;

	digest_start(&digest);
	for (const struct key *key = keys; key->name; key++) {
		AUTO_STRV struct strv texts = { 0 };

		if (key->type && key->reach == KEY_NEEDS_TRUST)
			key->type->texts(key_field(key, repo), &texts);
		strv_sort(&texts);
		for (size_t i = 0; i < texts.n; i++) {
			AUTO_FREE char *shown = text_shown(texts.v[i]);

			digest_text(&digest, key->name);
			digest_text(&digest, texts.v[i]);
			strv_addf(&out->lines, "%s: %s", key->request ? key->request : key->name, shown);
		}
	}
	memcpy(out->hash, digest_end(&digest).hex, sizeof(out->hash));
}

static int load_repo(const char *root, struct settings *out, struct trust_request *trust,
		     const struct progress *progress, struct err *e)
{
	struct settings repo = { 0 };
	struct repo_file file;
	int r = repo_file_find(root, &file, progress, e);

	if (r < 0 || !file.path)
		return r;
	r = settings_read(file.path, file.settings, true, &repo, e);
	if (r == 0) {
		trust->file = TAKE(file.path);
		describe_requests(&repo, trust);
		trust->granted = !trust->lines.n || trust_is_granted(root, trust);
		only_raise(&repo, out->isolation);
		merge(out, &repo, trust->granted);
	}
	settings_free(&repo);
	repo_file_free(&file);
	return r;
}

int settings_load(const char *repo_root, const struct settings *flags, struct settings *out,
		  struct trust_request *trust, const struct progress *progress, struct err *e)
{
	struct trust_request request = { .granted = true };
	int r;

	*out = (struct settings){ 0 };
	r = load_user(out, e);
	if (r == 0 && repo_root)
		r = load_repo(repo_root, out, &request, progress, e);
	if (r < 0)
		settings_free(out);
	else if (flags)
		merge(out, flags, true);
	if (trust)
		*trust = request;
	else
		trust_request_free(&request);
	return r;
}
