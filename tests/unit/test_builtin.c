#include "check.h"

#include "base/fs.h"
#include "base/text.h"
#include "recipe/builtin.h"

static char top[] = "/tmp/wks-builtin-XXXXXX";

static void put(const char *name, const char *text)
{
	AUTO_FREE char *path = xformat("%s/%s", top, name);

	put_executable(path, text);
}

static void put_program(const char *name, const char *answer)
{
	AUTO_FREE char *script = xformat("#!/bin/sh\necho %s\n", answer);

	put(name, script);
}

static int start(void **state)
{
	(void)state;
	assert_non_null(mkdtemp(top));
	put_program(".nvm/versions/node/v22.9.0/bin/node", "v22.9.0");
	put_program(".nvm/versions/node/v22.10.1/bin/node", "v22.10.1");
	put_program("bin/node", "v18.1.0");
	put_program("repo/bin/node", "v16.0.0");
	put_program("shims/node", "v14.0.0");
	put_program(".pyenv/versions/3.9.2/bin/python3", "Python 3.9.2");
	put_program("sdk/go1.21.4/bin/go", "go version go1.21.4 linux/amd64");
	put_program(".rustup/toolchains/stable-x86_64-gnu/bin/rustc", "rustc 1.90.0");
	put_program(".rustup/toolchains/nightly-x86_64-gnu/bin/rustc", "rustc 1.93.0-nightly");
	return 0;
}

static int stop(void **state)
{
	(void)state;
	return tree_remove(AT_FDCWD, top);
}

static void pins_are_named_and_matched(void **state)
{
	static const struct {
		const char *recipe, *file, *text, *note, *tool;
	} cases[] = {
		{ "node", ".nvmrc", "v20\n", NULL, NULL },
		{ "node", ".nvmrc", "lts/*\n", NULL, NULL },
		{ "node", ".nvmrc", "\xef\xbb\xbf# why\r\nlts/jod\r\n", "node 22,", "/v22.10.1/bin/node" },
		{ "browser", ".node-version", "22.9", "node 22.9,", "/v22.9.0/bin/node" },
		{ "node", ".nvmrc", "18", "node 18,", "/bin/node" },
		{ "node", ".nvmrc", "2", "--tool node", NULL },
		{ "node", ".nvmrc", "16", "--tool node", NULL },
		{ "node", ".nvmrc", "14", "--tool node", NULL },
		{ "node", "package.json", "{\"engines\":{\"node\":\">=18\"}}", NULL, NULL },
		{ "node", "package.json", "{\"engines\":{\"node\":\">=21\"}}", "21 or later",
		  "/v22.10.1/bin/node" },
		{ "node", "package.json", "{\"engines\":{\"node\":\"^20.1.0\"}}", NULL, NULL },
		{ "python", ".python-version", "3.9\n", "python 3.9,", "/3.9.2/bin/python3" },
		{ "go", "go.mod", "module m\ngo 1.20\ntoolchain go1.21.1\n", "go 1.21,", "/go1.21.4/bin/go" },
		{ "go", "go.mod", "module m\n\ngo 1.24.0\n", NULL, NULL },
		{ "go", "go.mod", "module m\n\ngo 1.21\n", NULL, NULL },
		{ "go", "go.mod", "module m\n\ngo 1.99\n", "1.99 or later", NULL },
		{ "rust", "rust-toolchain.toml", "[toolchain]\nchannel = \"1.90\"", "rust 1.90,",
		  "/stable-x86_64-gnu/bin/rustc" },
		{ "rust", "rust-toolchain", "nightly\n", "rust nightly,", "/nightly-x86_64-gnu/bin/rustc" },
		{ "base", ".nvmrc", "22", NULL, NULL },
	};
	AUTO_FREE char *root = xformat("%s/repo", top);
	AUTO_STRV struct strv env = { 0 };

	(void)state;
	strv_addf(&env, "HOME=%s", top);
	strv_addf(&env, "PATH=%s/repo/bin:%s/shims:%s/bin", top, top, top);
	for (size_t i = 0; i < COUNT(cases); i++) {
		AUTO_FREE char *name = xformat("repo/%s", cases[i].file), *path = xformat("%s/%s", top, name);
		AUTO_STRV struct strv tools = { 0 }, notes = { 0 };

		put(name, cases[i].text);
		builtin_pins(cases[i].recipe, root, &env, &tools, &notes);
		if (notes.n != !!cases[i].note || tools.n != !!cases[i].tool ||
		    (notes.n && !strstr(notes.v[0], cases[i].note)) ||
		    (tools.n && !text_ends(tools.v[0], cases[i].tool)))
			fail_msg("%s: %s", cases[i].text, notes.n ? notes.v[0] : "no note");
		assert_int_equal(unlink(path), 0);
	}
}

static struct digest_text key_of(const char *root)
{
	AUTO_STRV struct strv env = { 0 };
	struct digest d;

	strv_addf(&env, "HOME=%s", top);
	digest_start(&d);
	builtin_pins_digest("node", root, &env, &d);
	return digest_end(&d);
}

static void a_version_installed_later_changes_the_key(void **state)
{
	AUTO_FREE char *root = xformat("%s/later", top), *versions = xformat("%s/.nvm/versions/node", top);
	struct digest_text before;

	(void)state;
	put("later/.nvmrc", "12");
	assert_int_equal(utimensat(AT_FDCWD, versions, (struct timespec[2]){ 0 }, 0), 0);
	before = key_of(root);
	assert_string_equal(before.hex, key_of(root).hex);
	put_program(".nvm/versions/node/v12.0.0/bin/node", "v12.0.0");
	assert_string_not_equal(before.hex, key_of(root).hex);
}

static void a_tools_settings_do_not_decide(void **state)
{
	static const char *const steps[][3] = {
		{ "mixed/package.json", "{\"workspaces\": [\"a\"]}", "node" },
		{ "mixed/pyproject.toml", "[tool.ruff]\n# [project]\n[projects]\n", "node" },
		{ "mixed/pyproject.toml", "[tool.ruff]\r\n[tool.poetry.dependencies]\r\n", "python" },
		{ "mixed/pyproject.toml", "\xef\xbb\xbf[project]", "python" },
		{ "mixed/Cargo.toml", "", "rust" },
		{ "mixed/yarn.lock", "", "node" },
		{ "mixed/package.json", "{}", "rust" },
	};
	AUTO_FREE char *root = xformat("%s/mixed", top);
	const char *reason;

	(void)state;
	for (size_t i = 0; i < COUNT(steps); i++) {
		put(steps[i][0], steps[i][1]);
		assert_string_equal(builtin_choose(root, &reason), steps[i][2]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(pins_are_named_and_matched),
		cmocka_unit_test(a_version_installed_later_changes_the_key),
		cmocka_unit_test(a_tools_settings_do_not_decide),
	};

	return cmocka_run_group_tests(tests, start, stop);
}
