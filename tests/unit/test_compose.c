#include "check.h"

#include "base/fs.h"
#include "recipe/compose_state.h"
#include "repo/git.h"

static char *top, *root;
static struct compose_query query;
static struct strv env, include;
static struct recipe r;
static struct err e;

static void put(const char *name, const char *text)
{
	AUTO_FREE char *path = path_absolute(root, name);

	put_text(path, text);
}

static int start(void **state)
{
	(void)state;
	top = xstrdup("/tmp/wks-compose-XXXXXX");
	assert_non_null(mkdtemp(top));
	setenv("WKS_HOME", top, 1);
	root = xformat("%s/App", top);
	put(".gitignore", "*.local\n/.env\n");
	assert_int_equal(git_check(&(struct git){ .dir = root }, ARGV("init", "-q"), NULL, NULL, &e), 0);
	query = (struct compose_query){ .root = root, .service = "app", .env = &env, .include = &include };
	return 0;
}

static int stop(void **state)
{
	(void)state;
	tree_remove(AT_FDCWD, top);
	free(top);
	free(root);
	strv_free(&query.files);
	strv_free(&query.run_services);
	strv_free(&env);
	strv_free(&include);
	recipe_free(&r);
	r = (struct recipe){ 0 };
	return 0;
}

static void add(const char *name, const char *text)
{
	put(name, text);
	strv_own(&query.files, path_absolute(root, name));
}

static int attempt(void)
{
	recipe_free(&r);
	r = (struct recipe){ 0 };
	return compose_resolve(&query, &r, &e);
}

static void resolve(void)
{
	if (attempt() < 0)
		fail_msg("%s", e.msg);
}

static void has(const char *text, const char *part)
{
	if (!text || !strstr(text, part))
		fail_msg("'%s' lacks '%s'", text ?: "(null)", part);
}

/* Compares part of the model, with ' for each " of the JSON. */
static void model_is(const char *pointer, const char *expected)
{
	AUTO_FREE char *text = xstrdup(expected);
	AUTO_JSON struct json_object *wanted = NULL;
	struct json_object *found = NULL;

	for (char *p = text; (p = strchr(p, '\''));)
		*p = '"';
	wanted = json_tokener_parse(text);
	assert_true(wanted || text_is(text, "null"));
	json_pointer_get(json_get(r.compose, "model"), pointer, &found);
	if (!json_object_equal(found, wanted))
		fail_msg("%s is %s", pointer, json_object_to_json_string(found));
}

static void the_workspace_comes_from_its_service(void **state)
{
	(void)state;
	strv_add(&env, "HOME=/home/u");
	add(".devcontainer/c.yml",
	    "\xef\xbb\xbfservices:\r\n  app:\r\n    build: {context: .., target: dev, args: [A=1]}\n"
	    "    user: 1000\n    privileged: true\n    environment: {N: 1.10, B: yes}\n"
	    "    volumes: ['../..:/workspaces:cached', 'deps:/deps', '~/.m2:/m2', "
	    "'/var/run/docker.sock:/s', '../a:/workspaces/App/a']\n");
	resolve();
	assert_string_equal(r.workspace, "/workspaces/App");
	assert_string_equal(r.build.context, root);
	has(r.build.file, "/App/Dockerfile");
	assert_string_equal(r.build.target, "dev");
	assert_string_equal(r.container_user, "1000");
	assert_words(&r.build.args, "A=1");
	assert_words(&r.container_env, "N=1.10 B=yes");
	assert_words(&r.volumes, "/deps");
	assert_words(&r.binds, "/home/u/.m2 /m2");
	assert_words(&r.host_variables, "HOME");
	assert_true(r.docker && !r.compose && !r.unusable && strv_has(&r.aside, "services.app.privileged"));
}

static void variables_are_filled_in(void **state)
{
	(void)state;
	STRV_ADD(&env, "SET=s", "EMPTY=", "KEPT=k");
	put("d/.env", "# note\r\nexport OWN = 'a$b' # c\r\nTWO=\"${OWN}\\n\\$\"\nBARE=x#y # z\n");
	add("d/c.yml",
	    "services:\n  db: {image: i, command: 'echo $$X $SET'}\n  app:\n    image: i\n"
	    "    environment:\n    - A=${SET:-d}${EMPTY:-d}${EMPTY-d}${NONE-${SET:+p}{}}$NONE$$5$\n"
	    "    - B=$TWO$BARE\n    - KEPT\n    - GONE\n");
	resolve();
	assert_words(&r.container_env, "A=sdp{}$5$ B=a$b\n$x#y KEPT=k");
	assert_words(&r.host_variables, "SET EMPTY NONE KEPT GONE");
	has(r.warnings.v[0], "NONE is not set");
	model_is("/services/db/command", "'echo $$X s'");
}

static void files_merge(void **state)
{
	(void)state;
	put("lib/base.yml", "services: {base: {build: ., command: [a], environment: [A=1, B=1]}}");
	put("sub/c.yml", "services: {extra: {image: $TAG, volumes: ['./d:/d']}}");
	put("sub/.env", "TAG=t");
	add("a.yml",
	    "include: [sub/c.yml]\nx-a: &a {user: u, tty: true}\nservices:\n"
	    "  app: {image: i, volumes: ['.:/w']}\n"
	    "  db:\n    <<: [*a, {user: v}]\n    tty: false\n    extends: {file: lib/base.yml, service: "
	    "base}\n"
	    "    ports: ['127.0.0.1:1-2:3-4/udp']\n    dns: [a]\n    cap_add: [A]\n    volumes: ['a:/d']\n");
	add("o/b.yml",
	    "services:\n  db:\n    command: [b]\n    environment: {B: 2, A: !reset null}\n"
	    "    ports: [5]\n    dns: !reset []\n    cap_add: !override [B]\n    volumes: ['./b:/d:ro']\n");
	resolve();
	model_is("/services/db", "{'build':{'context':'/w/"
				 "lib'},'command':['b'],'environment':{'B':'2'},'user':'u','tty':false,"
				 "'cap_add':['B'],'ports':[{'host_ip':'127.0.0.1','target':3,'published':'1',"
				 "'protocol':'udp'},"
				 "{'host_ip':'127.0.0.1','target':4,'published':'2','protocol':'udp'},{'"
				 "target':5,'protocol':'tcp'}],"
				 "'volumes':[{'type':'bind','source':'/w/b','target':'/d','read_only':true,"
				 "'bind':{'create_host_path':true}}]}");
	model_is("/services/extra/image", "'t'");
	model_is("/services/extra/volumes/0/source", "'/w/sub/d'");
}

static void only_what_is_needed_starts(void **state)
{
	(void)state;
	add(".devcontainer/c.yml",
	    "services:\n  app: {image: i, network_mode: 'service:db', links: ['cache:kv'], volumes: "
	    "['v:/v']}\n"
	    "  db: {image: i, ports: [1], depends_on: [app]}\n  cache: {image: i, profiles: [p]}\n"
	    "  side: {image: i, network_mode: 'service:app', volumes: ['v:/x', '/srv/d:/d']}\n"
	    "  tool: {image: i, profiles: [p]}\n");
	resolve();
	assert_string_equal(json_get_text(r.compose, "project"), "app_devcontainer");
	assert_string_equal(r.workspace, "/workspaces/App");
	model_is("/services/db", "{'image':'i','network_mode':'host'}");
	model_is("/services/cache", "{'image':'i','networks':{'default':{'aliases':['kv']}}}");
	model_is("/services/side/network_mode", "'host'");
	model_is("/services/side/volumes/0/source", "'/v'");
	model_is("/services/side/volumes/1/source", "'/var/lib/wks-binds/0'");
	assert_words(&r.binds, "/srv/d /var/lib/wks-binds/0");
	model_is("/services/tool", "null");
	strv_add(&query.run_services, "tool");
	resolve();
	model_is("/services/tool", "{'image':'i'}");
	model_is("/services/db/image", "'i'");
	model_is("/services/side", "null");
}

static void ignored_files_need_include(void **state)
{
	(void)state;
	put("a.local", "KEY=hidden\n");
	put("plain.env", "KEY=open\nMORE=1\n");
	put(".env", "TAG=hidden\n");
	add("c.yml", "services:\n  app: {image: 'i$TAG', env_file: a.local}\n"
		     "  db: {image: i, env_file: [plain.env, a.local]}\n");
	resolve();
	has(r.unusable, "c.yml:2:35: git ignores a.local");
	has(r.unusable, "`include`");
	has(r.warnings.v[0], "git ignores .env");
	assert_string_equal(r.image, "i");
	assert_int_equal(r.container_env.n, 0);
	STRV_ADD(&include, "*.local", ".env");
	resolve();
	assert_null(r.unusable);
	assert_string_equal(r.image, "ihidden");
	assert_words(&r.container_env, "KEY=hidden");
	model_is("/services/db",
		 "{'image':'i','environment':{'MORE':'1'},'env_file':['/workspaces/App/a.local']}");
}

static void nothing_outside_the_repo_is_read(void **state)
{
	AUTO_FREE char *link = xformat("%s/link", root);

	(void)state;
	put("../outside", "KEY=hidden\n");
	assert_int_equal(symlink("../outside", link), 0);
	for (const char *const *name = ARGV("../outside", "link", ".git/config"); *name; name++) {
		AUTO_FREE char *text = xformat("services: {app: {image: i, env_file: %s}}", *name);

		strv_free(&query.files);
		add("c.yml", text);
		resolve();
		has(r.unusable, "outside the repo");
		assert_int_equal(r.container_env.n, 0);
	}
}

static void variables_cannot_hide_a_bind(void **state)
{
	(void)state;
	STRV_ADD(&env, "DATA=/srv", "ON=db");
	add("c.yml", "services: {app: {image: i, volumes: ['${DATA}:/d']}}");
	resolve();
	assert_words(&r.binds, "/srv /d");
	query.env = NULL;
	resolve();
	assert_words(&r.binds, "${DATA}:/d /d");
	query.env = &env;
	put("c.yml", "services:\n  app: {image: i, depends_on: ['${ON:-app}']}\n"
		     "  db: {image: i, profiles: [p], volumes: ['/srv:/d']}");
	assert_int_equal(attempt(), -EPERM);
	has(e.msg, "/srv");
}

static void errors_say_where(void **state)
{
	static const char *const cases[][2] = {
		{ "services:\n  app:\n\timage: i", "c.yml:3:1: " },
		{ "services:\n  app: *x", "c.yml:2:8: no anchor" },
		{ "a: &a [*a]", "c.yml:1:8: no anchor" },
		{ "a: 1\nb: \xff", "c.yml:2:4: " },
		{ "a: 1\na: 2", "c.yml:2:1: the key 'a' is given twice" },
		{ "", "nothing under `services`" },
		{ "services: {web: {image: i}}", "one of: web" },
		{ "services: {app: {}}", "c.yml:1:17: the service app needs an image" },
		{ "services: {app: {image: '${A'}}", "c.yml:1:25: expected }" },
		{ "services: {app: {image: 'archive:/x'}}", "must come from a registry" },
		{ "services: {app: {image: i, ports: [x]}}", "c.yml:1:36: expected" },
		{ "services: {app: {image: i, depends_on: [x]}}", "c.yml:1:41: the Compose files have no" },
		{ "services: {app: {extends: app}}", "goes in a circle" },
		{ "include: [c.yml]", "goes in a circle" },
		{ "include: [/etc/hosts]", "c.yml:1:11: /etc/hosts is outside" },
	};
	AUTO_BUF struct buf bomb = { 0 }, deep = { 0 };

	(void)state;
	add("c.yml", "services: {app: {image: '${A:?pick one}'}}");
	resolve();
	has(r.unusable, "c.yml:1:25: the variable A needs a value: pick one");
	for (size_t i = 0; i < COUNT(cases); i++) {
		put("c.yml", cases[i][0]);
		assert_true(attempt() < 0);
		has(e.msg, cases[i][1]);
	}
	buf_puts(&bomb, "a0: &a0 [x]\n");
	for (int i = 0; i < 40; i++) {
		buf_printf(&bomb, "a%d: &a%d [*a%d, *a%d]\n", i + 1, i + 1, i, i);
		buf_puts(&deep, "[[[");
	}
	put("c.yml", bomb.data);
	assert_int_equal(attempt(), -E2BIG);
	put("c.yml", deep.data);
	assert_int_equal(attempt(), -E2BIG);
	strv_addf(&query.files, "%s/absent.yml", root);
	resolve();
	has(r.unusable, "absent.yml is missing");
}

static void an_ignored_compose_file_needs_include(void **state)
{
	(void)state;
	add("c.yml", "services: {app: {image: i}}");
	resolve();
	assert_true(!r.docker && !r.compose);
	add("c.local", "services: {app: {environment: {KEY: mine}}}");
	assert_int_equal(attempt(), -EPERM);
	has(e.msg, "`include`");
	strv_add(&include, "c.local");
	resolve();
	assert_words(&r.container_env, "KEY=mine");
}

static void side_services_name_nothing_of_the_hosts(void **state)
{
	(void)state;
	add("c.yml", "services: {app: {image: i}, db: {image: 'archive:/a.tar'}}");
	assert_int_equal(attempt(), -EINVAL);
	has(e.msg, "from a registry");
	put("c.yml",
	    "services: {app: {image: i}, db: {volumes: ['v:/v'], build: {additional_contexts: "
	    "[a=./lib, 'b=docker-image://i']}}}\nvolumes: {v: {driver_opts: {o: bind, device: ./data}}}");
	resolve();
	model_is("/services/db/build/additional_contexts",
		 "{'a': '/workspaces/App/lib', 'b': 'docker-image://i'}");
	model_is("/volumes/v/driver_opts/device", "'/workspaces/App/data'");
	put("key.local", "");
	put("c.yml",
	    "services: {app: {image: i}, db: {image: i, secrets: [s]}}\nsecrets: {s: {file: key.local}}");
	resolve();
	has(r.unusable, "--include key.local");
	strv_add(&include, "key.local");
	resolve();
	assert_null(r.unusable);
	put("c.yml",
	    "services: {app: {image: i}, db: {image: i, secrets: [s]}}\nsecrets: {s: {environment: S}}");
	resolve();
	has(r.unusable, "secrets.s cannot come from `environment`");
}

static void private_build_arguments_are_listed(void **state)
{
	(void)state;
	STRV_ADD(&env, "MINE=1", "BARE=2", "OTHER=3");
	strv_add(&include, ".env");
	put(".env", "FILED=4\nUNUSED=5\n");
	add("c.yml", "services:\n  app: {build: {args: [A=$MINE, BARE, P=1]}, environment: {O: $OTHER}}\n"
		     "  base: {profiles: [no], build: {args: {B: x$FILED}}}\n  db: {extends: base, profiles: "
		     "!reset []}\n");
	resolve();
	assert_words(&r.build_variables, "MINE BARE FILED");
}

int main(void)
{
#define IN_REPO(name) cmocka_unit_test_setup_teardown(name, start, stop)
	const struct CMUnitTest tests[] = {
		IN_REPO(the_workspace_comes_from_its_service),
		IN_REPO(variables_are_filled_in),
		IN_REPO(files_merge),
		IN_REPO(only_what_is_needed_starts),
		IN_REPO(ignored_files_need_include),
		IN_REPO(nothing_outside_the_repo_is_read),
		IN_REPO(variables_cannot_hide_a_bind),
		IN_REPO(errors_say_where),
		IN_REPO(an_ignored_compose_file_needs_include),
		IN_REPO(side_services_name_nothing_of_the_hosts),
		IN_REPO(private_build_arguments_are_listed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
