/* args.c: flags and words. A long flag is never matched by its prefix, so new flags break no script. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"
#include "cli/cli.h"

struct parser {
	const char *const *rest;
	struct args *args;
};

static int refuse_flag(const struct command *command, const char *name, struct err *e)
{
	AUTO_STRV struct strv names = { 0 };
	const char *nearest;

	for (const struct flag *f = command->flags; f && f->name; f++)
		strv_add(&names, f->name);
	strv_add(&names, "help");
	nearest = text_nearest(name + strspn(name, "-"), strv_items(&names));
	if (nearest)
		return err_msg(e, -EINVAL, "unknown option '%.80s'; did you mean '--%s'?", name, nearest);
	return err_msg(e, -EINVAL, "unknown option '%.80s'", name);
}

/* attached is the value that came in the same word, or NULL. */
static int add_flag(struct parser *p, const struct flag *f, const char *attached, struct err *e)
{
	const char *value = attached;

	if (!f->value && attached)
		return err_msg(e, -EINVAL, "--%s takes no value", f->name);
	if (f->value && !attached) {
		if (!*p->rest || text_after(*p->rest, "--"))
			return err_msg(e, -EINVAL, "--%s needs a value: --%s %s", f->name, f->name, f->value);
		value = *p->rest++;
	}
	strv_add(&p->args->names, f->name);
	strv_add(&p->args->values, value ? value : "");
	return 0;
}

const struct flag *args_flag(const struct command *command, const char *name, char letter)
{
	for (const struct flag *f = command->flags; f && f->name; f++)
		if (name ? text_is(f->name, name) : f->letter == letter)
			return f;
	return NULL;
}

static int parse_long(struct parser *p, const char *word, struct err *e)
{
	const char *equals = strchr(word, '=');
	AUTO_FREE char *name = xstrndup(word, strcspn(word, "="));
	const struct flag *f = args_flag(p->args->command, name + 2, 0);

	if (f)
		return add_flag(p, f, equals ? equals + 1 : NULL, e);
	p->args->wants_help = text_is(name, "--help");
	return p->args->wants_help ? 0 : refuse_flag(p->args->command, name, e);
}

static int parse_letters(struct parser *p, const char *word, struct err *e)
{
	if (word[2] && args_flag(p->args->command, word + 1, 0))
		return refuse_flag(p->args->command, word, e);
	for (const char *at = word + 1; *at; at++) {
		const struct flag *f = args_flag(p->args->command, NULL, *at);

		if (!f) {
			p->args->wants_help = *at == 'h';
			return p->args->wants_help ? 0 : refuse_flag(p->args->command, word, e);
		}
		if (f->value)
			return add_flag(p, f, at[1] ? at + 1 + (at[1] == '=') : NULL, e);
		add_flag(p, f, NULL, e);
	}
	return 0;
}

int args_parse(const struct command *command, const char *const *argv, struct args *out, struct err *e)
{
	struct parser p = { argv, out };
	bool options = true;

	*out = (struct args){ .command = command };
	while (*p.rest) {
		const char *word = *p.rest++;

		if (!options || word[0] != '-' || !word[1]) {
			strv_add(&out->words, word);
			out->before_dashes += !out->has_dashes;
			options = options && !command->runs_command;
		} else if (text_is(word, "--")) {
			out->has_dashes = true;
			options = false;
		} else if ((word[1] == '-' ? parse_long(&p, word, e) : parse_letters(&p, word, e)) < 0) {
			return e->code;
		} else if (out->wants_help) {
			return 0;
		}
	}
	if (out->words.n < command->min_words)
		return err_msg(e, -EINVAL, "'wks %s' needs more: wks %s %s", command->name, command->name,
			       command->usage ? command->usage : "");
	if (out->words.n > command->max_words)
		return err_msg(e, -EINVAL, "unexpected argument '%.80s'", out->words.v[command->max_words]);
	return 0;
}

void args_free(struct args *args)
{
	strv_free(&args->words);
	strv_free(&args->names);
	strv_free(&args->values);
}

bool args_has(const struct args *args, const char *name)
{
	return strv_has(&args->names, name);
}

const char *args_value(const struct args *args, const char *name)
{
	for (size_t i = args->names.n; i-- > 0;)
		if (text_is(args->names.v[i], name))
			return args->values.v[i];
	return NULL;
}

void args_values(const struct args *args, const char *name, struct strv *out)
{
	for (size_t i = 0; i < args->names.n; i++)
		if (text_is(args->names.v[i], name))
			strv_add(out, args->values.v[i]);
}

int args_refuse(const struct args *args, const char *fmt, ...)
{
	char text[1024];
	va_list ap;

	va_start(ap, fmt);
	vsnprintf(text, sizeof(text), fmt, ap);
	va_end(ap);
	say("%s\nSee 'wks %s --help'.", text, args->command->name);
	return args->command->runs_command ? EXIT_WKS : EXIT_USAGE;
}
