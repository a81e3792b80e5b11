#include <stdio.h>

#include "config/apt_host.h"
#include "policy_fixture.h"

static char top[PATH_MAX];

static void set_path(const char *name, const char *path)
{
	AUTO_FREE char *full = xformat("%s/%s", top, path);

	strv_setenv(&user_env, name, full);
}

static int enter(void **state)
{
	static char repo[PATH_MAX + 8];

	forget_policy(state);
	if (scratch_home_enter(state) < 0 || !getcwd(top, sizeof(top)))
		return -1;
	stpcpy(stpcpy(repo, top), "/repo");
	repo_root = repo;
	set_path("HOME", "home");
	set_path("PATH", "usr/bin");
	return 0;
}

static void assert_guest_has(const char *name, const char *value)
{
	AUTO_STRV struct strv env = { 0 };
	const char *found;

	policy_guest_env(policy, &env);
	found = strv_getenv(&env, name);
	assert_string_equal(found ? found : "unset", value);
	for (size_t i = 0; i < env.n; i++)
		assert_null(strstr(env.v[i], "made-up"));
}

TEST(npm_allows_downloads_from_the_users_registries)
{
	strv_setenv(&user_env, "TEAM", "team.test");
	put_executable("home/.npmrc",
		       "\ufeff; mine\r\nregistry = \"https://me:made-up@npm.test/r/\" ; note\r\n"
		       "@team:registry=https://${TEAM}\r\n//npm.test/r/"
		       ":_authToken=made-up\r\n#registry=http://old.test\r\n");
	use(ARGV("@npm"), NULL, NULL);
	ALLOWED("GET", "https://npm.test/r/@a%2fb", "https://npm.test/r/a/-/a-1.tgz",
		"https://team.test/@team%2fa");
	ALLOWED("POST", "https://npm.test/r/-/npm/v1/security/advisories/bulk");
	DENIED("PUT", "https://npm.test/r/a", "https://team.test/a");
	DENIED("GET", "https://npm.test/other", "http://npm.test/r/a", "http://old.test/");
	assert_string_equal(decide("GET", "https://team.test/").rule, "@npm");
	assert_true(permits(NULL, "https://npm.test", "10.0.0.1"));
	assert_false(permits(NULL, "https://other.test", "10.0.0.1"));
	assert_guest_has("NPM_CONFIG_REGISTRY", "https://npm.test/r/");
	assert_guest_has("npm_config_@team:registry", "https://team.test");
	use(ARGV("*"), ARGV("@npm"), NULL);
	DENIED("PUT", "https://npm.test/r/a");
	assert_guest_has("NPM_CONFIG_REGISTRY", "unset");
}

TEST(a_repos_npmrc_opens_nothing)
{
	put_executable("home/.npmrc", "registry=https://npm.test\n");
	put_executable("repo/.npmrc", "registry=http://10.0.0.1\n@x:registry=http://x.test\n");
	use(ARGV("@npm"), NULL, NULL);
	DENIED(NULL, "http://10.0.0.1", "http://x.test");
	assert_guest_has("NPM_CONFIG_REGISTRY", "unset");
	put_executable("repo/bin/npm", "#!/bin/sh\necho http://x.test\n");
	set_path("PATH", "repo/bin");
	strv_setenv(&user_env, "NPM_CONFIG_USERCONFIG", "repo/.npmrc");
	use(NULL, NULL, NULL);
	assert_int_equal(policy_add(policy, VERDICT_ALLOW, "@npm", &e), -ENOENT);
	assert_contains(e.msg, "NPM_CONFIG_REGISTRY");
}

TEST(npm_settings_have_npms_order)
{
	put_executable("usr/bin/node", "");
	put_executable("usr/bin/npm",
		       "#!/bin/sh\necho >> \"$HOME.asked\"\ntest \"$PWD\" = / && echo https://asked.test/\n");
	for (int i = 0; i < 2; i++) {
		struct stat st;

		use(ARGV("@npm"), NULL, NULL);
		assert_guest_has("NPM_CONFIG_REGISTRY", "https://asked.test/");
		assert_true(stat("home.asked", &st) == 0 && st.st_size == 1);
	}
	for (const char *const *file = ARGV("usr/npmrc", "usr/etc/npmrc", "home/.npmrc"); *file; file++) {
		AUTO_FREE char *line = xformat("registry=https://npm.test/%s", *file);

		put_executable(*file, line);
		use(ARGV("@npm"), NULL, NULL);
		assert_guest_has("NPM_CONFIG_REGISTRY", strchr(line, '=') + 1);
	}
	strv_setenv(&user_env, "npm_config_registry", "http://127.0.0.2:4873/");
	use(ARGV("@npm"), NULL, NULL);
	assert_guest_has("NPM_CONFIG_REGISTRY", "http://" HOST_ALIAS ":4873/");
	assert_string_equal(decide("GET", "http://" HOST_ALIAS ":4873/a").route_host, "127.0.0.2");
	assert_true(permits(NULL, "http://" HOST_ALIAS ":4873", "127.0.0.2"));
	assert_false(permits(NULL, "http://" HOST_ALIAS ":4873", "10.0.0.1"));
	DENIED(NULL, "http://" HOST_ALIAS ":22");
}

TEST(apt_covers_the_images_mirror)
{
	char url[] = "http://me:made-up@127.0.0.1:3142/debian/";
	const struct settings settings = { .mirror = url };
	AUTO_MIRRORS struct mirrors mirrors = { 0 };

	policy = policy_new(&settings, &user_env, NULL, &e);
	assert_int_equal(policy_add(policy, VERDICT_ALLOW, "@apt", &e), 0);
	assert_int_equal(mirrors_choose(url, &mirrors, &e), 0);
	assert_made(mirrors_for_guest(&mirrors),
		    "deb http://" HOST_ALIAS ":3142/debian " DEBIAN_SUITE " main\n");
	ALLOWED("GET", "http://" HOST_ALIAS ":3142/debian/pool/main/g/g%2b%2b_1%3a2%7e3.deb");
	DENIED("GET", "http://" HOST_ALIAS ":3142/admin");
	assert_true(permits(NULL, "http://" HOST_ALIAS ":3142", "127.0.0.1"));
}

TEST(pypi_follows_pip)
{
	strv_setenv(&user_env, "PIP_CONFIG_FILE", "/dev/null");
	use(ARGV("@pypi"), NULL, NULL);
	ALLOWED("GET", "https://pypi.org/simple/a/", "https://files.pythonhosted.org/packages/a.whl");
	DENIED("POST", "https://upload.pypi.org/legacy/", "https://pypi.org/legacy/");
	assert_false(permits(NULL, "https://pypi.org", "10.0.0.1"));
	set_path("PIP_CONFIG_FILE", "pip.conf");
	put_executable(
		"pip.conf",
		"[install]\r\nindex_url: http://me:made-up@localhost:81/py/simple/\r\nextra-index-url =\r\n"
		"  https://a.test/x/+simple\r\n# no\r\n  https://b.test\r\n[global]\r\nindex-url = "
		"https://c.test\r\n");
	use(ARGV("@pypi"), NULL, NULL);
	ALLOWED("GET", "http://localhost:81/py/packages/a.whl", "https://a.test/y/+f/a.whl",
		"https://b.test/a");
	DENIED("GET", "http://localhost:81/admin", "https://c.test/", "https://pypi.org/");
	assert_guest_has("PIP_INDEX_URL", "http://" HOST_ALIAS ":81/py/simple/");
	assert_guest_has("PIP_EXTRA_INDEX_URL", "https://a.test/x/+simple https://b.test");
	assert_guest_has("PIP_TRUSTED_HOST", HOST_ALIAS);
	use(ARGV("*"), ARGV("@pypi"), NULL);
	DENIED(NULL, "https://pypi.org", "https://b.test");
}

TEST(go_and_cargo_follow_their_settings)
{
	use(ARGV("@go", "@crates"), NULL, NULL);
	ALLOWED("GET", "https://proxy.golang.org/a/@v/list", "https://sum.golang.org/latest",
		"https://index.crates.io/config.json");
	DENIED("PUT", "https://crates.io/api/v1/crates/new");
	DENIED("GET", "https://storage.googleapis.com/other/a");
	put_executable("home/.config/go/env",
		       "GOPROXY=https://me:made-up@go.test/p|file:///x,b.test,direct\nGOSUMDB=off\n");
	put_executable("home/.cargo/config.toml",
		       "[source.crates-io]\nreplace-with = 'm'\n[source.\"m\"] # ours\n"
		       "registry = \"sparse+https://m.test/index/\"\n[registries]\n"
		       "my-own = { token = \"made-up\", index = \"https://git.test/i.git\" }\n");
	use(ARGV("@go", "@crates"), NULL, NULL);
	ALLOWED("GET", "https://go.test/p/a", "https://b.test/a", "https://m.test/dl/a",
		"https://git.test/i.git/info/refs");
	ALLOWED("POST", "https://git.test/i.git/git-upload-pack");
	DENIED("GET", "https://proxy.golang.org/a", "https://sum.golang.org/latest",
	       "https://git.test/other");
	assert_guest_has("GOPROXY", "https://go.test/p,https://b.test,direct");
	assert_guest_has("GOSUMDB", "off");
	assert_guest_has("CARGO_REGISTRIES_MY_OWN_INDEX", "https://git.test/i.git");
}

TEST(github_reads_and_models_answer)
{
	strv_setenv(&user_env, "OPENAI_BASE_URL", "http://localhost:11434/v1");
	use(ARGV("@github", "@models"), NULL, NULL);
	ALLOWED("GET", "https://github.com/a/b.git/info/refs?service=git-upload-pack",
		"https://api.github.com/user");
	ALLOWED("POST", "https://github.com/a/b.git/git-upload-pack", "http://localhost:11434/v1/responses");
	DENIED("POST", "https://github.com/a/b.git/git-receive-pack", "https://api.github.com/graphql",
	       "https://github.com/a/b.git/git-receive-pack;/git-upload-pack",
	       "https://api.openai.com/v1/responses");
	ALLOWED(NULL, "https://api.anthropic.com", "https://generativelanguage.googleapis.com");
	assert_guest_has("OPENAI_BASE_URL", "http://" HOST_ALIAS ":11434/v1");
}

TEST(appending_keeps_comments_and_layout)
{
	static const char *const cases[][2] = {
		{ "", "{\n  \"allow\": [\"b.test\"]\n}\n" },
		{ "// mine", "// mine\n{\n  \"allow\": [\"b.test\"]\n}\n" },
		{ "{}", "{\n  \"allow\": [\"b.test\"]\n}" },
		{ "{ \"cpus\": 2 }", "{ \"cpus\": 2, \"allow\": [\"b.test\"] }" },
		{ "\ufeff{\r\n\t\"cpus\": 2 // ]\r\n}",
		  "\ufeff{\r\n\t\"cpus\": 2, // ]\r\n\t\"allow\": [\"b.test\"]\r\n}" },
		{ "{\"allow\": [\n  \"a.test\", // why\n]}",
		  "{\"allow\": [\n  \"a.test\", // why\n  \"b.test\",\n]}" },
		{ "{\"allow\": [/* none */]}", "{\"allow\": [\"b.test\"/* none */]}" },
		{ "{\"allow\": \"a.test\"}", "{\"allow\": [\"a.test\", \"b.test\"]}" },
		{ "{\"allow\": null, \"deny\": []}", "{\"allow\": [\"b.test\"], \"deny\": []}" },
		{ "{\"allow\": [\"b.test\"]}", "{\"allow\": [\"b.test\"]}" },
		{ "{\"allow\": [" },
	};
	struct stat st;

	assert_int_equal(settings_append("allow", "a b c", &e), -EINVAL);
	assert_int_equal(settings_append("allow", "b.test", &e), 0);
	assert_true(rename("config.json", "linked") == 0 && symlink("linked", "config.json") == 0);
	for (size_t i = 0; i < COUNT(cases); i++) {
		AUTO_BUF struct buf text = { 0 };

		put_executable("linked", cases[i][0]);
		assert_int_equal(settings_append("allow", "b.test", &e), cases[i][1] ? 0 : -EINVAL);
		assert_int_equal(file_read(AT_FDCWD, "linked", 1000, &text, &e), 0);
		assert_string_equal(buf_str(&text), cases[i][cases[i][1] != NULL]);
		assert_true(stat("linked", &st) == 0 && (st.st_mode & 0777) == 0700);
	}
}

#define PRESET_TEST(test) cmocka_unit_test_setup_teardown(test, enter, scratch_home_leave)

int main(void)
{
	const struct CMUnitTest tests[] = {
		PRESET_TEST(npm_allows_downloads_from_the_users_registries),
		PRESET_TEST(a_repos_npmrc_opens_nothing),
		PRESET_TEST(npm_settings_have_npms_order),
		PRESET_TEST(apt_covers_the_images_mirror),
		PRESET_TEST(pypi_follows_pip),
		PRESET_TEST(go_and_cargo_follow_their_settings),
		PRESET_TEST(github_reads_and_models_answer),
		PRESET_TEST(appending_keeps_comments_and_layout),
	};

	return cmocka_run_group_tests(tests, NULL, forget_policy);
}
