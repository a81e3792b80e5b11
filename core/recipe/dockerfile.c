#include "recipe/dockerfile.h"

#include <ctype.h>

#include "base/fs.h"
#include "base/text.h"

enum { VALUE_MAX = 64 << 10, NESTING_MAX = 16, STAGES_MAX = 256, WORDS_MAX = 10000, VARIABLES_MAX = 2000 };

struct build_stage {
	char *name; /* or NULL */
	struct strv variables;
	struct strv uses; /* pairs: an image or a stage, then its spelling. The first is that of FROM */
	struct strv sources;
	bool needed;
};

struct scan {
	const struct dockerfile *build;
	const char *at, *end;
	unsigned line;
	char escape;
	struct strv globals;
	struct build_stage stages[STAGES_MAX];
	size_t count, kept;
};

static size_t name_length(const char *s)
{
	size_t len = 0;

	while (isalnum((unsigned char)s[len]) || s[len] == '_')
		len++;
	return len;
}

static const char *closing_brace(const char *s)
{
	for (size_t depth = 0; *s; s++) {
		if (*s == '}' && depth-- == 0)
			return s;
		depth += *s == '{';
	}
	return NULL;
}

static bool expand(const char *text, const struct strv *variables, unsigned depth, struct buf *out);

/* `form` is what follows the name within the braces. */
static bool expand_one(const char *value, const char *form, const struct strv *variables, unsigned depth,
		       struct buf *out)
{
	const bool colon = *form == ':', is_set = value && (*value || !colon);
	const char *op = form + colon;

	if (*op == '+')
		return is_set ? expand(op + 1, variables, depth + 1, out) : true;
	if (*op == '-' && !is_set)
		return expand(op + 1, variables, depth + 1, out);
	buf_puts(out, value ? value : "");
	return value && (!*form || *op == '-' || *op == '?');
}

static bool expand(const char *text, const struct strv *variables, unsigned depth, struct buf *out)
{
	bool whole = true;

	while (*text && out->len <= VALUE_MAX && depth < NESTING_MAX) {
		const bool braced = text[0] == '$' && text[1] == '{';
		const char *start = text + 1 + braced, *close = braced ? closing_brace(start) : NULL;
		const size_t len = *text == '$' ? name_length(start) : 0;
		AUTO_FREE char *name = NULL, *form = NULL;

		if (braced && (!close || !len)) {
			buf_puts(out, text);
			return false;
		}
		if (!len) {
			text += text[0] == '\\' && text[1] == '$';
			buf_putc(out, *text++);
			continue;
		}
		name = xstrndup(start, len);
		form = xstrndup(start + len, close ? (size_t)(close - start) - len : 0);
		whole &= expand_one(strv_getenv(variables, name), form, variables, depth, out);
		text = close ? close + 1 : start + len;
	}
	return whole && !*text;
}

bool dockerfile_expand(const char *text, const struct strv *variables, struct buf *out)
{
	return expand(text, variables, 0, out);
}

static char *expanded(struct scan *s, const char *text, const struct strv *variables, bool *whole)
{
	struct buf out = { 0 };

	*whole = dockerfile_expand(text, variables, &out);
	s->kept += out.len;
	return buf_take(&out);
}

/* Without its line end and trailing blanks. NULL at the end of the text. */
static char *next_line(struct scan *s)
{
	const char *start = s->at, *stop;

	if (start == s->end)
		return NULL;
	stop = memchr(start, '\n', (size_t)(s->end - start));
	s->at = stop ? stop + 1 : s->end;
	s->line++;
	for (stop = s->at; stop > start && isspace((unsigned char)stop[-1]);)
		stop--;
	return xstrndup(start, (size_t)(stop - start));
}

static const char *skip_blanks(const char *s)
{
	return s + strspn(s, " \t");
}

/* Directives are the comments at the very top that have the form "# name=value". */
static void read_directives(struct scan *s)
{
	const char *start = s->at;

	for (char *line; (line = next_line(s)); free(line)) {
		const char *name = *line == '#' ? skip_blanks(line + 1) : "";
		const char *equals = skip_blanks(name + name_length(name));

		if (*equals != '=') {
			free(line);
			break;
		}
		if (strncasecmp(name, "escape", name_length(name)) == 0 && *skip_blanks(equals + 1) == '`')
			s->escape = '`';
	}
	s->at = start;
	s->line = 0;
}

static bool next_instruction(struct scan *s, struct buf *out)
{
	buf_cut(out, 0);
	for (;;) {
		AUTO_FREE char *line = next_line(s);

		if (!line)
			return out->len > 0;
		if (!*skip_blanks(line) || *skip_blanks(line) == '#')
			continue;
		buf_puts(out, line);
		if (out->data[out->len - 1] != s->escape)
			return true;
		buf_cut(out, out->len - 1);
	}
}

/* Cuts at blanks outside quotes and removes the quotes. In a list, which is JSON, commas count as blanks. A
 * dollar that is meant as such comes out with a backslash. */
static const char *next_word(const struct scan *s, const char *text, bool list, struct strv *words)
{
	const char *blanks = list ? " \t,[]" : " \t";
	AUTO_BUF struct buf word = { 0 };
	char quote = 0;

	text += strspn(text, blanks);
	if (!*text)
		return text;
	for (; *text && (quote || !strchr(blanks, *text)); text++) {
		const bool escaped = *text == (list ? '\\' : s->escape) && text[1] && quote != '\'';

		if (!escaped && (quote ? *text == quote : *text == '"' || *text == '\'')) {
			quote = (char)(quote ? 0 : *text);
			continue;
		}
		text += escaped;
		if (*text == '$' && (escaped || quote == '\''))
			buf_putc(&word, '\\');
		buf_putc(&word, *text);
	}
	strv_add(words, buf_str(&word));
	return text;
}

static void split(const struct scan *s, const char *text, struct strv *flags, struct strv *words)
{
	bool list;

	while (text_after(skip_blanks(text), "--") && flags->n < WORDS_MAX)
		text = next_word(s, text, false, flags);
	text = skip_blanks(text);
	list = *text == '[' && *skip_blanks(text + 1) == '"';
	while (*text && words->n < WORDS_MAX)
		text = next_word(s, text, list, words);
}

/* A here-document starts with a word such as <<END, <<-END or 3<<"END" that is not itself in quotes. */
static void skip_documents(struct scan *s, const char *text)
{
	while (*(text = skip_blanks(text))) {
		const bool starts = text_after(text + strspn(text, "0123456789"), "<<") != NULL;
		AUTO_STRV struct strv word = { 0 };
		const char *mark;

		text = next_word(s, text, false, &word);
		mark = starts && word.n ? strchr(word.v[0], '<') + 2 : "";
		mark += *mark == '-';
		while (*mark && !strchr(mark, '<')) {
			AUTO_FREE char *line = next_line(s);

			if (!line || text_is(line + strspn(line, "\t"), mark))
				break;
		}
	}
}

static void set_variables(struct scan *s, const struct strv *words, bool is_arg)
{
	struct strv *variables = s->count ? &s->stages[s->count - 1].variables : &s->globals;
	const bool old_form = !is_arg && words->n > 1 && !strchr(words->v[0], '=');

	for (size_t i = 0; i < (old_form ? 1 : words->n) && variables->n < VARIABLES_MAX; i++) {
		const char *equals = strchrnul(words->v[i], '=');
		const char *written = old_form ? words->v[1] : *equals ? equals + 1 : NULL;
		AUTO_FREE char *name = xstrndup(words->v[i], (size_t)(equals - words->v[i]));
		bool whole = true;
		AUTO_FREE char *own = written ? expanded(s, written, variables, &whole) : NULL;
		const char *value = is_arg ? strv_getenv(&s->build->args, name) : NULL;
		AUTO_FREE char *copy = NULL;

		/* What draws on a base image's variables stays unknown. */
		if (!value && !whole && s->count)
			continue;
		value = value ? value : own ? own : strv_getenv(&s->globals, name);
		copy = xstrdup(value ? value : "");
		s->kept += strlen(copy);
		strv_setenv(variables, name, copy);
	}
}

/* Among the first `count` stages. */
static struct build_stage *find_stage(struct scan *s, const char *name, size_t count)
{
	uint64_t index;

	for (size_t i = count; i-- > 0;)
		if (s->stages[i].name && strcasecmp(s->stages[i].name, name) == 0)
			return &s->stages[i];
	return count && parse_count(name, count - 1, &index) ? &s->stages[index] : NULL;
}

static void add_use(struct scan *s, const char *spelling, const struct strv *variables)
{
	struct build_stage *stage = &s->stages[s->count - 1];
	bool whole;

	strv_own(&stage->uses, expanded(s, spelling, variables, &whole));
	strv_add(&stage->uses, spelling);
}

static void add_source(struct scan *s, const char *word)
{
	struct build_stage *stage = &s->stages[s->count - 1];
	bool whole;
	AUTO_FREE char *source = expanded(s, word, &stage->variables, &whole);

	if (!text_after(word, "<<") && !strstr(source, "://") && !text_after(source, "git@"))
		strv_add(&stage->sources, whole ? source : ".");
}

static int start_stage(struct scan *s, const struct strv *words, struct err *e)
{
	const struct build_stage *parent;
	struct build_stage *stage;

	if (s->count == STAGES_MAX)
		return err_msg(e, -E2BIG, "over the limit of %d stages", STAGES_MAX);
	stage = &s->stages[s->count++];
	add_use(s, words->n ? words->v[0] : "", &s->globals);
	if (!*stage->uses.v[0])
		return err_msg(e, -EINVAL, "FROM names no image; if a variable does, set it in build.args");
	if (words->n >= 3 && strcasecmp(words->v[1], "as") == 0)
		stage->name = xstrdup(words->v[2]);
	parent = find_stage(s, stage->uses.v[0], s->count - 1);
	for (size_t i = 0; parent && i < parent->variables.n; i++) {
		s->kept += strlen(parent->variables.v[i]);
		strv_add(&stage->variables, parent->variables.v[i]);
	}
	return 0;
}

static void note_copy(struct scan *s, const struct strv *flags, const struct strv *words)
{
	const char *from = strv_getenv(flags, "--from");

	if (from)
		add_use(s, from, &s->stages[s->count - 1].variables);
	for (size_t i = 0; !from && i + 1 < words->n; i++)
		add_source(s, words->v[i]);
}

static void note_mounts(struct scan *s, const struct strv *flags)
{
	for (size_t i = 0; i < flags->n; i++) {
		const char *mount = text_after(flags->v[i], "--mount="), *type, *from, *source;
		AUTO_STRV struct strv fields = { 0 };

		if (!mount)
			continue;
		strv_split(&fields, mount, strlen(mount), ',');
		type = strv_getenv(&fields, "type");
		from = strv_getenv(&fields, "from");
		source = strv_getenv(&fields, strv_getenv(&fields, "src") ? "src" : "source");
		if (from)
			add_use(s, from, &s->stages[s->count - 1].variables);
		else if (!type || text_is(type, "bind"))
			add_source(s, source ? source : ".");
	}
}

static int take_instruction(struct scan *s, const char *text, struct err *e)
{
	AUTO_STRV struct strv flags = { 0 }, words = { 0 };
	AUTO_FREE char *verb = NULL;

	text = skip_blanks(text);
	verb = xstrndup(text, strcspn(text, " \t"));
	text += strlen(verb);
	for (char *c = verb; *c; c++)
		*c = (char)toupper((unsigned char)*c);
	/* What it triggers in a later stage is counted for this one. */
	if (text_is(verb, "ONBUILD") && strncasecmp(skip_blanks(text), "ONBUILD", strlen("ONBUILD")) != 0)
		return take_instruction(s, text, e);
	split(s, text, &flags, &words);
	if (text_is(verb, "FROM"))
		return start_stage(s, &words, e);
	if (text_is(verb, "ARG") || text_is(verb, "ENV"))
		set_variables(s, &words, *verb == 'A');
	if (!s->count || !(text_is(verb, "RUN") || text_is(verb, "COPY") || text_is(verb, "ADD")))
		return 0;
	if (*verb == 'R')
		note_mounts(s, &flags);
	else
		note_copy(s, &flags, &words);
	skip_documents(s, text);
	return 0;
}

static int collect(struct scan *s, struct build_stage *stage, struct dockerfile_needs *out, struct err *e)
{
	stage->needed = true;
	strv_add_all(&out->sources, strv_items(&stage->sources));
	for (size_t i = 0; i < stage->uses.n; i += 2) {
		const char *name = stage->uses.v[i];
		struct build_stage *other = find_stage(s, name, i ? s->count : (size_t)(stage - s->stages));

		if (other && !other->needed && collect(s, other, out, e) < 0)
			return e->code;
		if (other || !*name || text_is(name, "scratch") || strv_has(&out->images, name))
			continue;
		if (out->images.n == STAGES_MAX)
			return err_msg(e, -E2BIG, "%s is over the limit of %d images", s->build->file,
				       STAGES_MAX);
		if (text_after(name, "archive:") || strpbrk(name, " \t\r\n"))
			return err_msg(e, -EINVAL, "%s: '%.200s' is not an image in a registry",
				       s->build->file, name);
		strv_add(&out->images, name);
		strv_add(&out->spellings, stage->uses.v[i + 1]);
	}
	return 0;
}

static int scan(struct scan *s, struct dockerfile_needs *out, struct err *e)
{
	const char *file = s->build->file, *target = s->build->target;
	AUTO_BUF struct buf instruction = { 0 };
	struct build_stage *last;

	STRV_ADD(&s->globals, "TARGETPLATFORM=linux/amd64", "TARGETOS=linux", "TARGETARCH=amd64",
		 "BUILDPLATFORM=linux/amd64", "BUILDOS=linux", "BUILDARCH=amd64");
	read_directives(s);
	while (next_instruction(s, &instruction)) {
		if (take_instruction(s, instruction.data, e) < 0)
			return err_wrap(e, "%s:%u", file, s->line);
		if (s->kept > 4 * (size_t)DOCKERFILE_SIZE_MAX)
			return err_msg(e, -E2BIG, "%s:%u: its variables are over the limit of 4 MB", file,
				       s->line);
	}
	if (!s->count)
		return err_msg(e, -EINVAL, "%s has no FROM line", file);
	last = target && *target ? find_stage(s, target, s->count) : &s->stages[s->count - 1];
	if (!last)
		return err_msg(e, -EINVAL, "%s has no stage '%.200s', which build.target names", file,
			       target);
	if (collect(s, last, out, e) < 0)
		return e->code;
	strv_sort(&out->sources);
	return 0;
}

int dockerfile_scan(const struct dockerfile *build, const char *text, size_t len,
		    struct dockerfile_needs *out, struct err *e)
{
	AUTO_FREE struct scan *s = xalloc(sizeof(*s));
	int r;

	*out = (struct dockerfile_needs){ 0 };
	if (len > DOCKERFILE_SIZE_MAX || memchr(text, '\0', len))
		return err_msg(e, -EINVAL, "%s is not UTF-8 text of at most 1 MB", build->file);
	s->build = build;
	s->at = text + (len >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
	s->end = text + len;
	s->escape = '\\';
	r = scan(s, out, e);
	for (size_t i = 0; i < s->count; i++) {
		free(s->stages[i].name);
		strv_free(&s->stages[i].variables);
		strv_free(&s->stages[i].uses);
		strv_free(&s->stages[i].sources);
	}
	strv_free(&s->globals);
	if (r < 0)
		dockerfile_needs_free(out);
	return r;
}

/* Among the flags of the instruction that lies between `at` and `end`, as it is written. */
static void blank_link(char *at, const char *end, char escape)
{
	const char stops[] = { ' ', '\t', '\r', '\n', escape, '\0' };

	for (bool has_verb = false; (at += strspn(at, stops)) < end;) {
		const size_t len = strcspn(at, *at == '#' ? "\n" : stops);

		if (*at != '#' && has_verb && !text_after(at, "--"))
			return;
		has_verb |= *at != '#';
		if (text_after(at, "--link=") || (len == strlen("--link") && text_after(at, "--link")))
			memset(at, ' ', len);
		at += len;
	}
}

void dockerfile_drop_link(struct buf *text)
{
	AUTO_FREE struct scan *s = xalloc(sizeof(*s));
	AUTO_BUF struct buf instruction = { 0 };

	s->at = text_after(buf_str(text), "\xef\xbb\xbf") ?: buf_str(text);
	s->end = buf_str(text) + text->len;
	s->escape = '\\';
	read_directives(s);
	for (const char *start = s->at; next_instruction(s, &instruction); start = s->at) {
		const char *line = skip_blanks(instruction.data);
		const bool copies = strncasecmp(line, "COPY", 4) == 0 || strncasecmp(line, "ADD", 3) == 0;

		if (copies)
			blank_link(text->data + (start - text->data), s->at, s->escape);
		if (copies || strncasecmp(line, "RUN", 3) == 0)
			skip_documents(s, line);
	}
}

int dockerfile_read(const struct dockerfile *build, struct buf *text, struct dockerfile_needs *out,
		    struct err *e)
{
	*out = (struct dockerfile_needs){ 0 };
	if (file_read(AT_FDCWD, build->file, DOCKERFILE_SIZE_MAX, text, e) < 0)
		return err_wrap(e, "cannot read the Dockerfile");
	return dockerfile_scan(build, buf_str(text), text->len, out, e);
}

void dockerfile_needs_free(struct dockerfile_needs *needs)
{
	strv_free(&needs->images);
	strv_free(&needs->spellings);
	strv_free(&needs->sources);
}
