#include "check.h"

#include <stdio.h>

#include "base/fs.h"
#include "base/text.h"
#include "config/jsonc.h"
#include "config/settings.h"

#define USER_FILE "home/config.json"
#define REPO_FILE "repo/.devcontainer/devcontainer.json"

static char top[32];
static struct settings settings, flags;
static struct trust_request trust;
static struct buf notes;
static struct err e;

static void put_wks(const char *path, const char *members)
{
	AUTO_FREE char *text = xformat("{\"customizations\": {\"wks\": {\n%s}}}", members);

	put_text(path, text);
}

static void add_note(void *ctx, const char *text)
{
	buf_puts(ctx, text);
}

static int load(void)
{
	settings_free(&settings);
	trust_request_free(&trust);
	return settings_load("repo", &flags, &settings, &trust,
			     &(struct progress){ .note = add_note, .ctx = &notes }, &e);
}

static void expect_settings(const char *wanted)
{
	AUTO_JSON struct json_object *json = NULL;

	if (load() < 0)
		fail_msg("%s", e.msg);
	json = settings_to_json(&settings);
	assert_string_equal(json_text(json), wanted);
}

static void expect_error(int result, const char *part)
{
	if (result >= 0 || !strstr(e.msg, part))
		fail_msg("wanted an error with \"%s\", got: %s", part, result < 0 ? e.msg : "success");
}

static int set_up(void **state)
{
	(void)state;
	snprintf(top, sizeof(top), "/tmp/wks-settings-XXXXXX");
	return !mkdtemp(top) || chdir(top) < 0 || mkdir("repo", 0700) < 0 ||
	       setenv("WKS_HOME", "home", 1) < 0 || setenv("HOME", "/home/me", 1) < 0 ||
	       unsetenv("WKS_ISOLATION") < 0;
}

static int tear_down(void **state)
{
	(void)state;
	settings_free(&settings);
	settings_free(&flags);
	trust_request_free(&trust);
	buf_free(&notes);
	return chdir("/") < 0 || tree_remove(AT_FDCWD, top) < 0;
}

static void expect_json(const char *text, size_t len, const char *wanted)
{
	AUTO_JSON struct json_object *json = NULL;

	if (jsonc_parse("f", text, len, NULL, &json, &e) < 0)
		fail_msg("%s: %s", text, e.msg);
	assert_string_equal(json_text(json), wanted);
}

static void json_reads_as_people_save_it(void **state)
{
	static const char *const cases[][2] = {
		{ "", "{}" },
		{ "\xef\xbb\xbf // nothing yet", "{}" },
		{ "\xef\xbb\xbf{\r\n\"a\": [1, 2,], // c\r\n}\r\n", "{\"a\":[1,2]}" },
		{ "{ // old Mac\r\"a\":\u00a0true\r}", "{\"a\":true}" },
		{ "{\"a\":1 /* x **/, \"b\":-2.5e0 /* caf\xe9 */}", "{\"a\":1,\"b\":-2.5}" },
		{ "{\"a\":\"http://x/*y*/,]\\\"\",\"b\":null}",
		  "{\"a\":\"http://x/*y*/,]\\\"\",\"b\":null}" },
		{ "{\"a\":[1],\"a\":[1]}", "{\"a\":[1]}" },
	};
	static const char little[] = "\xff\xfe{\0\"\0\xe9\0\x3d\xd8\x00\xde\"\0:\0[\0]\0}\0";
	static const char big[] = "\xfe\xff\0{\0\"\x20\xac\0\"\0:\0[\0]\0}";

	(void)state;
	for (size_t i = 0; i < COUNT(cases); i++)
		expect_json(cases[i][0], strlen(cases[i][0]), cases[i][1]);
	expect_json(little, sizeof(little) - 1, "{\"\u00e9\U0001f600\":[]}");
	expect_json(big, sizeof(big) - 1, "{\"\u20ac\":[]}");
}

static void json_errors_name_their_place(void **state)
{
	static const char *const cases[][2] = {
		{ "{\r\n \"\u00e9\": 1 \"b\": 2}", "f:2:9: expected a comma or }" },
		{ "{\"a\":1,\n\"a\":null}", "f:2:1: \"a\" is given twice" },
		{ "{\"a\":2G}", "f:1:6: this is not a number" },
		{ "{\"a\":012}", "f:1:6: this is not a number" },
		{ "{\"a\":NaN}", "f:1:6: this is not a number" },
		{ "{'a':1}", "f:1:2: text needs straight double quotes" },
		{ "{a:1}", "f:1:2: expected a key" },
		{ "{\"a\":[,]}", "f:1:7: expected a value" },
		{ "{\"a\":\"x\n\"}", "f:1:6: this text is not closed" },
		{ "{\"a\":\"x\\", "f:1:6: this text is not closed" },
		{ "{\"a\":\"C:\\Users\"}", "f:1:6: this text has a bad escape" },
		{ "{\"a\\u0000b\":1}", "f:1:2: text cannot hold" },
		{ "{\"a\":\"caf\xe9\"}", "f:1:6: this text is not UTF-8" },
		{ "{/*/", "f:1:2: this comment is not closed" },
		{ "{\"a\":1", "f:1:7: the file ends" },
		{ "{} {}", "f:1:4: expected nothing after" },
		{ "[]", "f:1:1: expected {" },
	};
	AUTO_BUF struct buf deep = { 0 };
	struct json_object *json;

	(void)state;
	for (size_t i = 0; i < COUNT(cases); i++)
		expect_error(jsonc_parse("f", cases[i][0], strlen(cases[i][0]), NULL, &json, &e),
			     cases[i][1]);
	expect_error(jsonc_parse("f", "{} \0{", 5, NULL, &json, &e), "f:1:4");
	for (int i = 0; i <= JSONC_DEPTH_MAX; i++)
		buf_puts(&deep, "{\"a\":");
	expect_error(jsonc_parse("f", deep.data, deep.len, NULL, &json, &e), "limit of 64 levels");
}

static void later_places_win_and_lists_add_up(void **state)
{
	(void)state;
	expect_settings("{}");
	assert_true(trust.granted);
	put_text(USER_FILE, "{\"$schema\": \"x\", \"cpus\": 2, \"memory\": \"1.5 GB\", \"disk\": null, "
			    "\"packages\": \"jq\","
			    "\"kernel\": \"~/vmlinux\", \"isolation\": \"NS\"}");
	put_wks(REPO_FILE, "\"cpus\": \"3\", \"disk\": 2147483648, \"packages\": [\"g++\", \"jq\"]");
	assert_int_equal(settings_set(&flags, "cpus", "4", &e), 0);
	assert_int_equal(settings_set(&flags, "include", ".env", &e), 0);
	expect_settings(
		"{\"isolation\":\"ns\",\"cpus\":\"4\",\"memory\":\"1610612736\",\"disk\":\"2147483648\","
		"\"packages\":[\"jq\",\"g++\"],\"include\":[\".env\"],\"kernel\":\"/home/me/vmlinux\"}");
	assert_true(trust.granted);
}

static void settings_survive_the_trip_to_another_process(void **state)
{
	AUTO_JSON struct json_object *json = NULL, *back = NULL;
	const char *text;

	(void)state;
	assert_int_equal(settings_set(&flags, "isolation", "kvm", &e), 0);
	assert_int_equal(settings_set(&flags, "memory", "1.1G", &e), 0);
	assert_int_equal(settings_set(&flags, "artifacts", "caf\xe9\n*", &e), 0);
	json = settings_to_json(&flags);
	text = json_text(json);
	back = json_read_own(text, strlen(text));
	assert_int_equal(settings_from_json(back, &settings, &e), 0);
	assert_int_equal(settings.isolation, ISOLATION_KVM);
	assert_int_equal(settings.memory, 1127 << 20);
	assert_string_equal(settings.artifacts.v[0], "caf\xe9\n*");
}

static void a_repo_only_raises_isolation(void **state)
{
	/* The user's choice, the repo's wish, the result. */
	static const char *const cases[][3] = {
		{ "auto", "ns", "auto" },         { "ns", "auto", "ns" }, { "ns", "vm", "vm" },
		{ "auto", "emulated", "vm" },     { "vm", "ns", "vm" },   { "vm", "emulated", "vm" },
		{ "emulated", "vm", "emulated" }, { "kvm", "vm", "kvm" }, { "emulated", "kvm", "kvm" },
	};

	(void)state;
	put_text(USER_FILE, "{\"isolation\": \"kvm\"}");
	for (size_t i = 0; i < COUNT(cases); i++) {
		AUTO_FREE char *wish = xformat("\"isolation\": \"%s\"", cases[i][1]);

		setenv("WKS_ISOLATION", cases[i][0], 1);
		put_wks(REPO_FILE, wish);
		assert_int_equal(load(), 0);
		assert_string_equal(isolation_name(settings.isolation), cases[i][2]);
	}
	assert_int_equal(settings_set(&flags, "isolation", "auto", &e), 0);
	expect_settings("{\"isolation\":\"auto\"}");
	setenv("WKS_ISOLATION", "docker", 1);
	expect_error(load(), "WKS_ISOLATION");
}

static void bad_settings_name_the_cause(void **state)
{
	static const char *const cases[][2] = {
		{ "\"memroy\": \"2G\"",
		  "devcontainer.json:2:1: unknown setting 'memroy'; did you mean 'memory'?" },
		{ "\"zebra\": 1", "man wks-config" },
		{ "\"kernel\": \"/boot/x\"", "a repo cannot set 'kernel'" },
		{ "\"mirror\": \"http://mirror.test\"", "a repo cannot set 'mirror'" },
		{ "\"mcp\": []", "mcp: expected an object" },
		{ "\"recipe\": \"node\"", "a repo cannot set 'recipe'" },
		{ "\"repos\": [\"https://git.test/a\"]", "not a URL" },
		{ "\"repos\": [\".\"]", "is this repo" },
		{ "\"tools\": [\"node, go\"]", "several words" },
		{ "\"tools\": [\"bin/node\"]", "nor its full path" },
		{ "\"services\": [\"docker\"]", ":2:1: services: expected an object" },
		{ "\"services\": {\n\"dokcer\": {}}",
		  ":3:1: services: unknown service 'dokcer'; did you mean 'docker'?" },
		{ "\"services\": {\"docker\": true}", "docker: expected an object" },
		{ "\"services\": {\"docker\": {\n\"size\": 1}}",
		  ":3:1: services: docker has no setting 'size'" },
		{ "\"cpus\": 0", "from 1 to 64" },
		{ "\"cpus\": 65", "from 1 to 64" },
		{ "\"cpus\": 1.5", "from 1 to 64" },
		{ "\"cpus\": 18446744073709551617", "from 1 to 64" },
		{ "\"cpus\": true", "cpus: expected one number" },
		{ "\"memory\": 4", "did you mean \"4G\"?" },
		{ "\"memory\": \"2048\"", "did you mean \"2048M\"?" },
		{ "\"memory\": \"255M\"", "not between" },
		{ "\"memory\": \"1,5G\"", "not a size" },
		{ "\"disk\": \"17T\"", "not between" },
		{ "\"isolation\": \"emulate\"", "did you mean 'emulated'?" },
		{ "\"packages\": [\"jq\",\n \"-oX=y\"]",
		  ":3:2: packages: '-oX=y' is not a Debian package name" },
		{ "\"packages\": [\"sudo-\"]", "not a Debian package name" },
		{ "\"packages\": \"jq zip\"", "several names" },
		{ "\"packages\": [null]", "expected a list of texts" },
		{ "\"include\": [\"a/../../b\"]", "leaves the repo" },
		{ "\"exclude\": [\"!keep\"]", "cannot be negated" },
		{ "\"artifacts\": [\"\"]", "names no file" },
		{ "\"cpus\": 1, \"cpus\": 2", "given twice" },
	};

	(void)state;
	for (size_t i = 0; i < COUNT(cases); i++) {
		put_wks(REPO_FILE, cases[i][0]);
		expect_error(load(), cases[i][1]);
	}
	put_text(REPO_FILE, "{\"wks\": {}}");
	expect_error(load(), "belong in \"customizations\"");
	put_text(REPO_FILE, "{\"customisations\": {\"wks\": {}}}");
	expect_error(load(), "belong in \"customizations\"");
	expect_error(settings_set(&flags, "kernel", "vmlinux", &e), "not a full path");
	expect_error(settings_set(&flags, "mirror", "http://a.test/x y", &e), "URL");
}

static void requests_wait_for_trust(void **state)
{
	bool had_any;

	(void)state;
	put_wks(REPO_FILE, "\"cpus\": 2, \"include\": [\".env\", \"\\u001b[2J\"]");
	expect_settings("{\"cpus\":\"2\"}");
	assert_false(trust.granted);
	assert_int_equal(trust.lines.n, 2);
	assert_null(strchr(trust.lines.v[0], '\x1b'));
	assert_int_equal(trust_grant("another", &trust, &e), 0);
	expect_settings("{\"cpus\":\"2\"}");
	assert_int_equal(trust_grant("repo", &trust, &e), 0);

	put_wks(REPO_FILE, "\"include\": [\"\\u001b[2J\", \".env\"] // reordered\n");
	expect_settings("{\"include\":[\"\\u001b[2J\",\".env\"]}");
	put_wks(REPO_FILE, "\"include\": [\"\\u001b[2J\", \".env\", \"*.pem\"]");
	expect_settings("{}");

	put_wks(REPO_FILE, "\"include\": [\".env\", \"\\u001b[2J\"]");
	assert_int_equal(trust_revoke("repo", &had_any, &e), 0);
	assert_true(had_any);
	expect_settings("{}");
}

static void the_repos_file_is_found_in_three_places(void **state)
{
	(void)state;
	put_text("repo/.devcontainer/a/devcontainer.json", "{\"name\": \"caf\xe9\", \"name\": \"twice\"}");
	put_text("repo/.devcontainer/broken/devcontainer.json", "{{ template }}");
	put_wks("repo/.devcontainer/b/devcontainer.json", "\"cpus\": 3");
	expect_settings("{\"cpus\":\"3\"}");
	put_wks("repo/.devcontainer/c/devcontainer.json", "");
	expect_error(load(), "(a, b, broken, c); choose one, as in --recipe a");
	put_wks("repo/.devcontainer.json", "\"cpus\": 2");
	expect_settings("{\"cpus\":\"2\"}");
	put_text(REPO_FILE, "");
	expect_settings("{}");
	assert_non_null(strstr(buf_str(&notes), "not the settings for wks in .devcontainer.json"));
	put_wks(REPO_FILE, "\"cpus\": 1");
	expect_settings("{\"cpus\":\"1\"}");
}

static void a_hostile_file_is_refused(void **state)
{
	const char *path = "repo/.devcontainer.json";

	(void)state;
	put_wks("outside.json", "\"cpus\": 1");
	put_wks("repo/inside.json", "\"cpus\": 2");
	assert_int_equal(symlink("inside.json", path), 0);
	expect_settings("{\"cpus\":\"2\"}");
	assert_int_equal(unlink(path) || symlink("../outside.json", path), 0);
	expect_error(load(), "leaves the repo");
	assert_int_equal(unlink(path) || mkfifo(path, 0600), 0);
	expect_error(load(), "not a regular file");
	assert_int_equal(unlink(path) || file_put(AT_FDCWD, path, "") || truncate(path, 1L << 33), 0);
	expect_error(load(), "larger than the limit");
}

static void a_later_service_replaces_its_namesake(void **state)
{
	(void)state;
	put_text(USER_FILE, "{\"services\": {\"docker\": {\"//\": \"mine\"}}}");
	put_wks(REPO_FILE, "\"services\": {\"docker\": { }}");
	expect_settings("{\"services\":[\"docker={}\"]}");
	assert_true(trust.granted);
	expect_error(settings_set(&flags, "services", "docker", &e), "expected an object");
	expect_error(settings_set(&flags, "defaultImage", "https://r.test/a", &e), "expected an image");
}

#define IN_REPO(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_REPO(json_reads_as_people_save_it),
		IN_REPO(json_errors_name_their_place),
		IN_REPO(later_places_win_and_lists_add_up),
		IN_REPO(settings_survive_the_trip_to_another_process),
		IN_REPO(a_repo_only_raises_isolation),
		IN_REPO(bad_settings_name_the_cause),
		IN_REPO(requests_wait_for_trust),
		IN_REPO(the_repos_file_is_found_in_three_places),
		IN_REPO(a_hostile_file_is_refused),
		IN_REPO(a_later_service_replaces_its_namesake),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
