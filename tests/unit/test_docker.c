#include "packages.h"

#include "recipe/docker_services.h"

/* Single quotes stand for double ones. */
static struct recipe recipe_with(const char *services)
{
	AUTO_FREE char *text = xformat("{'service':'app','model':{'services':%s}}", services);

	for (char *quote = text; (quote = strchr(quote, '\''));)
		*quote = '"';
	return (struct recipe){ .workspace = xstrdup("/ws"), .compose = json_read_own(text, strlen(text)) };
}

static void loaded_images_always_have_a_tag(void **state)
{
	static const char *const cases[][2] = {
		{ "redis", "redis:latest" },
		{ "localhost:5000/a/b", "localhost:5000/a/b:latest" },
		{ "localhost:5000/b:7", "localhost:5000/b:7" },
		{ "redis@sha256:ab", "redis:sha256-ab" },
		{ "localhost:5000/b:7@sha256:ab", "localhost:5000/b:sha256-ab" },
	};

	(void)state;
	for (size_t i = 0; i < COUNT(cases); i++) {
		AUTO_FREE char *name = services_local_name(cases[i][0]);

		assert_string_equal(name, cases[i][1]);
	}
}

static void each_kind_of_network_learns_the_workspace_name(void **state)
{
	AUTO_RECIPE struct recipe r =
		recipe_with("{'a':{'extra_hosts':['x:10.0.0.1']},'b':{'extra_hosts':{}},"
			    "'c':{'network_mode':'host'},'d':{'network_mode':'service:a'}}");
	AUTO_RECIPE struct recipe expected = recipe_with("{'a':{'extra_hosts':['x:10.0.0.1','app:198.18.0.1']"
							 "},'b':{'extra_hosts':{'app':'198.18.0.1'}},"
							 "'c':{'network_mode':'host','volumes':['/etc/hosts:/"
							 "etc/hosts:ro']},'d':{'network_mode':'service:a'}}");
	AUTO_JSON struct json_object *model = services_model(&r, false);

	(void)state;
	assert_string_equal(json_text(model), json_text(json_get(expected.compose, "model")));
}

static void the_host_pulls_what_is_not_built_inside(void **state)
{
	AUTO_RECIPE struct recipe r = recipe_with(
		"{'db':{'image':'postgres:17'},'worker':{'image':'mine:latest'},'web':{'image':'mine','build'"
		":"
		"{'context':'/ws','args':{'V':'22'},'additional_contexts':{'docs':'/ws/docs'}}}}");
	AUTO_STRV struct strv images = { 0 };
	AUTO_FREE char *list = NULL;
	struct err e;

	(void)state;
	assert_true(services_images(".", &r, &images, &e) < 0);
	assert_contains(e.msg, "the service web");
	put_text("Dockerfile", "ARG V=20\nFROM node:$V\nCOPY --from=docs . .\n");
	assert_int_equal(services_images(".", &r, &images, &e), 0);
	list = strv_join(&images, " ");
	assert_string_equal(list, "node:22 postgres:17");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(loaded_images_always_have_a_tag),
		cmocka_unit_test(each_kind_of_network_learns_the_workspace_name),
		HOME_TEST(the_host_pulls_what_is_not_built_inside),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
