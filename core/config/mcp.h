/* mcp.h: the setting `mcp`. Each item is NAME=OBJECT, the object as compact JSON with a "command", and
 * perhaps "args" (texts), "env" (an object of texts) and "url" (on the sandbox's loopback). */
#pragma once

#include "config/schema.h"

enum { MCP_SERVERS_MAX = 32, MCP_TEXT_MAX = 16 << 10 };

extern const struct key_type mcp_type;
/* Reads the setting's value, from jsonc_parse() of `file`. */
int mcp_read(const char *file, struct json_object *object, struct strv *servers, struct err *e);
struct json_object *mcp_shape(void); /* see config/json_schema.h */
/* Takes an item apart. The caller frees both. */
struct json_object *mcp_item(const char *item, char **name);
