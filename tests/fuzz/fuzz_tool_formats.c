/* The package tools' settings files, the URLs in them, and appending to our own. */
#include "base/text.h"
#include "config/jsonc.h"
#include "config/url.h"
#include "proxy/tool_settings.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_url(const char *text)
{
	AUTO_FREE char *for_guest = NULL;
	struct url url, again;
	struct err e;

	if (url_parse(text, &url, &e) < 0)
		return;
	for_guest = url_for_guest(&url);
	if (url_parse(for_guest, &again, &e) < 0 || again.port != url.port ||
	    strchr(for_guest, '@') != strchr(again.path, '@'))
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_STRV struct strv env = { 0 }, found = { 0 };
	AUTO_JSON struct json_object *json = NULL;
	AUTO_BUF struct buf text = { 0 };
	struct err e;

	buf_add(&text, data, size);
	strv_add(&env, "A=b");
	npmrc_parse(buf_str(&text), &env, &found);
	pip_conf_parse(buf_str(&text), &found);
	cargo_toml_parse(buf_str(&text), &found);
	for (size_t i = 0; i < found.n; i++)
		check_url(strchr(found.v[i], '=') + 1);
	if (jsonc_append("f", &text, "a", "b", &e) == 0 &&
	    jsonc_parse("f", text.data, text.len, ARGV("z"), &json, &e) < 0 && !strstr(e.msg, "nested"))
		abort();
	return 0;
}
