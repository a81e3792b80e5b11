#include "tui/term.h"

#include <locale.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <wchar.h>

#include "base/text.h"

enum { BAR_MIN = 8, BAR_MAX = 24 };

static bool locale_is_utf8(void)
{
	static const char *const names[] = { "LC_ALL", "LC_CTYPE", "LANG" };

	for (size_t i = 0; i < COUNT(names); i++) {
		const char *value = getenv(names[i]);

		if (value && *value)
			return strcasestr(value, "utf-8") || strcasestr(value, "utf8");
	}
	return false;
}

struct term term_of(int fd)
{
	const char *type = getenv("TERM"), *no_color = getenv("NO_COLOR");
	struct term t = { .unicode = locale_is_utf8() };
	struct winsize size;

	if (!isatty(fd))
		return t;
	t.columns = ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
	t.redraws = type && *type && !text_is(type, "dumb");
	t.color = t.redraws && !(no_color && *no_color);
	return t;
}

void term_styled(struct buf *out, const struct term *t, enum style style, const char *text)
{
	static const int codes[] = {
		[STYLE_BOLD] = 1,    [STYLE_DIM] = 2,   [STYLE_RED] = 31,    [STYLE_GREEN] = 32,
		[STYLE_YELLOW] = 33, [STYLE_CYAN] = 36, [STYLE_MAGENTA] = 35
	};

	if (t->color && style != STYLE_PLAIN && *text)
		buf_printf(out, "\033[%dm%s\033[m", codes[style], text);
	else
		buf_puts(out, text);
}

static locale_t utf8_locale;

static void load_utf8_locale(void)
{
	utf8_locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
}

/* The process stays in the C locale, in which wcwidth() knows only ASCII. */
size_t term_code_width(uint32_t code)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	locale_t before;
	int width;

	if (code < 0x80)
		return 1;
	pthread_once(&once, load_utf8_locale);
	before = uselocale(utf8_locale);
	width = wcwidth((wchar_t)code);
	uselocale(before);
	return width < 0 ? 1 : (size_t)width;
}

/* How many bytes of text fit in *columns, which becomes their width. */
static size_t measure(const char *text, size_t *columns)
{
	size_t len = strlen(text), at = 0, used = 0;

	while (at < len) {
		uint32_t code;
		size_t n = utf8_next(text + at, len - at, &code), width = n ? term_code_width(code) : 1;

		if (width > *columns - used)
			break;
		used += width;
		at += n ? n : 1;
	}
	*columns = used;
	return at;
}

size_t term_width(const char *text)
{
	size_t columns = SIZE_MAX;

	measure(text, &columns);
	return columns;
}

char *term_fit(const struct term *t, const char *text, size_t columns)
{
	const char *mark = columns < 4 ? "" : t->unicode ? "\u2026" : "...";
	size_t room = columns - term_width(mark);

	if (!text[measure(text, &columns)])
		return xstrdup(text);
	return xformat("%.*s%s", (int)measure(text, &room), text, mark);
}

static void add_cells(struct buf *out, const struct term *t, size_t cells, double share)
{
	AUTO_BUF struct buf full = { 0 }, empty = { 0 };

	for (size_t i = 0; i < cells; i++)
		if (i < (size_t)(share * (double)cells))
			buf_puts(&full, t->unicode ? "\u2501" : "#");
		else
			buf_puts(&empty, t->unicode ? "\u2500" : "-");
	buf_putc(out, ' ');
	term_styled(out, t, STYLE_CYAN, buf_str(&full));
	term_styled(out, t, STYLE_DIM, buf_str(&empty));
}

void term_bar(struct buf *out, const struct term *t, const char *step, uint64_t done, uint64_t total,
	      int64_t elapsed_ms)
{
	const double share = done < total ? (double)done / (double)total : 1;
	AUTO_FREE char *whole = xformat("wks: %s", step), *label = NULL;
	AUTO_BUF struct buf tail = { 0 };
	size_t room = t->columns ? t->columns - 1 : 0;

	if (total)
		buf_printf(&tail, " %3d%%", (int)(share * 100));
	if (elapsed_ms >= 1000)
		buf_printf(&tail, " %s", text_duration(elapsed_ms / 1000 * 1000).s);
	if (tail.len + BAR_MIN > room)
		buf_cut(&tail, 0);
	room -= tail.len;
	label = term_fit(t, whole, room);
	room -= term_width(label);
	buf_puts(out, label);
	if (total && room > BAR_MIN)
		add_cells(out, t, min_size(room - 1, BAR_MAX), share);
	buf_puts(out, buf_str(&tail));
}
