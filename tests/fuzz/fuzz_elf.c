/* A file of a tool, and what a loader says of it. A replaced loader must read back. */
#include <string.h>

#include "image/elf.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_FREE char *copy = xresize(NULL, size ? size : 1, 1), *text = xstrndup((const char *)data, size);
	const struct elf elf = elf_read(data, size);
	AUTO_STRV struct strv libraries = { 0 };
	AUTO_BUF struct buf cache = { 0 };

	if (elf.kind == ELF_LOADED && strlen((const char *)data + elf.loader_at) >= elf.loader_room)
		abort();
	memcpy(copy, data, size);
	if (elf_set_loader(copy, size, "/ld") && strcmp(copy + elf.loader_at, "/ld") != 0)
		abort();
	loader_set_cache(copy, size, "/cache");
	loader_parse_list(text, &libraries);
	loader_write_cache(&libraries, &cache);
	return 0;
}
