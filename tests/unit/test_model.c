#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <poll.h>
#include <semaphore.h>

#include "agent/model.h"
#include "agent/model_json.h"
#include "base/fs.h"
#include "base/text.h"
#include "proxy/proxy.h"

#define ASK "{\"messages\":[{\"role\":\"user\",\"content\":\"hi\"}]}"
#define RECORDED "data: {\"choices\":[{\"delta\":{\"content\":\"again\"}}]}\n\ndata: [DONE]\n\n"

static struct rig {
	struct vault *vault;
	struct models *models;
	const struct observer *o;
	struct json_object *events;
	size_t stored;
	unsigned overspendings;
	sem_t asked;
} rig;

static void on_event(void *ctx, enum event_kind kind, struct json_object *fields, const void *data,
		     size_t len)
{
	(void)ctx, (void)kind, (void)data;
	rig.stored += len + strlen(json_text(fields));
	json_object_array_add(rig.events, fields);
}

static int set_up(void **state)
{
	(void)state;
	rig = (struct rig){ .vault = vault_new(&(struct strv){ 0 }, NULL, NULL, &(struct err){ 0 }),
			    .events = json_object_new_array() };
	rig.models = models_new(&(struct model_options){ .record = on_event }, rig.vault);
	rig.o = models_observer(rig.models);
	return sem_init(&rig.asked, 0, 0);
}

static int tear_down(void **state)
{
	(void)state;
	models_free(rig.models);
	vault_free(rig.vault);
	json_object_put(rig.events);
	return 0;
}

/* The reply comes a byte at a time. Returns the refusal, if there is one. */
static const char *exchange(const char *path, const char *request, const char *reply)
{
	struct ruling ruling = { 0 };
	struct talk *t = rig.o->open(rig.o->ctx, "api.test", path, false, &ruling.refusal);

	if (!t)
		return ruling.refusal;
	rig.o->request(t, request, strlen(request), &ruling);
	while (*reply && rig.o->content(t, reply, 1))
		reply++;
	rig.o->close(t, 200, true);
	return ruling.refusal;
}

/* One member of each event of a name, joined by bars. */
static void assert_events(const char *name, const char *member, const char *expected)
{
	AUTO_BUF struct buf all = { 0 };

	for (size_t i = 0; i < json_length(rig.events); i++) {
		struct json_object *event = json_item(rig.events, i), *value = json_get(event, member);

		if (member_is(event, "event", name))
			buf_printf(&all, "%s|", value ? json_object_get_string(value) : "");
	}
	assert_string_equal(buf_str(&all), expected);
}

static void a_long_conversation_grows_linearly(void **state)
{
	AUTO_BUF struct buf past = { 0 };
	size_t at_100 = 0;

	(void)state;
	for (int turn = 1; turn <= 200; turn++) {
		AUTO_FREE char *request = xformat(
			"{\"system\":[{\"text\":\"request "
			"%d\"},{\"text\":\"%09000d\"}],\"messages\":[%s{\"role\":\"user\","
			"\"content\":[{\"type\":\"text\",\"text\":\"%01000d\",\"cache_control\":{}}]}]}",
			turn, 0, buf_str(&past), turn);

		exchange("/v1/messages", request, "{}");
		buf_printf(&past, "{\"role\":\"user\",\"content\":\"%01000d\"},", turn);
		buf_puts(&past, "{\"role\":\"assistant\",\"content\":\"yes\"},");
		at_100 = turn == 100 ? rig.stored : at_100;
	}
	/* Each text is there twice: as the prompt, and in the input. */
	assert_in_range(rig.stored - at_100, 100 * 2000, 100 * 2600);
}

static void the_same_words_again_are_a_new_prompt(void **state)
{
	(void)state;
	exchange("/v1/messages", ASK, "");
	exchange("/v1/messages",
		 "{\"messages\":[{\"role\":\"user\",\"content\":\"hi\"},{\"role\":\"assistant\"},{\"role\":"
		 "\"user\","
		 "\"content\":[{\"text\":\"hi\"},{\"text\":\"<system-reminder>x\"}]},{\"role\":\"system\"}]}",
		 "");
	assert_events("request", "prompt", "hi|hi|");
}

static void interleaved_calls_are_joined(void **state)
{
	(void)state;
	exchange("/chat/completions", ASK,
		 ": a comment\r\n\r\n"
		 "data:{\"choices\":[{\"delta\":{\"tool_calls\":[\r\n"
		 "data: {\"index\":0,\"id\":\"a\",\"function\":{\"arguments\":\"{\\\"path\\\":\"}},\r\n"
		 "data: {\"index\":1,\"id\":\"b\",\"function\":{\"arguments\":\"not\\nJSON\"}}]}}]}\r\n\r\n"
		 "data: broken\r\n\r\n"
		 "data: {\"choices\":[{\"delta\":{\"tool_calls\":[{\"index\":0,\"function\":{\"arguments\":"
		 "\"\\\"x.c\\\"}\"}}]}}]}");
	assert_events("call", "id", "a|b|");
	assert_events("call", "summary", "x.c|not JSON|");
}

static void a_result_finds_a_call_that_had_no_id(void **state)
{
	(void)state;
	exchange("/v1internal:streamGenerateContent", "{\"model\":\"g\",\"request\":{\"contents\":[]}}",
		 "[{\"response\":{\"candidates\":[{\"content\":{\"parts\":[{\"functionCall\":{\"name\":"
		 "\"ls\"}}]}}]}}]");
	exchange("/models/h:generateContent",
		 "{\"contents\":[{\"parts\":[{\"functionResponse\":{\"id\":\"old\",\"name\":\"ls\"}}]},{"
		 "\"role\":\"model\"},"
		 "{\"parts\":[{\"functionResponse\":{\"id\":\"mine\",\"name\":\"ls\",\"response\":{\"error\":"
		 "\"no\"}}}]}]}",
		 "");
	assert_events("request", "model", "g|h|");
	assert_events("call", "id", "turn-1-call-1|");
	assert_events("result", "id", "turn-1-call-1|");
	assert_events("result", "error", "true|");
}

static void json_that_would_swell_is_refused(void **state)
{
	AUTO_BUF struct buf text = { 0 };

	(void)state;
	buf_puts(&text, "[");
	for (int i = 0; i < 200000; i++)
		buf_puts(&text, "{},");
	buf_puts(&text, "{}]");
	assert_null(model_parse(text.data, text.len));
}

static void on_overspent(void *ctx, uint64_t tokens)
{
	(void)ctx;
	assert_int_equal(tokens, 25);
	rig.overspendings++;
}

static void requests_past_the_budget_are_refused(void **state)
{
	const char *reply = "{\"usage\":{\"input_tokens\":1,\"cache_creation_input_tokens\":2,"
			    "\"cache_read_input_tokens\":3,\"output_tokens\":4}}";

	(void)state;
	models_watch(rig.models,
		     &(struct model_options){
			     .overspent = on_overspent, .max_tokens = 15, .tokens = 5, .turns = 7 });
	assert_null(exchange("/v1/messages", ASK, reply));
	assert_null(exchange("/v1/messages", ASK, reply));
	assert_non_null(exchange("/v1/messages", ASK, reply));
	assert_null(exchange("/v1/messages/count_tokens", ASK, reply));
	assert_int_equal(rig.overspendings, 1);
	assert_events("reply", "turn", "8|9|");
}

static bool on_turn(void *ctx, unsigned turn)
{
	(void)ctx;
	return turn == 1;
}

static bool on_answer(void *ctx, const struct model_request *request, struct buf *reply)
{
	(void)ctx;
	buf_puts(reply, "{\"status\":200}\n" RECORDED);
	sem_post(&rig.asked);
	return request->turn < 3;
}

/* No rule allows the host, so nothing can leave. */
static int send_request(struct proxy *p, const char *head, const char *body)
{
	AUTO_FREE char *text =
		xformat("%s\r\nHost: localhost\r\nContent-Length: %zu\r\n\r\n%s", head, strlen(body), body);
	int ends[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	proxy_accept(p, ends[1], "localhost", 80);
	assert_int_equal(write(ends[0], text, strlen(text)), strlen(text));
	return ends[0];
}

static void assert_response(int fd, const char *part)
{
	AUTO_BUF struct buf all = { 0 };
	ssize_t got;

	while ((got = read(fd, buf_room(&all, 4096), 4096)) > 0)
		buf_grew(&all, (size_t)got);
	close(fd);
	assert_non_null(strstr(buf_str(&all), part));
}

static void the_record_answers_for_a_denied_host(void **state)
{
	const char *post = "POST /v1/chat/completions HTTP/1.1";
	struct proxy *p = proxy_new(&(struct proxy_options){
		.policy = policy_new(&(struct settings){ 0 }, NULL, NULL, &(struct err){ 0 }),
		.vault = rig.vault,
		.observer = rig.o,
	});
	AUTO_FREE char *large = xformat("{\"messages\":[],\"x\":\"%0900000d\"}", 0);
	int held;

	(void)state;
	models_watch(rig.models, &(struct model_options){ .turn = on_turn });
	models_watch(rig.models, &(struct model_options){ .answer = on_answer });
	alarm(120); /* a fault here would be a wait without end */
	held = send_request(p, post, ASK);
	sem_wait(&rig.asked);
	assert_response(send_request(p, post, large), "\r\n\r\n" RECORDED);
	assert_int_equal(poll(&(struct pollfd){ held, POLLIN, 0 }, 1, 0), 0);
	models_release(rig.models, 1);
	proxy_wake(p);
	assert_response(held, "text/event-stream");
	assert_response(send_request(p, post, ASK), "the record has no reply");
	assert_response(send_request(p, post, "{}"), "no rule allows it");
	assert_response(send_request(p, "GET /v1/responses HTTP/1.1\r\nUpgrade: websocket", ""), " 426 ");
	proxy_free(p);
	assert_events("text", "text", "again|again|");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_long_conversation_grows_linearly),   TEST(the_same_words_again_are_a_new_prompt),
		TEST(interleaved_calls_are_joined),         TEST(a_result_finds_a_call_that_had_no_id),
		TEST(json_that_would_swell_is_refused),     TEST(requests_past_the_budget_are_refused),
		TEST(the_record_answers_for_a_denied_host),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
