#include "check.h"

#include "base/text.h"
#include "config/digest.h"
#include "recipe/reading.h"

static struct recipe recipe;
static struct err e;

/* In these tests, JSON is written with single quotes. */
static struct json_object *parsed(const char *text)
{
	AUTO_FREE char *copy = xstrdup(text);

	for (char *c = copy; (c = strchr(c, '\''));)
		*c = '"';
	return json_tokener_parse(copy);
}

static void read_and_merge(const char *file, const char *fragments)
{
	AUTO_JSON struct json_object *json = parsed(file), *label = parsed(fragments);
	struct reading in = { .r = &recipe, .file = "/r/.devcontainer.json", .e = &e };

	assert_true(json && label);
	recipe_free(&recipe);
	recipe =
		(struct recipe){ .root = xstrdup("/r"), .workspace = xstrdup("/w"), .folder = xstrdup("/w") };
	if (read_source(&in, json) < 0 || read_properties(&in, json) < 0 ||
	    recipe_merge(&recipe, label, &e) < 0)
		fail_msg("%s", e.msg);
}

static void the_file_wins_over_features_and_they_over_the_image(void **state)
{
	const struct steps *steps = &recipe.steps[STAGE_ON_CREATE];

	(void)state;
	read_and_merge(
		"{'containerUser': 'file', 'containerEnv': {'A': 'file'}, 'remoteEnv': {'R': null},"
		" 'onCreateCommand': 'c', 'hostRequirements': {'cpus': 2, 'memory': '4gb'}}",
		"[{'containerUser': 'image', 'remoteUser': 'first', 'containerEnv': {'A': '1', 'B': '2'},"
		"  'remoteEnv': {'R': '1'}, 'onCreateCommand': 'a', 'userEnvProbe': 'none'},"
		" {'id': 'f', 'containerEnv': {'PATH': '${PATH}:/f'}, 'onCreateCommand': ['b'],"
		"  'entrypoint': '/start', 'mounts': ['target=${containerWorkspaceFolder}/v']},"
		" {'remoteUser': 'last', 'hostRequirements': {'cpus': 8, 'memory': '1gb'}}]");
	assert_string_equal(recipe.container_user, "file");
	assert_string_equal(recipe.remote_user, "last");
	assert_int_equal(recipe.probe, PROBE_NONE);
	assert_words(&recipe.container_env, "A=file B=2");
	assert_words(&recipe.remote_env, "R");
	assert_words(&recipe.entrypoints, "/start");
	assert_words(&recipe.volumes, "/w/v");
	assert_int_equal(steps->n, 3);
	assert_string_equal(steps->v[0].origin, "onCreateCommand of the image");
	assert_string_equal(steps->v[1].origin, "onCreateCommand of the Feature f");
	assert_words(&steps->v[2].argv[0], "/bin/sh -c c");
	assert_int_equal(recipe.cpus, 8);
	assert_int_equal(recipe.memory, UINT64_C(4) << 30);
}

static void a_label_reaches_nothing_of_the_host(void **state)
{
	(void)state;
	setenv("MADE_UP", "value", 1);
	read_and_merge("{}", "[{'initializeCommand': 'x', 'forwardPorts': [22], 'privileged': true,"
			     "  'remoteEnv': {'A': '${localEnv:MADE_UP:none}'}, 'remoteUser': 7,"
			     "  'mounts': ['type=bind,src=/srv,dst=/h'], 'image': 'other'}, 3, null]");
	assert_words(&recipe.remote_env, "A=none");
	assert_int_equal(recipe.steps[STAGE_INITIALIZE].n + recipe.ports.n + recipe.binds.n, 0);
	assert_int_equal(recipe.host_variables.n, 0);
	assert_null(recipe.image);
	assert_int_equal(recipe.aside.n, 2 * 6);
	assert_true(strv_has(&recipe.aside, "mounts /h of the image"));
}

static void a_label_that_wants_docker_gets_the_sandboxs_own(void **state)
{
	(void)state;
	read_and_merge("{}", "[{'id': 'r.test/f/docker-in-docker:2', 'entrypoint': '/start-dockerd'}]");
	assert_true(recipe.docker && !recipe.entrypoints.n);
	read_and_merge("{}", "[{'mounts': ['type=bind,src=/var/run/docker.sock,dst=/d']}]");
	assert_true(recipe.docker && !recipe.binds.n);
}

static void remote_env_lies_over_the_containers(void **state)
{
	AUTO_STRV struct strv container = { 0 }, env = { 0 };

	(void)state;
	read_and_merge("{'remoteEnv': {'P': '${containerEnv:P}:/b', 'GONE': null, 'OLD': '${containerEnv:P}',"
		       " 'D': '${containerEnv:UNSET:d}${containerEnv:E:d}'}}",
		       "[]");
	STRV_ADD(&container, "P=/a", "GONE=1", "E=");
	recipe_remote_env(&recipe, &container, &env);
	assert_words(&env, "P=/a:/b E= OLD=/a D=d");
}

/* Grants from before there were recipes must go on counting. */
static void a_recipe_that_asks_nothing_leaves_the_hash_alone(void **state)
{
	AUTO_TRUST struct trust_request trust = { 0 };
	AUTO_STRV struct strv rules = { 0 };
	struct digest d;

	(void)state;
	read_and_merge("{'postCreateCommand': 'make', 'mounts': ['target=/v']}", "[]");
	strv_add(&rules, "a.test");
	trust_ask(&trust, "allow", "reach", &rules);
	recipe_ask(&recipe, &(struct settings){ 0 }, NULL, &trust);
	trust_decide("/r", &trust);
	digest_start(&d);
	digest_text(&d, "allow");
	digest_text(&d, "a.test");
	assert_string_equal(trust.hash, digest_end(&d).hex);
}

static void a_recipe_survives_the_trip_to_another_process(void **state)
{
	AUTO_JSON struct json_object *first = NULL, *sent = NULL, *second = NULL;
	AUTO_RECIPE struct recipe copy = { 0 };

	(void)state;
	read_and_merge(
		"{'dockerFile': 'D', 'features': {'./f': {}, 'docker-in-docker': {}}, 'init': true,"
		" 'remoteEnv': {'A': null, 'B': '='}, 'userEnvProbe': 'none', 'forwardPorts': [1],"
		" 'postStartCommand': {'a': 'x', 'b': ['y', '']}, 'mounts': ['type=bind,src=a,dst=/a'],"
		" 'hostRequirements': {'cpus': 1, 'memory': '1gb', 'storage': '2gb'}}",
		"[]");
	first = recipe_to_json(&recipe);
	sent = json_read_own(json_text(first), strlen(json_text(first)));
	assert_int_equal(recipe_from_json(sent, &copy, &e), 0);
	second = recipe_to_json(&copy);
	assert_string_equal(json_text(first), json_text(second));
	assert_words(&copy.binds, "/r/a /a");
	recipe_free(&recipe);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_file_wins_over_features_and_they_over_the_image),
		cmocka_unit_test(a_label_reaches_nothing_of_the_host),
		cmocka_unit_test(a_label_that_wants_docker_gets_the_sandboxs_own),
		cmocka_unit_test(remote_env_lies_over_the_containers),
		cmocka_unit_test(a_recipe_that_asks_nothing_leaves_the_hash_alone),
		cmocka_unit_test(a_recipe_survives_the_trip_to_another_process),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
