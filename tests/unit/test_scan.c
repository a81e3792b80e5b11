/* The tokens here are put together at run time, so that no scanner takes this file for a leak. */
#include "scratch_home.h"

#include "proxy/scan.h"
#include "proxy/secret_value.h"

static const char body[] = "AgEI7q2Lm9Zr4Tk8Wb3Nc6Vd1Hs5Jf0PgYu7Xe2Ra9Qi4Ow8Kl3Mz6Bn1Cv5Dt0FhSj7Gp2Uy9Ex4";

static const char *scan_pieces(struct scan *s, const char *text, size_t first, size_t piece)
{
	const char *found = NULL, *last;

	for (size_t at = 0, len = first; at < strlen(text) && !found; at += len, len = piece)
		found = scan_feed(s, text + at, min_size(len, strlen(text) - at));
	last = scan_feed(s, "", 0);
	return found ? found : last;
}

/* Takes over text, and tries it alone and deep in a longer one. */
static void assert_finding(char *text, const char *want)
{
	AUTO_FREE char *padded = xformat("%150s%s%150s", "", text, "");
	struct scan *s = scan_new();

	for (const char *const *t = ARGV(text, padded); *t; t++)
		for (size_t cut = 1; cut <= strlen(*t); cut++) {
			const char *found = scan_pieces(s, *t, cut, cut <= 3 ? cut : 1000);

			if (!text_is(found ? found : "", want))
				fail_msg("'%s' cut at %zu gave '%s'", *t, cut, found ? found : "");
		}
	scan_free(s);
	free(text);
}

TEST(tokens_are_found_at_every_split)
{
	assert_finding(xformat("ghp_%.36s", body), "a GitHub token");
	assert_finding(xformat("{\"a\":\"x\\ngithub_pat_%s\"}", body), "a GitHub token");
	assert_finding(xformat("t%%3Dglpat-%.20s&", body), "a GitLab token");
	assert_finding(xformat("id=AKIA%s", "Q7ZR4TK2WB3NC6VD"), "an AWS access key");
	assert_finding(xformat("xoxb-1234567-7654321-%.24s", body), "a Slack token");
	assert_finding(xformat("?key=AIza%.35s", body), "a Google API key");
	assert_finding(xformat("sk_live_%.24s", body), "a Stripe key");
	assert_finding(xformat("npm_%.36s", body), "an npm token");
	assert_finding(xformat("pypi-%s", body), "a PyPI token");
	assert_finding(xformat("Bearer sk-proj-%s", body), "an OpenAI key");
	assert_finding(xformat("sk-%.20sT3BlbkFJ%.20s", body, body), "an OpenAI key");
	assert_finding(xformat("sk-ant-api03-%s", body), "an Anthropic key");
}

TEST(private_keys_are_found)
{
	assert_finding(xformat("-----BEGIN %s KEY-----", "PRIVATE"), "a private key");
	assert_finding(xformat("\"-----BEGIN OPENSSH %s KEY-----\\nb3Bl", "PRIVATE"), "a private key");
	assert_finding(xformat("-----BEGIN+PGP%%20%s+KEY+BLOCK-----%%0A", "PRIVATE"), "a private key");
}

TEST(lookalikes_pass)
{
	assert_finding(xformat("AKIA%sEXAMPLE", "IOSFODNN7"), "");
	assert_finding(xformat("?X-Amz-Credential=AKIA%s%%2F2024", "Q7ZR4TK2WB3NC6VD"), "");
	assert_finding(xformat("AKIA%sMORE", "Q7ZR4TK2WB3NC6VD"), "");
	assert_finding(xformat("ghp_%.35s", body), "");
	assert_finding(xformat("ghp_xxxxxxxx%.28s", body), "");
	assert_finding(xformat("task-proj-%s", body), "");
	assert_finding(xformat("sk_test_%s", body), "");
	assert_finding(xformat("-----BEGIN %s KEY-----\n", "PUBLIC"), "");
	assert_finding(xformat("startswith(\\\"-----BEGIN %s KEY-----\\\")", "PRIVATE"), "");
}

TEST(a_placeholder_keeps_its_prefix_and_passes)
{
	for (const char *const *prefix = ARGV("ghp_", "glpat-", "sk-ant-api03-", "sk_live_", "npm_", "");
	     *prefix; prefix++) {
		AUTO_FREE char *value = xformat("%s%s", *prefix, body);
		char *placeholder = secret_placeholder("T", value);

		assert_ptr_equal(text_after(placeholder, *prefix), strstr(placeholder, PLACEHOLDER_MARK));
		assert_finding(placeholder, "");
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(tokens_are_found_at_every_split),
		cmocka_unit_test(private_keys_are_found),
		cmocka_unit_test(lookalikes_pass),
		cmocka_unit_test(a_placeholder_keeps_its_prefix_and_passes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
