/* A guest's index file, refs and changed paths, git's listing of an index, a saved or suspended mirror, a
 * remote's URL and a path. */
#include <assert.h>

#include "base/text.h"
#include "repo/mirror_commits.c" /* NOLINT(bugprone-suspicious-include): its readers of refs are static */
#include "repo/mirror_live.h"
#include "repo/result.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A run's changed files, one a line: none that passes leaves the tree, or lies beneath another. */
static void read_changed_paths(const struct buf *text)
{
	AUTO_CHANGES struct changes set = { 0 };
	AUTO_STRV struct strv paths = { 0 };

	strv_split(&paths, buf_str(text), strlen(buf_str(text)), '\n');
	strv_sort(&paths);
	set.v = xresize(NULL, paths.n + 1, sizeof(*set.v));
	for (; set.n < paths.n; set.n++)
		set.v[set.n] = (struct change){ .path = xstrdup(paths.v[set.n]), .to.mode = S_IFREG | 0644 };
	if (changes_check(&set, &(struct err){ 0 }) < 0)
		return;
	for (size_t i = 0; i < paths.n; i++) {
		assert(path_is_plain(paths.v[i]) && !text_after(paths.v[i], ".git/"));
		for (size_t k = 0; k < i; k++)
			assert(!text_after(paths.v[i], paths.v[k]) || paths.v[i][strlen(paths.v[k])] != '/');
	}
}

/* A guest's packed-refs. Under this prefix no loose ref is fetched. */
static void read_packed_refs(const struct buf *text)
{
	char prefix[] = "../";
	struct clone clone = { .prefix = prefix, .id_len = OID_SHA1 };
	struct harvest h = { .clone = &clone, .mirror = xalloc(sizeof(struct mirror)) };
	AUTO_STRV struct strv packed = { 0 };

	strv_split(&packed, buf_str(text), text->len, '\n');
	read_branches(&h, &packed, &(struct oid){ 0 }, &(struct err){ 0 });
	assert(h.branches.n <= BRANCHES_MAX);
	for (size_t i = 0; i < h.branches.n; i++)
		assert(strspn(h.branches.v[i], "0123456789abcdef") == 2 * (size_t)OID_SHA1);
	strv_free(&h.branches);
	mirror_free(h.mirror);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_INDEX struct index from_file = { 0 };
	AUTO_INDEX struct index again = { 0 };
	AUTO_INDEX struct index from_listing = { 0 };
	AUTO_BUF struct buf text = { 0 };
	AUTO_BUF struct buf written = { 0 };
	struct workspace saved = { 0 };
	struct mirror *suspended = xalloc(sizeof(*suspended));

	if (index_parse(data, size, OID_SHA1, &from_file)) {
		index_write(&from_file, OID_SHA1, &written);
		if (!index_parse(written.data, written.len, OID_SHA1, &again) || again.n != from_file.n)
			abort();
	}
	buf_add(&text, data, size);
	read_changed_paths(&text);
	read_packed_refs(&text);
	index_parse_listing(&text, &from_listing);
	workspace_parse(buf_str(&text), size, &saved);
	workspace_free(&saved);
	suspended_parse(buf_str(&text), size, suspended);
	mirror_free(suspended);
	free(url_without_credentials(buf_str(&text)));
	git_path_is_reserved(buf_str(&text));
	return 0;
}
