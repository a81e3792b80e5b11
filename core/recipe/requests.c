/* requests.c: what in a recipe reaches past the sandbox, and so needs the user's trust.
 *
 * The requests come from the recipe as it would be used, with the user's variables filled in, so that no
 * trick with variables makes it reach further than was shown. Their values are then masked again. */
#include <ctype.h>

#include "base/fs.h"
#include "base/text.h"
#include "config/digest.h"
#include "config/services.h"
#include "image/oci.h"
#include "recipe/context.h"
#include "recipe/docker_services.h"
#include "recipe/dockerfile.h"
#include "recipe/reading.h"

/* A shorter value is no secret, and would be found in any text. */
enum { MASKED_MIN = 4 };
enum { SCRIPT_MAX = 1 << 20, SCRIPTS_MAX = 64 };

enum kind { PULL, FEATURE, BUILD, READ, VARIABLE, BIND, PORT, INITIALIZE, SCRIPT, KINDS };

static const struct {
	const char *name, *wish;
} kinds[KINDS] = {
	[PULL] = { "recipe.image", "pull the image" },
	[FEATURE] = { "recipe.feature", "fetch the Feature" },
	[BUILD] = { "recipe.build", "let its image build fetch from any public host" },
	[READ] = { "recipe.read", "read outside the repo" },
	[VARIABLE] = { "recipe.variable", "read your variable" },
	[BIND] = { "recipe.bind", "copy into the sandbox" },
	[PORT] = { "recipe.port", "forward a port to this machine" },
	[INITIALIZE] = { "recipe.initialize", "run on this machine, outside any sandbox" },
	[SCRIPT] = { "recipe.script", "run there, as it is now, the script" },
};

char *recipe_mask(const struct recipe *r, const struct strv *env, const char *text)
{
	AUTO_STRV struct strv found = { 0 }; /* pairs: a name, then its value */
	AUTO_BUF struct buf out = { 0 };

	for (size_t i = 0; env && i < r->host_variables.n; i++) {
		const char *value = strv_getenv(env, r->host_variables.v[i]);

		if (value && strlen(value) >= MASKED_MIN && strstr(text, value))
			STRV_ADD(&found, r->host_variables.v[i], value);
	}
	while (*text) {
		const char *name = NULL;
		size_t len = 1;

		for (size_t i = 0; i < found.n; i += 2)
			if (text_after(text, found.v[i + 1]) && strlen(found.v[i + 1]) > len) {
				name = found.v[i];
				len = strlen(found.v[i + 1]);
			}
		if (name)
			buf_printf(&out, "${%s}", name);
		else
			buf_putc(&out, *text);
		text += len;
	}
	return buf_take(&out);
}

/* With symlinks followed, as far as it exists. */
static char *real_path(const char *path)
{
	AUTO_FREE char *known = xstrdup(path), *real = NULL;
	char *slash;

	while (!(real = realpath(known, NULL)) && (slash = strrchr(known, '/')))
		*slash = '\0';
	return real ? xformat("%s%s", real, path + strlen(known)) : xstrdup(path);
}

static void ask_if_outside(const struct recipe *r, const char *path, struct strv *asks)
{
	AUTO_FREE char *real = real_path(path), *root = real_path(r->root);

	if (!path_under(real, root) && !path_under(real, r->root))
		strv_add(&asks[READ], real);
}

/* A new tag of the same repository asks nothing again. */
static void ask_to_pull(const char *reference, struct strv *list)
{
	struct err ignored;
	char *repository = oci_repository(reference, &ignored);

	strv_own(list, repository ? repository : xstrdup(reference));
}

static void ask_for_feature(const struct recipe *r, const char *id, struct strv *asks)
{
	AUTO_FREE char *text = xstrdup(id);

	if (*id == '.') {
		AUTO_FREE char *folder = path_parent(r->file), *path = xformat("%s/%s", folder, id);
		AUTO_FREE char *tidy = path_tidy(path);

		ask_if_outside(r, file_exists(AT_FDCWD, path) ? path : tidy, asks);
	} else if (strstr(id, "://") || !strchr(id, '/')) {
		strv_add(&asks[FEATURE], id);
	} else {
		for (char *c = text; *c; c++)
			*c = (char)tolower((unsigned char)*c);
		ask_to_pull(text, &asks[FEATURE]);
	}
}

static void ask_for_services(struct json_object *services, struct strv *asks)
{
	json_object_object_foreach (services, name, service) {
		(void)name;
		if (json_get(service, "build"))
			strv_add(&asks[BUILD], "");
		else if (json_get_text(service, "image"))
			ask_to_pull(json_get_text(service, "image"), &asks[PULL]);
	}
}

/* The host pulls them, with the user's credentials. A Dockerfile that cannot be read builds nothing. */
static void ask_for_bases(const struct recipe *r, struct strv *asks)
{
	AUTO_DOCKERFILE_NEEDS struct dockerfile_needs needs = { 0 };
	struct err ignored;
	AUTO_FREE char *file = r->build.file ? context_confine(r->root, r, r->build.file, &ignored) : NULL;
	AUTO_STRV struct strv images = { 0 };
	AUTO_BUF struct buf text = { 0 };

	if (file && dockerfile_read(&r->build, &text, &needs, &ignored) == 0)
		strv_add_all(&images, strv_items(&needs.images));
	services_images(r->root, r, &images, &ignored);
	for (size_t i = 0; i < images.n; i++)
		ask_to_pull(images.v[i], &asks[PULL]);
}

static void note_registries(struct recipe *r, const struct strv *names)
{
	for (size_t i = 0; i < names->n; i++) {
		/* A Feature's short id names no server. */
		char *server = strchr(names->v[i], '/') ? oci_server(names->v[i]) : NULL;

		if (server)
			strv_own(&r->registries, server);
	}
	strv_sort(&r->registries);
}

static void ask_to_give(const struct recipe *r, struct trust_request *trust)
{
	AUTO_STRV struct strv names = { 0 };

	strv_add_all(&names, strv_items(&r->build_variables));
	strv_sort(&names);
	for (size_t i = 0; i < names.n; i++) {
		AUTO_FREE char *shown = text_shown(names.v[i]);

		STRV_ADD(&trust->subjects, "recipe.give", names.v[i]);
		strv_addf(&trust->lines, "give %s to its image build", shown);
	}
}

static bool needs_packages(const struct recipe *r, const struct settings *settings)
{
	AUTO_FREE char *folder = imports_folder(r->root);
	AUTO_STRV struct strv imports = { 0 };

	dir_list(AT_FDCWD, folder, &imports);
	for (size_t i = 0; i < settings->services.n; i++)
		if (!text_after(settings->services.v[i], "docker="))
			return true;
	return settings->packages.n || r->databases || imports.n;
}

static void ask_for_image(const struct recipe *r, const struct settings *settings, struct strv *asks)
{
	struct json_object *services = json_get(json_get(r->compose, "model"), "services");
	const char *archive = r->image ? text_after(r->image, "archive:") : NULL;

	if (archive)
		ask_if_outside(r, archive, asks);
	else if (r->image)
		ask_to_pull(r->image, &asks[PULL]);
	if (r->build.file || r->features || (r->image && needs_packages(r, settings)))
		strv_add(&asks[BUILD], "");
	if (r->build.file) {
		ask_if_outside(r, r->build.file, asks);
		ask_if_outside(r, r->build.context, asks);
	}
	if (r->features && r->file) {
		json_object_object_foreach (r->features, id, options) {
			(void)options;
			ask_for_feature(r, id, asks);
		}
	}
	for (size_t i = 0; i < r->compose_files.n; i++)
		ask_if_outside(r, r->compose_files.v[i], asks);
	if (json_object_is_type(services, json_type_object))
		ask_for_services(services, asks);
}

static bool is_script(const char *path, const struct buf *text)
{
	for (const char *const *end = ARGV("sh", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl"); *end;
	     end++)
		if (text_ends(path, *end))
			return true;
	return text_after(buf_str(text), "#!") || access(path, X_OK) == 0;
}

/* The command's text stays the same when a script that it names is rewritten. Past the limits on what is
 * read, a script goes by its size and time. */
static void ask_for_scripts(const struct recipe *r, const char *line, struct strv *list)
{
	for (size_t len; *line; line += len ? len : 1) {
		AUTO_FREE char *word = NULL, *path = NULL, *tidy = NULL;
		AUTO_BUF struct buf text = { 0 };
		struct err ignored;
		struct digest stamp;
		int status;

		len = strcspn(line, " \t\n;&|<>()'\"=`");
		word = xstrndup(line, len);
		path = *word == '/' ? xstrdup(word) : xformat("%s/%s", r->root, word);
		tidy = path_tidy(path);
		if (!len || !path_under(tidy, r->root))
			continue;
		status = file_read(AT_FDCWD, path, list->n < SCRIPTS_MAX ? SCRIPT_MAX : 0, &text, &ignored);
		if (status == 0 && is_script(path, &text)) {
			strv_addf(list, "%s (sha256 %.32s)", tidy + strlen(r->root) + 1,
				  digest_of(buf_str(&text), text.len).hex);
		} else if (status == -EFBIG && is_script(path, &text)) {
			digest_start(&stamp);
			digest_file_stamp(&stamp, path);
			strv_addf(list, "%s (size and time %.32s)", tidy + strlen(r->root) + 1,
				  digest_end(&stamp).hex);
		}
	}
}

static void ask_to_initialize(const struct recipe *r, const struct strv *argv, struct strv *asks)
{
	strv_own(&asks[INITIALIZE], text_command(strv_items(argv)));
	for (size_t i = 0; i < argv->n; i++)
		ask_for_scripts(r, argv->v[i], &asks[SCRIPT]);
}

void recipe_pin_binds(struct recipe *r)
{
	for (size_t i = 0; i < r->binds.n; i += 2)
		text_replace(&r->binds.v[i], real_path(r->binds.v[i]));
}

static void ask_for_host(const struct recipe *r, struct strv *asks)
{
	const struct steps *steps = &r->steps[STAGE_INITIALIZE];

	strv_add_all(&asks[VARIABLE], strv_items(&r->host_variables));
	strv_add_all(&asks[PORT], strv_items(&r->ports));
	for (size_t i = 0; i < r->binds.n; i += 2)
		strv_add(&asks[BIND], r->binds.v[i]);
	for (size_t i = 0; i < steps->n; i++)
		for (size_t k = 0; k < steps->v[i].names.n; k++)
			ask_to_initialize(r, &steps->v[i].argv[k], asks);
}

void recipe_ask(struct recipe *r, const struct settings *settings, const struct strv *env,
		struct trust_request *trust)
{
	struct strv asks[KINDS] = { 0 };

	ask_for_image(r, settings, asks);
	ask_for_bases(r, asks);
	ask_for_host(r, asks);
	note_registries(r, &asks[PULL]);
	note_registries(r, &asks[FEATURE]);
	for (enum kind kind = PULL; kind < KINDS; kind++) {
		for (size_t i = 0; kind != VARIABLE && i < asks[kind].n; i++)
			text_replace(&asks[kind].v[i], recipe_mask(r, env, asks[kind].v[i]));
		trust_ask(trust, kinds[kind].name, kinds[kind].wish, &asks[kind]);
		strv_free(&asks[kind]);
	}
	ask_to_give(r, trust);
}
