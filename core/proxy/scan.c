#include "proxy/scan.h"

#include "base/text.h"

enum {
	BEHIND = 16, /* how far a decision looks back from a token's start */
	AHEAD = 112, /* and forward */
	SHORTEST = 20, /* of any token */
};

enum {
	UPPER = 1,
	LOWER = 2,
	DIGIT = 4,
	DASH = 8,
	ALNUM = UPPER | LOWER | DIGIT,
	WORD = ALNUM | DASH,
};

static const unsigned char classes[256] = {
	['A' ... 'Z'] = UPPER, ['a' ... 'z'] = LOWER, ['0' ... '9'] = DIGIT, ['-'] = DASH, ['_'] = DASH,
};

/* A finding rests on the first `len` characters after the prefix, so it comes before a longer token ends. */
static const struct format {
	const char *prefix, *finding;
	size_t len;
	unsigned char alphabet;
	bool exact; /* the prefix turns up by chance, so the token must also end there */
	const char *holds;
} formats[] = {
	{ "ghp_", "a GitHub token", 36, ALNUM, false, NULL },
	{ "gho_", "a GitHub token", 36, ALNUM, false, NULL },
	{ "ghu_", "a GitHub token", 36, ALNUM, false, NULL },
	{ "ghs_", "a GitHub token", 36, ALNUM, false, NULL },
	{ "ghr_", "a GitHub token", 36, ALNUM, false, NULL },
	{ "github_pat_", "a GitHub token", 60, WORD, false, NULL },
	{ "glpat-", "a GitLab token", 20, WORD, false, NULL },
	{ "glrt-", "a GitLab token", 20, WORD, false, NULL },
	{ "gldt-", "a GitLab token", 20, WORD, false, NULL },
	{ "AKIA", "an AWS access key", 16, UPPER | DIGIT, true, NULL },
	{ "ASIA", "an AWS access key", 16, UPPER | DIGIT, true, NULL },
	{ "xoxb-", "a Slack token", 32, WORD, false, "-" },
	{ "xoxp-", "a Slack token", 32, WORD, false, "-" },
	{ "xapp-", "a Slack token", 32, WORD, false, "-" },
	{ "AIza", "a Google API key", 35, WORD, true, NULL },
	{ "GOCSPX-", "a Google client secret", 28, WORD, false, NULL },
	{ "sk_live_", "a Stripe key", 24, ALNUM, false, NULL },
	{ "rk_live_", "a Stripe key", 24, ALNUM, false, NULL },
	{ "sk_test_", NULL, 0, 0, false, NULL }, /* printed in Stripe's own manual */
	{ "npm_", "an npm token", 36, ALNUM, false, NULL },
	{ "pypi-", "a PyPI token", 64, WORD, false, "AgE" },
	{ "sk-ant-api03-", "an Anthropic key", 40, WORD, false, NULL },
	{ "sk-ant-oat01-", "an Anthropic key", 40, WORD, false, NULL },
	{ "sk-ant-", "an Anthropic key", 46, WORD, false, NULL },
	{ "sk-proj-", "an OpenAI key", 40, WORD, false, NULL },
	{ "sk-svcacct-", "an OpenAI key", 40, WORD, false, NULL },
	{ "sk-admin-", "an OpenAI key", 40, WORD, false, NULL },
	{ "sk-", "an OpenAI key", 48, ALNUM, false, "T3BlbkFJ" },
};

static const char *const stand_ins[] = { PLACEHOLDER_MARK, "EXAMPLE",  "example", "xxxxxx",
					 "XXXXXX",         "00000000", "your-",   "YOUR_" };

struct scan {
	char tail[2 * (BEHIND + AHEAD)];
	size_t len;
	bool cut; /* the text began before tail */
};

struct text {
	const char *begin, *end;
	bool ended;
};

static unsigned char class_of(char c)
{
	return classes[(unsigned char)c];
}

/* What follows word at p, or NULL. */
static const char *skip(const struct text *t, const char *p, const char *word)
{
	size_t len = strlen(word);

	return (size_t)(t->end - p) >= len && memcmp(p, word, len) == 0 ? p + len : NULL;
}

/* A signed URL, such as a download is redirected to, shows the id of its key to everyone. */
static bool is_in_signed_url(const struct text *t, const char *p)
{
	static const char *const fields[] = { "Credential=", "AWSAccessKeyId=" };

	for (size_t i = 0; i < COUNT(fields); i++)
		if ((size_t)(p - t->begin) >= strlen(fields[i]) && skip(t, p - strlen(fields[i]), fields[i]))
			return true;
	return false;
}

static bool body_fits(const struct text *t, const char *body, const struct format *f)
{
	if ((size_t)(t->end - body) < f->len)
		return false;
	for (size_t i = 0; i < f->len; i++)
		if (!(class_of(body[i]) & f->alphabet))
			return false;
	if (f->exact && (body + f->len == t->end ? !t->ended : class_of(body[f->len]) != 0))
		return false;
	for (size_t i = 0; i < COUNT(stand_ins); i++)
		if (memmem(body, f->len, stand_ins[i], strlen(stand_ins[i])))
			return false;
	return !f->holds || memmem(body, f->len, f->holds, strlen(f->holds));
}

static const char *token_at(const struct text *t, const char *p)
{
	for (const struct format *f = formats; f < formats + COUNT(formats); f++) {
		const char *body = f->prefix[0] == *p && f->finding ? skip(t, p, f->prefix) : NULL;

		if (body && body_fits(t, body, f) && !is_in_signed_url(t, p))
			return f->finding;
	}
	return NULL;
}

/* A token starts a word, or follows an escape such as \n or %3D that does. */
static const char *token_in_word(const struct text *t, const char *word)
{
	const char *found = token_at(t, word);

	if (found || word == t->begin)
		return found;
	return word[-1] == '\\' ? token_at(t, word + 1) : word[-1] == '%' ? token_at(t, word + 2) : NULL;
}

/* Looks at the last byte that a token here would have, and so steps over most of what is no long word. */
static const char *find_token(const struct text *t, const char *p)
{
	while (t->end - p >= SHORTEST) {
		const char *start = p + SHORTEST, *found;

		while (start > p && class_of(start[-1]))
			start--;
		if (start > p) {
			p = start;
			continue;
		}
		found = p == t->begin || !class_of(p[-1]) ? token_in_word(t, p) : NULL;
		if (found)
			return found;
		for (p += SHORTEST; p < t->end && class_of(*p);)
			p++;
	}
	return NULL;
}

/* p follows the dashes and BEGIN. A header that a quote closes is a program's text about keys, not a key. */
static bool is_key_header(const struct text *t, const char *p)
{
	char label[28];
	size_t len = 0;

	while (p < t->end && *p != '-' && len < sizeof(label) - 1) {
		const char *space = skip(t, p, "%20");

		label[len++] = (char)(space || *p == '+' ? ' ' : *p);
		p = space ? space : p + 1;
	}
	label[len] = '\0';
	p = skip(t, p, "-----");
	if (!p || !(text_ends(label, " PRIVATE KEY") || text_ends(label, " PRIVATE KEY BLOCK")))
		return false;
	if (p < t->end && *p == '\\')
		p++;
	return p == t->end ? t->ended : *p != '"' && *p != '\'' && *p != '`';
}

static const char *find(const struct text *t, size_t from)
{
	static const char begin[] = "-----BEGIN";
	const char *p = t->begin + from;

	while ((p = memmem(p, (size_t)(t->end - p), begin, strlen(begin)))) {
		p += strlen(begin);
		if (is_key_header(t, p))
			return "a private key";
	}
	return find_token(t, t->begin + from);
}

struct scan *scan_new(void)
{
	return xalloc(sizeof(struct scan));
}

/* The seam between two pieces is searched in a copy, and the rest where it lies. */
const char *scan_feed(struct scan *s, const char *data, size_t len)
{
	const size_t keep = BEHIND + AHEAD, head = min_size(len, keep);
	const char *found;

	if (head)
		memcpy(s->tail + s->len, data, head);
	s->len += head;
	found = find(&(struct text){ s->tail, s->tail + s->len, len == 0 }, s->cut ? BEHIND : 0);
	if (!found && len > head)
		found = find(&(struct text){ data, data + len, false }, BEHIND);
	if (len == 0) {
		s->len = 0;
		s->cut = false;
	} else if (len > head || s->len > keep) {
		memmove(s->tail, len > head ? data + len - keep : s->tail + s->len - keep, keep);
		s->len = keep;
		s->cut = true;
	}
	return found;
}

void scan_free(struct scan *s)
{
	free(s);
}

const char *scan_prefix(const char *value)
{
	for (size_t i = 0; i < COUNT(formats); i++)
		if (!formats[i].exact && text_after(value, formats[i].prefix))
			return formats[i].prefix;
	return "";
}
