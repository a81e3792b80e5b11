/* rule.h: the syntax of network rules and routes. proxy/policy.h gives them their meaning. */
#pragma once

#include "config/host.h"

enum { RULE_MAX = 1024, RULE_METHOD_MAX = 24 };

enum preset {
	PRESET_APT,
	PRESET_NPM,
	PRESET_PYPI,
	PRESET_GO,
	PRESET_CRATES,
	PRESET_GITHUB,
	PRESET_ANTHROPIC,
	PRESET_OPENAI,
	PRESET_GEMINI,
	PRESET_MODELS,
	PRESET_COUNT,
};

extern const char *const preset_names[PRESET_COUNT + 1]; /* each with its @; ends with NULL */

enum rule_kind { RULE_NAME, RULE_WILDCARD, RULE_ADDRESS, RULE_PRESET };

struct rule {
	enum rule_kind kind;
	enum preset preset;
	char method[RULE_METHOD_MAX + 1]; /* upper case; "" for all */
	char host[HOST_MAX + 1]; /* normalised; a wildcard has `*` in its first label */
	struct address address; /* for RULE_ADDRESS, with the number of its bits that count */
	unsigned bits;
	uint16_t port; /* 0 for all */
	char path[RULE_MAX + 1]; /* as written; "" for all */
};

/* [METHOD ]HOST[:PORT][/PATH], ADDRESS/BITS or @preset. http:// or https:// before HOST implies a port. */
int rule_parse(const char *text, struct rule *out, struct err *e);

struct route {
	char name[HOST_MAX + 1], host[HOST_MAX + 1]; /* inside and outside; normalised */
	uint16_t name_port, port;
};

/* NAME:PORT=HOST:PORT */
int route_parse(const char *text, struct route *out, struct err *e);
