#include "image/cpio.h"

#include <string.h>

static void align(struct buf *out)
{
	while (out->len % 4)
		buf_putc(out, '\0');
}

void cpio_add(struct buf *out, const char *path, mode_t mode, const void *data, size_t len)
{
	enum { INODE, MODE, LINKS = 4, SIZE = 6, NAME_SIZE = 11, FIELDS = 13 };
	const size_t fields[FIELDS] = {
		[INODE] = out->len / 4 + 1,     [MODE] = mode, [LINKS] = 1, [SIZE] = len,
		[NAME_SIZE] = strlen(path) + 1,
	};

	buf_puts(out, "070701");
	for (size_t i = 0; i < FIELDS; i++)
		buf_printf(out, "%08X", (unsigned)fields[i]);
	buf_add(out, path, fields[NAME_SIZE]);
	align(out);
	if (len)
		buf_add(out, data, len);
	align(out);
}

void cpio_end(struct buf *out)
{
	cpio_add(out, "TRAILER!!!", 0, NULL, 0);
}
