/* complete.c: from a half-typed line to the kind of word at its end. */
#include "cli/complete.h"

#include <ctype.h>

#include "base/text.h"
#include "cli/help.h"

enum { SLOTS_MAX = 16, ABOUT_MAX = 100 };

/* One word of a usage. */
struct slot {
	const char *kinds; /* without its brackets and dots */
	bool optional, repeats;
};

/* What follows the command's name, before the cursor. Places count from the start of the line. */
struct reading {
	size_t dashes_at, cursor_at;
	size_t before_dashes;
	bool has_dashes;
};

static bool is_plain(const char *word)
{
	for (const char *c = word; *c; c++)
		if (!isalnum((unsigned char)*c) && !strchr("._-+@:/", *c))
			return false;
	return *word;
}

void complete_offer(struct completion *c, const char *word, const char *about)
{
	AUTO_FREE char *start = xformat("%.*s%s\t", (int)c->lead, c->typed, word);
	AUTO_FREE char *cut = NULL, *shown = NULL;

	if (!is_plain(word) || !text_after(word, c->typed + c->lead))
		return;
	for (size_t i = 0; i < c->offers.n; i++)
		if (text_after(c->offers.v[i], start))
			return;
	cut = xformat("%.*s", ABOUT_MAX, about ?: "");
	shown = text_shown(cut);
	strv_addf(&c->offers, "%s%s", start, shown);
}

/* The next word of each command whose name starts with these words. */
static void offer_commands(struct completion *c, const struct command *const *table, const char *const *words,
			   size_t count)
{
	for (; *table; table++) {
		AUTO_STRV struct strv name = { 0 };
		size_t same = 0;

		strv_split(&name, (*table)->name, strlen((*table)->name), ' ');
		while (same < count && same < name.n && text_is(name.v[same], words[same]))
			same++;
		if (!(*table)->hidden && same == count && name.n > count)
			complete_offer(c, name.v[count], name.n == count + 1 ? (*table)->summary : NULL);
	}
}

static void offer_flags(struct completion *c)
{
	for (const struct flag *f = c->command->flags; f && f->name; f++) {
		AUTO_FREE char *word = xformat("--%s", f->name);

		complete_offer(c, word, f->help);
	}
	complete_offer(c, "--help", "Describe this command");
}

/* `kinds` is as in "NAME|PATH" or "bash|zsh|fish". */
static void offer_kinds(struct completion *c, const char *kinds)
{
	AUTO_STRV struct strv each = { 0 };

	strv_split(&each, kinds, strlen(kinds), '|');
	for (size_t i = 0; i < each.n; i++)
		if (islower((unsigned char)each.v[i][0]))
			complete_offer(c, each.v[i], NULL);
		else
			complete_kind(c, each.v[i]);
}

/* The flag that takes the next word as its value, if `word` ends with one. */
static const struct flag *flag_left_open(const struct command *command, const char *word)
{
	const struct flag *f = NULL;

	if (word[1] == '-')
		f = args_flag(command, word + 2, 0);
	for (const char *at = word + 1; word[1] != '-' && *at; at++) {
		f = args_flag(command, NULL, *at);
		if (f && f->value && at[1])
			return NULL;
	}
	return f && f->value ? f : NULL;
}

static void start_command(struct completion *c, size_t at)
{
	c->shell = SHELL_COMMAND;
	c->command_at = at;
}

/* Cuts up `words` in place. Returns how many slots there are. */
static size_t read_slots(const struct strv *words, struct slot *slots)
{
	size_t count = 0;

	for (; count < words->n && count < SLOTS_MAX; count++) {
		char *word = words->v[count];

		slots[count] = (struct slot){ word + (*word == '['), *word == '[', strstr(word, "...") };
		word[strcspn(word, ".]")] = '\0';
	}
	return count;
}

static void offer_slot(struct completion *c, const struct slot *slots, size_t count, size_t index)
{
	if (index < count)
		offer_kinds(c, slots[index].kinds);
	else if (count && slots[count - 1].repeats)
		offer_kinds(c, slots[count - 1].kinds);
}

/* Whether the words so far are those that a usage spells out, as in "install [RUN]". */
static bool fits(const struct completion *c, const struct slot *slots, size_t count)
{
	for (size_t i = 0; i < count && i < c->words.n && !slots[i].optional; i++) {
		AUTO_STRV struct strv each = { 0 };

		strv_split(&each, slots[i].kinds, strlen(slots[i].kinds), '|');
		if (islower((unsigned char)slots[i].kinds[0]) && !strv_has(&each, c->words.v[i]))
			return false;
	}
	return true;
}

static void offer_usage(struct completion *c, const struct reading *r, const char *usage, size_t len)
{
	AUTO_STRV struct strv words = { 0 };
	struct slot slots[SLOTS_MAX];
	size_t count, own = 0;

	strv_split(&words, usage, len, ' ');
	count = read_slots(&words, slots);
	while (own < count && !text_is(slots[own].kinds, "--"))
		own++;
	if (!fits(c, slots, own))
		return;
	if (r->has_dashes && own + 1 < count) {
		if (text_is(slots[own + 1].kinds, "CMD"))
			start_command(c, r->dashes_at + 1);
		else
			offer_slot(c, slots + own + 1, count - own - 1, c->words.n - r->before_dashes);
	} else if (own < count && c->words.n >= own) {
		complete_offer(c, "--", NULL);
	} else {
		offer_slot(c, slots, own, c->words.n);
		/* In "[RUN] NAME", the first word may be either. */
		if (!c->words.n && own > 1 && slots[0].optional && !slots[1].optional)
			offer_slot(c, slots, own, 1);
	}
}

/* A usage may have several forms, with " | " between them. */
static void offer_usages(struct completion *c, const struct reading *r)
{
	for (const char *form = c->command->usage; form;) {
		const char *end = strstr(form, " | ");

		offer_usage(c, r, form, end ? (size_t)(end - form) : strlen(form));
		form = end ? end + 3 : NULL;
	}
}

static void offer_value(struct completion *c, const struct reading *r)
{
	if (!text_is(c->flag->value, "PROGRAM"))
		offer_kinds(c, c->flag->value);
	else if (!c->lead)
		start_command(c, r->cursor_at);
}

static void complete_command(struct completion *c, const struct strv *line, size_t used)
{
	const bool starts_with_command = text_after(c->command->usage ?: "", "[--] CMD");
	struct reading r = { .cursor_at = line->n - 1 };
	AUTO_FREE char *name = xstrndup(c->typed, strcspn(c->typed, "="));

	for (size_t i = used; i < r.cursor_at; i++) {
		const char *word = line->v[i];

		if (c->flag) {
			c->flag = NULL;
		} else if (!r.has_dashes && text_is(word, "--")) {
			r.has_dashes = true;
			r.dashes_at = i;
		} else if (!r.has_dashes && word[0] == '-' && word[1]) {
			c->flag = flag_left_open(c->command, word);
		} else if (!r.has_dashes && starts_with_command) {
			start_command(c, i);
			return;
		} else {
			strv_add(&c->words, word);
			r.before_dashes += !r.has_dashes;
		}
	}
	if (!c->flag && !r.has_dashes && text_after(name, "--") && c->typed[strlen(name)]) {
		c->flag = flag_left_open(c->command, name);
		c->lead = c->flag ? strlen(name) + 1 : 0;
	}
	if (c->flag)
		offer_value(c, &r);
	else if (!r.has_dashes && *c->typed == '-')
		offer_flags(c);
	else if (!r.has_dashes && starts_with_command)
		start_command(c, r.cursor_at);
	else
		offer_usages(c, &r);
}

void complete(const struct command *const *table, const struct strv *line, struct completion *out)
{
	AUTO_STRV struct strv before = { 0 };
	size_t used;

	*out = (struct completion){ .typed = line->v[line->n - 1] };
	for (size_t i = 0; i + 1 < line->n; i++)
		strv_add(&before, line->v[i]);
	offer_commands(out, table, strv_items(&before), before.n);
	out->command = command_find(table, strv_items(&before), &used);
	if (out->command && text_is(out->command->usage, "[COMMAND]") && *out->typed != '-') {
		offer_commands(out, table, strv_items(&before) + used, before.n - used);
	} else if (out->command) {
		complete_command(out, line, used);
	} else if (!before.n && *out->typed == '-') {
		complete_offer(out, "--help", "List the commands");
		complete_offer(out, "--version", "Print the version");
	}
}

void completion_free(struct completion *c)
{
	strv_free(&c->words);
	strv_free(&c->offers);
}
