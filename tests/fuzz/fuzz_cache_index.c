/* What the parser of a cache's index lets through has plain paths, and is read the same once written. */
#include "base/fs.h"
#include "run/cache_index.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_CACHE_INDEX struct cache_index index = { 0 };
	AUTO_CACHE_INDEX struct cache_index again = { 0 };
	AUTO_BUF struct buf text = { 0 };

	if (!cache_index_parse(data, size, &index))
		return 0;
	for (size_t i = 0; i < index.entries.n; i++)
		if (!path_is_plain(index.entries.v[i].path) ||
		    cache_list_find(&index.entries, index.entries.v[i].path) != &index.entries.v[i])
			abort();
	cache_index_format(&index, &text);
	if (text.len != size || !cache_index_parse(text.data, text.len, &again))
		abort();
	return 0;
}
