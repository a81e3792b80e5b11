#include "agent/model_history.h"

#include "base/text.h"

enum { TABLE_MIN = 256, TABLE_MAX = 1 << 20 };

/* Counted, since a user may well say "go on" twice. */
struct sighting {
	uint64_t key; /* 0: a free place */
	uint32_t most; /* times in one conversation */
	uint32_t request, times; /* the latest that held it, and how often */
};

static struct sighting *place_of(const struct model_history *h, uint64_t key)
{
	size_t at = (key >> 1) % h->size;

	while (h->table[at].key && h->table[at].key != key)
		at = (at + 1) % h->size;
	return &h->table[at];
}

static void make_room(struct model_history *h)
{
	AUTO_FREE struct sighting *old = h->table;
	size_t kept = h->size < TABLE_MAX ? h->size : 0;

	h->size = kept ? 2 * kept : TABLE_MIN;
	h->table = xalloc(h->size * sizeof(*h->table));
	for (size_t i = 0; i < kept; i++)
		if (old[i].key)
			*place_of(h, old[i].key) = old[i];
	if (!kept) {
		h->used = 0;
		random_bytes(&h->salt, sizeof(h->salt));
	}
}

static struct sighting *sighting_of(struct model_history *h, const char *member, const char *text)
{
	struct digest_text sum;
	struct sighting *s;
	struct digest d;
	uint64_t key;

	if (2 * h->used >= h->size)
		make_room(h);
	digest_start(&d);
	digest_number(&d, h->salt);
	digest_text(&d, member);
	digest_text(&d, text);
	sum = digest_end(&d);
	sum.hex[2 * sizeof(key)] = '\0';
	key = strtoull(sum.hex, NULL, 16) | 1;
	s = place_of(h, key);
	h->used += !s->key;
	s->key = key;
	return s;
}

/* A request that `continues` leaves the earlier conversation with the server. */
static bool is_new(struct model_history *h, const char *member, struct json_object *value, bool continues)
{
	struct sighting *s = sighting_of(h, member, json_text(value));

	s->times = continues ? s->most + 1 : s->request == h->request ? s->times + 1 : 1;
	s->request = h->request;
	if (s->times <= s->most)
		return false;
	s->most = s->times;
	return true;
}

void model_history_expect(struct model_history *h, const char *identity)
{
	sighting_of(h, "", identity)->most = 1;
}

static void drop_member(struct json_object *object, const char *key)
{
	if (json_object_is_type(object, json_type_object))
		json_object_object_del(object, key);
}

/* To carry a mark, a text is sent as a list of one block; without it, it may come back as a string. */
static void unmark(struct json_object *item)
{
	struct json_object *content = json_get(item, "content"), *first = json_item(content, 0);

	drop_member(item, "cache_control");
	for (size_t i = 0; i < json_length(content); i++) {
		struct json_object *inner = json_get(json_item(content, i), "content");

		drop_member(json_item(content, i), "cache_control");
		for (size_t j = 0; j < json_length(inner); j++)
			drop_member(json_item(inner, j), "cache_control");
	}
	if (json_length(content) == 1 && member_is(first, "type", "text") && json_get_text(first, "text") &&
	    json_object_object_length(first) == 2)
		json_set(item, "content", json_object_get(json_get(first, "text")));
}

static void add_item(struct json_object *input, const char *member, struct json_object *item)
{
	if (!json_length(json_get(input, member)))
		json_set(input, member, json_object_new_array());
	json_object_array_add(json_get(input, member), json_object_get(item));
}

static void sift_conversation(struct model_history *h, const struct model_api *api,
			      struct json_object *request, struct news *news)
{
	struct json_object *items = json_get(request, api->history);
	bool continues = json_get(request, "previous_response_id") || json_get(request, "conversation");
	const char *unanswered = NULL;

	for (size_t i = 0; i < json_length(items); i++) {
		struct json_object *item = json_item(items, i);
		bool models = item_is_models(item);
		const char *prompt;

		unmark(item);
		prompt = item_prompt(item);
		if (models || prompt)
			unanswered = prompt;
		if (models)
			news->answered = json_length(json_get(news->input, api->history));
		if (models && api == &responses_api && sighting_of(h, "", item_identity(item).hex)->most)
			continue;
		if (!is_new(h, api->history, item, continues))
			continue;
		add_item(news->input, api->history, item);
		news->answered += models;
		if (prompt)
			news->prompt = prompt;
	}
	if (unanswered)
		news->prompt = unanswered;
}

/* These name the session or the transport, and say nothing of the work. */
static bool is_incidental(const char *member)
{
	static const char *const names[] = {
		"client_metadata",
		"generate",
		"metadata",
		"previous_response_id",
		"prompt_cache_key",
		"session_id",
		"stream",
		"stream_options",
		"type",
		"user",
	};

	for (size_t i = 0; i < COUNT(names); i++)
		if (text_is(member, names[i]))
			return true;
	return false;
}

void model_history_sift(struct model_history *h, const struct model_api *api, struct json_object *request,
			struct news *news)
{
	struct json_object_iter it;

	if (!news->input)
		news->input = json_object_new_object();
	h->request++;
	json_object_object_foreachC(request, it)
	{
		if (is_incidental(it.key) || text_is(it.key, api->history))
			continue;
		if (!json_length(it.val) && is_new(h, it.key, it.val, false))
			json_set(news->input, it.key, json_object_get(it.val));
		for (size_t i = 0; i < json_length(it.val); i++) {
			unmark(json_item(it.val, i));
			if (is_new(h, it.key, json_item(it.val, i), false))
				add_item(news->input, it.key, json_item(it.val, i));
		}
	}
	sift_conversation(h, api, request, news);
}

bool model_history_fits(const struct model_api *api, struct json_object *request)
{
	struct json_object *items = json_get(request, api->history), *first = json_item(items, 0);

	if (api == &responses_api && string_of(items)) {
		struct json_object *item = json_object_new_object();

		json_set_text(item, "role", "user");
		json_set(item, "content", json_object_get(items));
		add_item(request, api->history, item);
		json_object_put(item);
		return true;
	}
	if (!json_object_is_type(items, json_type_array))
		return api == &responses_api && json_get_text(request, "previous_response_id");
	return !first || json_get(first, "role") || json_get(first, "parts") ||
	       (api == &responses_api && json_get(first, "type"));
}

void model_history_free(struct model_history *h)
{
	free(h->table);
	*h = (struct model_history){ 0 };
}
