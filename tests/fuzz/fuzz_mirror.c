/* A guest's index file, git's listing of an index, a saved or suspended mirror, a remote's URL and a path. */
#include "repo/mirror_live.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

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
	index_parse_listing(&text, &from_listing);
	workspace_parse(buf_str(&text), size, &saved);
	workspace_free(&saved);
	suspended_parse(buf_str(&text), size, suspended);
	mirror_free(suspended);
	free(url_without_credentials(buf_str(&text)));
	git_path_is_reserved(buf_str(&text));
	return 0;
}
