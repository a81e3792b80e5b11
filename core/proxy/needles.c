/* The search moves a window as long as the shortest string. The window's last two bytes tell how far it can
 * jump, which for most text is nearly its whole length. */
#include "proxy/needles.h"

#include <stdatomic.h>
#include <string.h>

enum { WINDOW_MAX = 255 };

struct needles {
	atomic_size_t holders;
	struct strv strings;
	size_t *lengths, window;
	uint8_t jump[1 << 16];
};

static size_t pair_at(const char *p)
{
	uint16_t pair;

	memcpy(&pair, p, sizeof(pair));
	return pair;
}

struct needles *needles_new(struct strv *strings)
{
	struct needles *n = xalloc(sizeof(*n));

	n->holders = 1;
	n->strings = *strings;
	*strings = (struct strv){ 0 };
	n->lengths = xresize(NULL, n->strings.n, sizeof(*n->lengths));
	n->window = WINDOW_MAX;
	for (size_t i = 0; i < n->strings.n; i++) {
		n->lengths[i] = strlen(n->strings.v[i]);
		n->window = min_size(n->window, n->lengths[i]);
	}
	memset(n->jump, (int)n->window - 1, sizeof(n->jump));
	for (size_t at = 0; at + 2 <= n->window; at++)
		for (size_t i = 0; i < n->strings.n; i++)
			n->jump[pair_at(n->strings.v[i] + at)] = (uint8_t)(n->window - 2 - at);
	return n;
}

struct needles *needles_hold(struct needles *n)
{
	if (n)
		n->holders++;
	return n;
}

void needles_drop(struct needles *n)
{
	if (!n || --n->holders)
		return;
	for (size_t i = 0; i < n->strings.n; i++)
		explicit_bzero(n->strings.v[i], n->lengths[i]);
	strv_free(&n->strings);
	free(n->lengths);
	free(n);
}

static size_t longest_at(const struct needles *n, const char *text, size_t len)
{
	size_t longest = 0;

	for (size_t i = 0; i < n->strings.n; i++)
		if (n->strings.v[i][0] == text[0] && n->lengths[i] > longest && n->lengths[i] <= len &&
		    memcmp(text, n->strings.v[i], n->lengths[i]) == 0)
			longest = n->lengths[i];
	return longest;
}

/* Where the earliest string that the text may yet complete begins, or len. */
static size_t first_unfinished(const struct needles *n, const char *text, size_t len)
{
	const char *end = text + len, *first = end;

	for (size_t i = 0; i < n->strings.n; i++) {
		const char *p = end - min_size(len, n->lengths[i] - 1);

		for (; p < first && (p = memchr(p, n->strings.v[i][0], (size_t)(first - p))); p++)
			if (memcmp(p, n->strings.v[i], (size_t)(end - p)) == 0)
				first = p;
	}
	return (size_t)(first - text);
}

void needles_blank(const struct needles *n, struct held_back *held, const char *data, size_t len, bool last,
		   struct buf *out)
{
	const size_t base = out->len, total = held->bytes.len + len;
	size_t settled, from = 0, to = held->covered;
	char *text;

	if (total == 0)
		return;
	buf_add(out, buf_str(&held->bytes), held->bytes.len);
	if (len)
		buf_add(out, data, len);
	text = out->data + base;
	settled = last ? total : first_unfinished(n, text, total);
	/* Strings can overlap, so [from, to) is blanked only once the search has passed it. */
	for (size_t at = 0; at < settled && total - at >= n->window;) {
		size_t jump = n->jump[pair_at(text + at + n->window - 2)];
		size_t found = jump ? 0 : longest_at(n, text + at, total - at);

		if (found && at > to) {
			memset(text + from, '*', to - from);
			from = at;
		}
		if (found && at + found > to)
			to = at + found;
		at += jump ? jump : 1;
	}
	memset(text + from, '*', min_size(to, settled) - from);
	buf_cut(&held->bytes, 0);
	buf_add(&held->bytes, text + settled, total - settled);
	held->covered = to > settled ? to - settled : 0;
	buf_cut(out, base + settled);
}
