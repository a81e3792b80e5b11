#include "agent/mcp.h"
#include "base/text.h"
#include "config/mcp.h"
#include "wire/mcp.h"

/* No name or URL that the setting allows needs an escape, so they are filled into the template's text. */
static struct json_object *entry_of(struct json_object *rule, const char *name, const char *url)
{
	const char *const values[][2] = { { "${bridge}", MCP_BRIDGE },
					  { "${name}", name },
					  { "${url}", url } };
	const char *text = json_text(json_get(rule, url ? "mcpHttp" : "mcpStdio"));
	AUTO_BUF struct buf filled = { 0 };

	while (*text) {
		size_t i = 0;

		while (i < COUNT(values) && !(values[i][1] && text_after(text, values[i][0])))
			i++;
		if (i == COUNT(values)) {
			buf_putc(&filled, *text++);
			continue;
		}
		buf_puts(&filled, values[i][1]);
		text += strlen(values[i][0]);
	}
	return json_read_own(buf_str(&filled), filled.len);
}

/* Texts, numbers, booleans and lists of them are written alike in JSON and TOML. */
static void add_table(const char *member, const char *name, struct json_object *entry, struct buf *file)
{
	buf_printf(file, "[%s.%s]\n", member, name);
	json_object_object_foreach (entry, key, value)
		buf_printf(file, "%s = %s\n", key, json_text(value));
}

void mcp_register(struct json_object *rule, const struct strv *servers, struct buf *file)
{
	const char *member = json_get_text(rule, "mcpMember");
	AUTO_JSON struct json_object *json = NULL, *entries = NULL;

	if (!member || !servers || !servers->n)
		return;
	entries = json_object_new_object();
	if (text_ends(json_get_text(rule, "path"), ".json"))
		json = json_read_own(buf_str(file), file->len);
	for (size_t i = 0; i < servers->n; i++) {
		AUTO_FREE char *name = NULL;
		AUTO_JSON struct json_object *server = mcp_item(servers->v[i], &name);
		struct json_object *entry = entry_of(rule, name, json_get_text(server, "url"));

		if (entry && !json)
			add_table(member, name, entry, file);
		if (entry)
			json_set(entries, name, entry);
	}
	if (!json)
		return;
	json_set(json, member, TAKE(entries));
	buf_cut(file, 0);
	buf_printf(file, "%s\n", json_text(json));
}
