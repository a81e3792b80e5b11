/* trust.c: what the user has granted: a file PLACE_STATE/trust/<hash of the repo's root>/<hash of the
 * requests>. Each grant stays, so that moving between branches asks nothing twice. */
#include <string.h>

#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "config/digest.h"
#include "config/settings.h"

static char *grants_of(const char *repo_root)
{
	AUTO_FREE char *name = xformat("trust/%s", digest_of(repo_root, strlen(repo_root)).hex);

	return place_path(PLACE_STATE, name);
}

static bool trust_is_granted(const char *repo_root, const struct trust_request *request)
{
	AUTO_FREE char *dir = grants_of(repo_root), *path = xformat("%s/%s", dir, request->hash);

	return request->hash[0] && file_exists(AT_FDCWD, path);
}

void trust_ask(struct trust_request *request, const char *kind, const char *wish, const struct strv *values)
{
	AUTO_STRV struct strv sorted = { 0 };

	strv_add_all(&sorted, strv_items(values));
	strv_sort(&sorted);
	for (size_t i = 0; i < sorted.n; i++) {
		AUTO_FREE char *shown = text_shown(sorted.v[i]);

		STRV_ADD(&request->subjects, kind, sorted.v[i]);
		strv_addf(&request->lines, "%s%s%s", wish, *shown ? ": " : "", shown);
	}
}

void trust_decide(const char *repo_root, struct trust_request *request)
{
	struct digest digest;

	digest_start(&digest);
	for (size_t i = 0; i < request->subjects.n; i++)
		digest_text(&digest, request->subjects.v[i]);
	memcpy(request->hash, digest_end(&digest).hex, sizeof(request->hash));
	request->granted = !request->lines.n || trust_is_granted(repo_root, request);
}

int trust_grant(const char *repo_root, const struct trust_request *request, struct err *e)
{
	AUTO_FREE char *dir = grants_of(repo_root), *path = xformat("%s/%s", dir, request->hash);
	AUTO_FREE char *lines = strv_join(&request->lines, "\n"),
		       *text = xformat("%s\n%s\n", repo_root, lines);

	if (!request->lines.n)
		return 0;
	if (dir_make(AT_FDCWD, dir, 0700, e) < 0 ||
	    file_replace(AT_FDCWD, path, text, strlen(text), 0600, e) < 0)
		return err_wrap(e, "cannot remember your trust");
	return 0;
}

int trust_revoke(const char *repo_root, bool *had_any, struct err *e)
{
	AUTO_FREE char *dir = grants_of(repo_root);
	int r;

	*had_any = file_exists(AT_FDCWD, dir);
	r = tree_remove(AT_FDCWD, dir);
	return r < 0 ? err_set(e, r, "remove %s", dir) : 0;
}

void trust_request_free(struct trust_request *request)
{
	free(request->file);
	strv_free(&request->lines);
	strv_free(&request->subjects);
	*request = (struct trust_request){ 0 };
}
