#include "image/apt_plan.h"

#include <errno.h>

#include "base/text.h"

#define LOWER_AND_DIGITS "abcdefghijklmnopqrstuvwxyz0123456789"
enum { WORD_MAX = 100 };

static size_t name_length(const char *s)
{
	size_t len = strspn(s, LOWER_AND_DIGITS) ? strspn(s, LOWER_AND_DIGITS "+.-") : 0;

	return len <= WORD_MAX ? len : 0;
}

static size_t version_length(const char *s)
{
	size_t len = strspn(s, LOWER_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZ+.-~:");

	return len <= WORD_MAX ? len : 0;
}

bool apt_request_valid(const char *text)
{
	size_t len = name_length(text);
	const char *version = text_after(text + len, "=");

	if (!len || text_ends(text, "-"))
		return false;
	return version ? *version && !version[version_length(version)] : !text[len];
}

/* Reads " [OLD] (VERSION ORIGINS [ARCH]) ...". */
static bool parse_package(const char *rest, struct apt_step *step)
{
	const char *version = strstr(rest, " ("), *end = version ? strstr(version, "])") : NULL, *arch;
	size_t len;

	if (!end)
		return false;
	version += 2;
	len = version_length(version);
	arch = memrchr(version, '[', (size_t)(end - version));
	if (!len || version[len] != ' ' || !arch)
		return false;
	arch++;
	if (arch == end || arch + name_length(arch) != end)
		return false;
	step->version = xstrndup(version, len);
	step->arch = xstrndup(arch, (size_t)(end - arch));
	return true;
}

static bool parse_step(const char *rest, enum apt_action action, struct apt_plan *out)
{
	struct apt_step step = { .action = action };
	size_t len = name_length(rest);

	if (!len || !strchr(" :", rest[len]) || (action == APT_UNPACK && !parse_package(rest + len, &step)))
		return false;
	step.name = xstrndup(rest, len);
	if ((out->n & (out->n - 1)) == 0)
		out->v = xresize(out->v, out->n ? out->n * 2 : 1, sizeof(*out->v));
	out->v[out->n++] = step;
	return true;
}

int apt_plan_parse(const char *text, struct apt_plan *out, struct err *e)
{
	static const struct {
		const char *word;
		enum apt_action action;
	} verbs[] = { { "Inst ", APT_UNPACK }, { "Conf ", APT_CONFIGURE }, { "Remv ", APT_REMOVE } };
	AUTO_STRV struct strv lines = { 0 };

	strv_split(&lines, text, strlen(text), '\n');
	for (size_t i = 0; i < lines.n; i++) {
		for (size_t v = 0; v < COUNT(verbs); v++) {
			const char *rest = text_after(lines.v[i], verbs[v].word);

			if (rest && !parse_step(rest, verbs[v].action, out))
				return err_msg(e, -EBADMSG, "cannot read this line from apt-get: %.200s",
					       lines.v[i]);
		}
	}
	return 0;
}

void apt_plan_free(struct apt_plan *plan)
{
	for (size_t i = 0; i < plan->n; i++) {
		free(plan->v[i].name);
		free(plan->v[i].version);
		free(plan->v[i].arch);
	}
	free(plan->v);
	*plan = (struct apt_plan){ 0 };
}

char *apt_step_file(const struct apt_step *step)
{
	struct buf name = { 0 };

	buf_printf(&name, "%s_", step->name);
	for (const char *c = step->version; *c; c++) {
		if (*c == ':')
			buf_puts(&name, "%3a");
		else
			buf_putc(&name, *c);
	}
	buf_printf(&name, "_%s.deb", step->arch);
	return buf_take(&name);
}
