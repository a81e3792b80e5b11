/* The bytes as an agent's profile, and as the user's settings for each built-in one. */
#include <assert.h>

#include "agent/profile.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void make_settings(const struct profile *p, const struct buf *users)
{
	const struct furnishing f = { .profile = p,
				      .login = &(struct login){ .kind = "a" },
				      .workspace = "/a \"b\"",
				      .placeholder = "short",
				      .mcp = &(struct strv){ 0 } };
	struct json_object *rules = json_get(p->json, "settings");

	for (size_t i = 0; i < json_length(rules); i++) {
		AUTO_BUF struct buf made = { 0 };
		struct err e;

		profile_settings(&f, json_object_array_get_idx(rules, i), users, &made, &e);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct profile built_in[2];
	AUTO_PROFILE struct profile given = { 0 };
	AUTO_STRV struct strv argv = { 0 }, out = { 0 };
	AUTO_BUF struct buf text = { 0 };
	struct err e;

	buf_add(&text, data, size);
	for (size_t i = 0; i < COUNT(built_in); i++) {
		if (!built_in[i].json)
			profile_load(i ? "codex" : "claude", &built_in[i], &e);
		assert(built_in[i].json);
		make_settings(&built_in[i], &text);
	}
	free(profile_toml_text(&text, "model_provider"));
	if (profile_parse("fuzz", buf_str(&text), size, &given.json, &e) < 0)
		return 0;
	make_settings(&given, &(struct buf){ 0 });
	STRV_ADD(&argv, "agent", "--model", "big", "-p");
	profile_command(&given, &argv, &out);
	assert(out.n >= argv.n);
	profile_continuation(&given, &argv, &out);
	return 0;
}
