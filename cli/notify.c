#include "cli/notify.h"

#include <unistd.h>

#include "base/text.h"

enum { BELL = 0x07, CANCEL = 0x18, SUBSTITUTE = 0x1a, ESCAPE = 0x1b };

static void watch_escape(struct seam *s, unsigned char c)
{
	if (c == '[')
		s->state = SEAM_CONTROL;
	else if (c == ']')
		s->state = SEAM_COMMAND;
	else if (c && strchr("PX^_k", c))
		s->state = SEAM_STRING;
	else if (c >= ' ')
		s->state = c < '0' ? SEAM_INTERMEDIATE : SEAM_TEXT;
}

static void watch_byte(struct seam *s, unsigned char c)
{
	if (c == ESCAPE || c == CANCEL || c == SUBSTITUTE)
		*s = (struct seam){ .state = c == ESCAPE ? SEAM_ESCAPE : SEAM_TEXT };
	else if (s->state == SEAM_ESCAPE)
		watch_escape(s, c);
	else if (s->state == SEAM_TEXT && (c & 0xc0) == 0x80)
		s->missing -= s->missing != 0;
	else if (s->state == SEAM_TEXT)
		s->missing = (unsigned)((c >= 0xc0) + (c >= 0xe0) + (c >= 0xf0));
	else if ((s->state == SEAM_INTERMEDIATE && c >= '0') || (s->state == SEAM_CONTROL && c >= '@') ||
		 (s->state == SEAM_COMMAND && c == BELL))
		s->state = SEAM_TEXT;
}

void seam_watch(struct seam *s, const char *data, size_t len)
{
	for (size_t i = 0; i < len; i++)
		watch_byte(s, (unsigned char)data[i]);
}

bool seam_is_here(const struct seam *s)
{
	return s->state == SEAM_TEXT && !s->missing;
}

/* Some terminals know both forms, and would show the notification twice. */
static bool wants_777(const char *term)
{
	return getenv("VTE_VERSION") || getenv("KONSOLE_VERSION") || text_after(term, "rxvt") ||
	       text_after(term, "foot");
}

int notify_compose(const char *text, struct buf *out)
{
	const int fd = isatty(STDERR_FILENO) ? STDERR_FILENO : isatty(STDOUT_FILENO) ? STDOUT_FILENO : -1;
	const char *term = getenv("TERM") ?: "dumb";
	AUTO_FREE char *shown = text_shown(text);

	for (char *at = strchr(shown, ';'); at; at = strchr(at, ';'))
		*at = ',';
	if (!text_is(term, "dumb"))
		buf_printf(out, "\033]%s%s\033\\", wants_777(term) ? "777;notify;wks;" : "9;wks: ", shown);
	buf_putc(out, BELL);
	return fd;
}
