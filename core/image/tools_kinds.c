/* tools_kinds.c: what each kind of program needs around it. */
#include <glob.h>

#include "config/jsonc.h"
#include "image/tools_parcel.h"

#define DEBIAN_MODULES "/usr/share/nodejs"

struct program {
	const char *found, *real;
	const char *prefix; /* two levels above it: "/usr" for /usr/bin/node */
	int depth; /* 0: it is wanted for itself; more: as an interpreter */
};

static char *add_program(struct parcel *p, const char *name, int depth, struct err *e);

static bool has(const char *folder, const char *name)
{
	AUTO_FREE char *path = xformat("%s/%s", folder, name);

	return file_exists(AT_FDCWD, path);
}

static int add_all(struct parcel *p, const char *folder, const char *const *names, const char *const *skip,
		   struct err *e)
{
	for (; *names; names++)
		if (parcel_add(p, folder, *names, skip, e) < 0)
			return e->code;
	return 0;
}

static int add_matches(struct parcel *p, const char *folder, const char *pattern, struct err *e)
{
	AUTO_FREE char *whole = xformat("%s/%s", folder, pattern);
	glob_t found = { 0 };
	int r = 0;

	glob(whole, 0, NULL, &found);
	for (size_t i = 0; r == 0 && i < found.gl_pathc; i++)
		r = parcel_add(p, found.gl_pathv[i], "", ARGV("__pycache__"), e);
	globfree(&found);
	return r;
}

/* Programs of the same prefix that belong with it. Those that the user names go before them. */
static int add_companions(struct parcel *p, const struct program *program, const char *const *names,
			  struct err *e)
{
	for (; !program->depth && *names; names++) {
		AUTO_FREE char *path = xformat("%s/bin/%s", program->prefix, *names), *real = NULL;
		AUTO_FREE char *link = xformat(TOOLS_BIN "/%s", *names);

		if (access(path, X_OK) < 0 || strv_has(&p->links, link) || strv_has(p->query->names, *names))
			continue;
		real = add_program(p, path, 1, e);
		if (!real)
			return e->code;
		parcel_expose(p, *names, real);
		parcel_link(p, path, real);
	}
	return 0;
}

static int add_package(struct parcel *p, const char *folder, struct err *e);

/* Looks where node would, but never above the outermost node_modules. */
static int add_dependency(struct parcel *p, const char *from, const char *name, struct err *e)
{
	AUTO_FREE char *folder = xstrdup(from);

	while (path_is_plain(name)) {
		AUTO_FREE char *path = xformat("%s/node_modules/%s", folder, name),
			       *real = realpath(path, NULL);

		if (real && strstr(real, "/node_modules/") && !tool_in_repo(p->query, real)) {
			parcel_link(p, path, real);
			return add_package(p, real, e);
		}
		if (!strstr(folder, "/node_modules"))
			break;
		*strrchr(folder, '/') = '\0';
	}
	return 0;
}

/* Each package that was seen is listed among the folders with a closing slash. */
static int add_package(struct parcel *p, const char *folder, struct err *e)
{
	static const char *const lists[] = { "dependencies", "optionalDependencies", "peerDependencies" };
	AUTO_FREE char *file = xformat("%s/package.json", folder), *mark = xformat("%s/", folder);
	AUTO_JSON struct json_object *manifest = NULL;
	AUTO_BUF struct buf text = { 0 };
	bool nested = false;
	struct err ignored;

	if (strv_has(&p->folders, mark))
		return 0;
	for (size_t i = 0; !nested && i < p->folders.n; i++)
		nested = text_ends(p->folders.v[i], "/") && text_after(folder, p->folders.v[i]);
	strv_add(&p->folders, mark);
	if (!nested && parcel_add(p, folder, "", NULL, e) < 0)
		return e->code;
	if (file_read(AT_FDCWD, file, JSONC_SIZE_MAX, &text, &ignored) < 0 ||
	    jsonc_parse(file, buf_str(&text), text.len, ARGV("dependencies"), &manifest, &ignored) < 0)
		return 0;
	for (size_t i = 0; i < COUNT(lists); i++) {
		struct json_object *list = json_get(manifest, lists[i]);
		struct json_object_iter at;

		if (!json_object_is_type(list, json_type_object))
			continue;
		json_object_object_foreachC(list, at)
		{
			if (add_dependency(p, folder, at.key, e) < 0)
				return e->code;
		}
	}
	return 0;
}

static void add_spare(struct parcel *p, const char *inside, const char *path)
{
	strv_add(&p->spares, inside);
	strv_addf(&p->spares, TOOLS_HOST "%s", path);
}

static int add_node(struct parcel *p, const struct program *node, struct err *e)
{
	/* Debian's build reads parts of itself from fixed paths. */
	static const char *const parts[] = { "acorn", "acorn-walk", "cjs-module-lexer", "minimatch",
					     "undici" };

	for (size_t i = 0; text_is(node->prefix, "/usr") && i < COUNT(parts); i++) {
		AUTO_FREE char *path = xformat(DEBIAN_MODULES "/%s", parts[i]);

		if (parcel_add(p, path, "", NULL, e) < 0)
			return e->code;
		if (file_exists(AT_FDCWD, path))
			add_spare(p, path, path);
	}
	if (node->depth) {
		add_spare(p, "/usr/bin/node", node->real);
		return 0;
	}
	parcel_expose(p, "node", node->real);
	if (parcel_add(p, node->prefix, "include/node", ARGV("archs"), e) < 0)
		return e->code;
	return add_companions(p, node, ARGV("npm", "npx", "corepack"), e);
}

static int add_go(struct parcel *p, const struct program *go, struct err *e)
{
	if (add_all(p, go->prefix, ARGV("VERSION", "go.env", "lib", "pkg", "src"),
		    ARGV("testdata", "*_test.go"), e) < 0)
		return e->code;
	return add_companions(p, go, ARGV("go", "gofmt"), e);
}

static int add_rust(struct parcel *p, const struct program *rust, struct err *e)
{
	if (parcel_add(p, rust->prefix, "lib/rustlib", ARGV("multirust-*"), e) < 0 ||
	    add_matches(p, rust->prefix, "libexec/rust-*", e) < 0)
		return e->code;
	return add_companions(
		p, rust,
		ARGV("rustc", "cargo", "rustdoc", "rustfmt", "cargo-fmt", "cargo-clippy", "clippy-driver"),
		e);
}

/* A virtual environment is known by the path that its python was called by. */
static int add_venv(struct parcel *p, const struct program *python, struct err *e)
{
	AUTO_FREE char *bin = path_parent(python->found), *above = xformat("%s/..", bin);
	AUTO_FREE char *venv = realpath(above, NULL), *home = path_parent(python->real);

	if (!venv || !has(venv, "pyvenv.cfg"))
		return 0;
	strv_addf(&p->texts, TOOLS_HOST "%s/pyvenv.cfg", venv);
	strv_addf(&p->texts, "home = " TOOLS_HOST "%s\ninclude-system-site-packages = false\n", home);
	return add_matches(p, venv, "lib/python*", e) < 0 || parcel_add(p, venv, "lib64", NULL, e) < 0
		       ? e->code
		       : 1;
}

/* `library` is such as "lib/python3.12". Of the installed packages it brings pip alone, unless a script needs
 * them. */
static int add_python(struct parcel *p, const struct program *python, const char *library, struct err *e)
{
	AUTO_FREE char *packages = xformat("%s/%s/site-packages", python->prefix, library);
	AUTO_FREE char *headers = xformat("include/%s", path_base(library));
	const int in_venv = add_venv(p, python, e);

	if (in_venv < 0 ||
	    add_all(p, python->prefix, ARGV(library, headers),
		    ARGV("site-packages", "test", "idlelib", "sitecustomize.*", "*.opt-?.pyc", "*.a"), e) < 0)
		return e->code;
	if (!python->depth) {
		parcel_expose(p, "python3", python->real);
		return add_matches(p, packages, "pip", e) < 0 ? e->code
							      : add_matches(p, packages, "pip-*-info", e);
	}
	if (in_venv)
		return 0;
	return parcel_add(p, packages, "", NULL, e) < 0
		       ? e->code
		       : parcel_add(p, python->prefix, "lib/python3/dist-packages", NULL, e);
}

static char *python_library(const struct program *program)
{
	for (const char *const *lib = ARGV("lib", "lib64"); *lib; lib++) {
		AUTO_FREE char *library = xformat("%s/%s", *lib, path_base(program->real));
		AUTO_FREE char *landmark = xformat("%s/os.py", library);

		if (has(program->prefix, landmark))
			return TAKE(library);
	}
	return NULL;
}

static int add_surroundings(struct parcel *p, const struct program *program, struct err *e)
{
	const char *name = path_base(program->real);
	AUTO_FREE char *package = package_around(program->real), *library = python_library(program);

	if (package && add_package(p, package, e) < 0)
		return e->code;
	if (text_after(program->real, DEBIAN_MODULES "/"))
		return parcel_add(p, DEBIAN_MODULES, "", NULL, e);
	if (text_is(name, "node") || text_is(name, "nodejs"))
		return add_node(p, program, e);
	if ((text_is(name, "go") || text_is(name, "gofmt")) && has(program->prefix, "pkg/tool"))
		return add_go(p, program, e);
	if ((text_after(name, "rust") || text_after(name, "cargo")) && has(program->prefix, "lib/rustlib"))
		return add_rust(p, program, e);
	return library ? add_python(p, program, library, e) : 0;
}

/* The copy names the copy of its interpreter. The shell alone is the image's. */
static int add_script(struct parcel *p, const struct program *script, const struct shebang *line,
		      struct err *e)
{
	const char *name = path_base(script->real);
	const bool is_npm = text_is(name, "npm-cli.js") || text_is(name, "npx-cli.js");
	AUTO_FREE char *interpreter = NULL, *own_node = NULL, *folder = path_parent(script->found);

	if (text_is(path_base(line->interpreter), "sh"))
		return parcel_add_file(p, script->real, e);
	if (script->depth == TOOL_SCRIPT_DEPTH_MAX)
		return err_msg(e, -ELOOP, "its interpreters are scripts more than %d deep",
			       TOOL_SCRIPT_DEPTH_MAX);
	/* A version manager puts that one first on the PATH when it starts the script. */
	if (text_is(line->interpreter, "node") && has(folder, "node"))
		own_node = xformat("%s/node", folder);
	interpreter = add_program(p, own_node ? own_node : line->interpreter, script->depth + 1, e);
	if (!interpreter || parcel_add_file(p, script->real, e) < 0)
		return e->code;
	if (is_npm)
		parcel_expose(p, "node", interpreter);
	strv_add(&p->scripts, script->real);
	strv_addf(&p->scripts, "#!%s" TOOLS_HOST "%s%s%s",
		  strpbrk(line->arguments, " \t") && *line->interpreter != '/' ? "/usr/bin/env -S " : "",
		  interpreter, *line->arguments ? " " : "", line->arguments);
	return 0;
}

/* Returns the path to start it by. */
static char *add_program(struct parcel *p, const char *name, int depth, struct err *e)
{
	AUTO_FREE char *found = tool_find(p->query, name, e), *real = found ? realpath(found, NULL) : NULL;
	AUTO_FREE char *bin = NULL, *prefix = NULL, *called = NULL, *call_folder = NULL;
	AUTO_SHEBANG struct shebang line = { 0 };
	struct program program;

	if (!real) {
		if (found)
			err_set(e, -errno, "find %s", found);
		return NULL;
	}
	if (text_is(path_base(real), "snap")) {
		err_msg(e, -ENOTSUP,
			"it is a snap; give the path of the program itself, under /snap/NAME/current");
		return NULL;
	}
	bin = path_parent(real);
	prefix = path_parent(bin);
	program = (struct program){ found, real, prefix, depth };
	line = shebang_read(real);
	if (!line.interpreter)
		strv_add(&p->programs, real);
	if ((line.interpreter ? add_script(p, &program, &line, e) : parcel_add_file(p, real, e)) < 0 ||
	    add_surroundings(p, &program, e) < 0)
		return NULL;
	called = path_parent(found);
	call_folder = realpath(called, NULL);
	if (!call_folder || !has(call_folder, "../pyvenv.cfg"))
		return TAKE(real);
	free(called);
	called = xformat("%s/%s", call_folder, path_base(found));
	parcel_link(p, called, real);
	return TAKE(called);
}

int parcel_add_tool(struct parcel *p, const char *name, struct err *e)
{
	AUTO_FREE char *path = add_program(p, name, 0, e);

	if (!path)
		return e->code;
	parcel_expose(p, path_base(name), path);
	return 0;
}
