/* cmd_secret.c: wks secret add, ls and revoke. No value is ever stored or printed. */
#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/table.h"
#include "proxy/scan.h"
#include "proxy/secret_value.h"

static char *absolute_path(const char *path, struct err *e)
{
	AUTO_FREE char *cwd = NULL;

	if (text_after(path, "~/"))
		return xformat("%s%s", home_dir(), path + 1);
	if (path[0] == '/' || !path[0])
		return xstrdup(path);
	cwd = getcwd(NULL, 0);
	if (cwd)
		return xformat("%s/%s", cwd, text_after(path, "./") ?: path);
	err_set(e, -errno, "find the current folder");
	return NULL;
}

static int take_source(const struct args *args, struct secret *s, struct err *e)
{
	AUTO_STRV struct strv given = { 0 };

	for (enum secret_source source = SECRET_FROM_ENV; source <= SECRET_FROM_COMMAND; source++) {
		AUTO_FREE char *flag = xformat("from-%s", secret_source_name(source));

		args_values(args, flag, &given);
		if (args_has(args, flag))
			s->source = source;
	}
	if (given.n != 1)
		return err_msg(e, -EINVAL, "give one of --from-env, --from-file and --from-command");
	s->from = s->source == SECRET_FROM_FILE ? absolute_path(given.v[0], e) : xstrdup(given.v[0]);
	return s->from ? 0 : e->code;
}

static int take_hosts(const struct args *args, struct secret *s, struct err *e)
{
	AUTO_STRV struct strv values = { 0 }, hosts = { 0 };

	args_values(args, "host", &values);
	for (size_t i = 0; i < values.n; i++)
		strv_split(&hosts, values.v[i], strlen(values.v[i]), ',');
	if (!hosts.n)
		return err_msg(e, -EINVAL, "say where the secret may be sent, as in --host api.github.com");
	for (size_t i = 0; i < hosts.n; i++)
		if (secret_add_host(s, hosts.v[i], e) < 0)
			return e->code;
	return 0;
}

/* A slip such as --from-env $TOKEN would put the value itself on disk. */
static int refuse_value(const char *text, struct err *e)
{
	struct scan *scan = scan_new();
	const char *found = scan_feed(scan, text, text ? strlen(text) : 0) ?: scan_feed(scan, "", 0);

	scan_free(scan);
	if (!found)
		return 0;
	return err_msg(e, -EINVAL,
		       "an argument holds %s, and wks stores no values; name the variable, file or command "
		       "that gives it",
		       found);
}

static int refuse_expanded(const struct secret *s, struct err *e)
{
	if (s->source != SECRET_FROM_ENV || !s->from || getenv(s->from))
		return 0;
	for (char **variable = environ; *variable; variable++) {
		const char *equals = strchr(*variable, '=');

		if (equals && text_is(equals + 1, s->from))
			return err_msg(e, -EINVAL,
				       "--from-env was given the value of %.*s; write its name, with no '$'",
				       (int)(equals - *variable), *variable);
	}
	return 0;
}

/* A command is left for the first run, since it may prompt or cost something. */
static void try_source(const struct secret *s)
{
	AUTO_STRV struct strv env = { 0 };
	struct err why;
	char *value;

	if (s->source == SECRET_FROM_COMMAND)
		return;
	strv_add_all(&env, (const char *const *)environ);
	value = secret_read(s, &(struct secret_caller){ .env = &env }, &why);
	if (!value)
		say("as things stand, a run %s", why.msg);
	secret_forget(value);
}

static int run_add(const struct args *args, struct err *e)
{
	AUTO_SECRET struct secret s = { .name = xstrdup(args->words.v[0]) };
	AUTO_FREE char *path = secret_path(s.name);
	AUTO_FREE char *hosts = NULL;
	bool existed;

	if (take_hosts(args, &s, e) < 0 || take_source(args, &s, e) < 0 || refuse_value(s.name, e) < 0 ||
	    refuse_value(s.from, e) < 0 || secret_check(&s, e) < 0 || refuse_expanded(&s, e) < 0)
		return args_refuse(args, "%s", e->msg);
	existed = file_exists(AT_FDCWD, path);
	if (secret_save(&s, e) < 0)
		return e->code;
	hosts = strv_join(&s.hosts, ", ");
	say("%s secret %s for %s; to use it: wks run --secret %s", existed ? "replaced" : "added", s.name,
	    hosts, s.name);
	try_source(&s);
	return 0;
}

static struct json_object *secret_json(const struct secret *s)
{
	struct json_object *json = json_object_new_object();

	json_set_text(json, "name", s->name);
	json_set_list(json, "hosts", &s->hosts);
	json_set_text(json, "source", secret_source_name(s->source));
	json_set_text(json, "from", s->from);
	return json;
}

static int run_ls(const struct args *args, struct err *e)
{
	static const struct column columns[] = {
		{ "NAME", 0 }, { "HOSTS", 0 }, { "SOURCE", 1 }, { "FROM", 0 }
	};
	AUTO_JSON struct json_object *list = json_object_new_array();
	AUTO_STRV struct strv names = { 0 };
	AUTO_BUF struct buf out = { 0 };
	struct table table = { .columns = columns, .column_count = COUNT(columns) };
	struct term term = term_of(STDOUT_FILENO);
	int status = 0;

	if (secret_names(&names, e) < 0)
		return e->code;
	for (size_t i = 0; i < names.n; i++) {
		AUTO_SECRET struct secret s = { 0 };

		if (secret_load(names.v[i], &s, e) < 0) {
			say("%s", e->msg);
			status = EXIT_FAILURE;
			continue;
		}
		json_object_array_add(list, secret_json(&s));
		table_add(&table, STYLE_PLAIN, xstrdup(s.name));
		table_add(&table, STYLE_PLAIN, strv_join(&s.hosts, ","));
		table_add(&table, STYLE_DIM, xstrdup(secret_source_name(s.source)));
		table_add(&table, STYLE_PLAIN, text_shown(s.from));
	}
	if (args_has(args, "json")) {
		print_json(list);
	} else if (table.count) {
		table_format(&table, &term, &out);
		print_buf(&out);
	} else if (!names.n) {
		say("there are no secrets; 'wks secret add' makes one");
	}
	table_free(&table);
	return status;
}

static int run_revoke(const struct args *args, struct err *e)
{
	if (secret_remove(args->words.v[0], e) < 0)
		return e->code;
	say("revoked secret %s; live runs lose it at their next request", args->words.v[0]);
	return 0;
}

const struct command cmd_secret_add = {
	.name = "secret add",
	.usage = "NAME",
	.summary = "Bind a secret to hosts and to where its value comes from",
	.flags =
		(const struct flag[]){
			{ "host", 0, "HOST", "A HOST[:PORT] that may receive it; may be repeated" },
			{ "from-env", 0, "VAR", "Read this variable of the calling shell at each run" },
			{ "from-file", 0, "FILE", "Read this file" },
			{ "from-command", 0, "CMD", "Run this shell line, such as 'gh auth token'" },
			{ 0 } },
	.min_words = 1,
	.max_words = 1,
	.run = run_add,
};

const struct command cmd_secret_ls = {
	.name = "secret ls",
	.usage = "",
	.summary = "List secrets, with their hosts and sources",
	.flags = (const struct flag[]){ { "json", 0, NULL, "Print them as JSON" }, { 0 } },
	.run = run_ls,
};

const struct command cmd_secret_revoke = {
	.name = "secret revoke",
	.usage = "NAME",
	.summary = "Forget a secret, in live runs too",
	.min_words = 1,
	.max_words = 1,
	.run = run_revoke,
};
