/* print.c: reports on stdout. */
#include <poll.h>
#include <stdio.h>

#include "base/fs.h"
#include "base/text.h"
#include "cli/cli.h"

/* stdio keeps only the fact of a failure. */
static int first_errno;

void print_buf(const struct buf *text)
{
	if (fwrite(buf_str(text), 1, text->len, stdout) < text->len && !first_errno)
		first_errno = errno;
}

void print_json_part(struct json_object *json)
{
	const char *text = json_text(json);
	const size_t len = strlen(text);
	AUTO_BUF struct buf out = { 0 };
	size_t copied = 0;

	/* json-c has escaped what is below a space, and anything past ASCII is inside a string. */
	for (size_t at = 0; at < len;) {
		uint32_t c;
		size_t n = utf8_next(text + at, len - at, &c);

		if (!n || text_is_control(c)) {
			buf_add(&out, text + copied, at - copied);
			buf_printf(&out, "\\u%04x", n ? c : 0xfffd);
			n += !n;
			copied = at + n;
		}
		at += n;
	}
	buf_add(&out, text + copied, len - copied);
	print_buf(&out);
}

void print_json(struct json_object *json)
{
	print_json_part(json);
	print_buf(&(struct buf){ .data = "\n", .len = 1 });
}

bool stdout_failed(void)
{
	return ferror(stdout);
}

bool stdout_flush(void)
{
	if (fflush(stdout) != 0 && !first_errno)
		first_errno = errno;
	return !stdout_failed();
}

int stdout_finish(struct err *e)
{
	struct pollfd p = { .fd = STDOUT_FILENO };

	if (stdout_flush() || first_errno == EPIPE || (poll(&p, 1, 0) > 0 && p.revents & (POLLERR | POLLHUP)))
		return 0;
	return err_set(e, first_errno ? -first_errno : -EIO, "cannot write to stdout");
}
