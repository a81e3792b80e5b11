/* Stored secrets, their sources, swapping, masking and .env files. */
#include "scratch_home.h"

#include "proxy/encoding.h"
#include "proxy/needles.h"
#include "proxy/secret_value.h"
#include "proxy/vault.h"

#define VALUE "made/up+value=0123456789"

static struct err e;

static void vault_drop(struct vault **v)
{
	vault_free(*v);
}
#define AUTO_VAULT __attribute__((cleanup(vault_drop)))

static void define(const char *name, const char *host, enum secret_source source, const char *from)
{
	AUTO_SECRET struct secret s = { .name = xstrdup(name), .source = source };

	s.from = source == SECRET_FROM_FILE ? xformat("%s/%s", getenv("WKS_HOME"), from) : xstrdup(from);
	assert_int_equal(secret_add_host(&s, host, &e), 0);
	assert_int_equal(secret_save(&s, &e), 0);
}

static struct vault *open_vault(const char *name)
{
	AUTO_STRV struct strv names = { 0 }, env = { 0 };

	setenv("HOME", getenv("WKS_HOME") ?: "/", 1);
	strv_add(&names, name);
	STRV_ADD(&env, "MINE=" VALUE, "THEIRS=another-made-up-value", "PATH=.:/repo/bin:/usr/bin:/bin");
	return vault_new(&names, &env, "/repo", &e);
}

static struct vault *plain_vault(void)
{
	define("T", "api.test", SECRET_FROM_ENV, "MINE");
	return open_vault("T");
}

/* Writes the placeholders of T and U for each @ and ~. */
static char *spell(const char *text)
{
	AUTO_FREE char *t = secret_placeholder("T", "");
	AUTO_FREE char *u = secret_placeholder("U", "");
	struct buf out = { 0 };

	for (; *text; text++)
		if (*text == '@' || *text == '~')
			buf_puts(&out, *text == '@' ? t : u);
		else
			buf_putc(&out, *text);
	return buf_take(&out);
}

static void assert_swap(struct vault *v, const char *host, const char *header, int result, const char *want)
{
	AUTO_FREE char *spelt = spell(header);
	AUTO_BUF struct buf value = { 0 };
	AUTO_STRV struct strv used = { 0 };

	buf_puts(&value, spelt);
	assert_int_equal(vault_swap(v, host, 443, &value, &used, &e), result);
	assert_string_equal(value.data, want ? want : spelt);
	assert_int_equal(used.n, result > 0);
}

static char *masked(struct vault *v, const char *text, size_t cut)
{
	struct mask *m = mask_new(v);
	struct buf out = { 0 };

	mask_feed(m, text, cut, &out);
	mask_feed(m, text + cut, strlen(text) - cut, &out);
	mask_end(m, &out);
	mask_free(m);
	return buf_take(&out);
}

static bool suspect(struct vault *v)
{
	AUTO_STRV struct strv used = { 0 };

	strv_add(&used, "T");
	return vault_suspect(v, &used);
}

TEST(hosts_are_normalised_and_matched)
{
	AUTO_SECRET struct secret s = { 0 };

	for (const char *const *host = ARGV("API.Test.", "*.Wild.test:8443", "[::1]:80", "eu-*.x.test");
	     *host; host++)
		assert_int_equal(secret_add_host(&s, *host, &e), 0);
	for (const char *const *host = ARGV("", "*", "a.*.test", "https://a.test", "a.test/x", "a.test:0",
					    ":80", "a.test:65536", "[", "[]", "*.0.0.1", "u@a.test");
	     *host; host++)
		assert_int_equal(secret_add_host(&s, *host, &e), -EINVAL);
	assert_made(strv_join(&s.hosts, " "), "api.test *.wild.test:8443 [::1]:80 eu-*.x.test");
	assert_true(secret_binds(&s, "api.test", 1) && secret_binds(&s, "a.wild.test", 8443));
	assert_true(secret_binds(&s, "::1", 80) && secret_binds(&s, "eu-1.x.test", 443));
	assert_false(secret_binds(&s, "a.wild.test", 443) || secret_binds(&s, "wild.test", 8443));
	assert_false(secret_binds(&s, "a.b.wild.test", 8443) || secret_binds(&s, "api.test.evil.test", 443));
	assert_false(secret_binds(&s, "xapi.test", 443) || secret_binds(&s, "us-1.x.test", 443));
}

TEST(the_first_format_is_still_read)
{
	AUTO_SECRET struct secret s = { 0 };

	assert_int_equal(mkdir("secrets", 0700), 0);
	file_put(AT_FDCWD, "secrets/T.json",
		 "{\"version\":1,\"hosts\":[\"a.test:1\"],\"source\":\"command\",\"from\":\"x y\"}");
	assert_int_equal(secret_load("T", &s, &e), 0);
	assert_true(s.source == SECRET_FROM_COMMAND && text_is(s.from, "x y") &&
		    secret_binds(&s, "a.test", 1));
}

TEST(a_placeholder_is_swapped_for_its_hosts_alone)
{
	AUTO_VAULT struct vault *v = plain_vault();
	AUTO_FREE char *credentials = spell("me:@");
	AUTO_BUF struct buf basic = { 0 };
	AUTO_STRV struct strv env = { 0 };

	vault_guest_env(v, &env);
	assert_made(spell("T=@"), env.v[0]);
	assert_swap(v, "api.test", "Bearer @", 1, "Bearer " VALUE);
	assert_swap(v, "api.test", "a=@; b=@;", 2, "a=" VALUE "; b=" VALUE ";");
	assert_swap(v, "api.test", "Bearer ~", 0, NULL);
	assert_swap(v, "other.test", "Bearer @", 0, NULL);
	buf_puts(&basic, "basic  ");
	encode_base64(&basic, credentials, strlen(credentials));
	assert_swap(v, "api.test", basic.data, 1, "basic  bWU6bWFkZS91cCt2YWx1ZT0wMTIzNDU2Nzg5");
	assert_swap(v, "other.test", basic.data, 0, NULL);
	assert_false(suspect(v));
}

TEST(revoking_or_rebinding_holds_at_once)
{
	AUTO_VAULT struct vault *v = plain_vault();

	assert_swap(v, "api.test", "@", 1, VALUE);
	define("T", "elsewhere.test", SECRET_FROM_ENV, "MINE");
	assert_swap(v, "api.test", "@", -EACCES, NULL);
	assert_int_equal(secret_remove("T", &e), 0);
	assert_swap(v, "api.test", "@", -EACCES, NULL);
	assert_contains(e.msg, "revoked");
	assert_made(masked(v, VALUE, 0), "************************");
}

TEST(a_refused_value_is_read_again_but_not_at_once_again)
{
	AUTO_VAULT struct vault *v = NULL;

	file_put(AT_FDCWD, "token", "\xef\xbb\xbf first\r\n");
	define("T", "api.test", SECRET_FROM_FILE, "token");
	v = open_vault("T");
	assert_swap(v, "api.test", "@", 1, "first");
	file_put(AT_FDCWD, "token", "second");
	assert_false(vault_refresh(v));
	assert_true(suspect(v));
	assert_swap(v, "api.test", "@", -EAGAIN, NULL);
	assert_true(vault_refresh(v));
	assert_false(suspect(v));
	assert_swap(v, "api.test", "@", 1, "second");
	assert_made(masked(v, "first second", 3), "***** ******");
}

TEST(an_expired_jwt_reruns_its_command)
{
	AUTO_VAULT struct vault *v = NULL;

	assert_int_equal(secret_expiry("eyJ9.eyJleHAiOjEwMDB9.c2ln"), 1000);
	define("T", "api.test", SECRET_FROM_COMMAND, "mkdir ran && echo eyJ9.eyJleHAiOjEwMDB9.c2ln");
	v = open_vault("T");
	assert_swap(v, "api.test", "@", -EAGAIN, NULL);
	assert_false(vault_refresh(v));
	assert_swap(v, "api.test", "@", -EACCES, NULL);
	assert_contains(e.msg, "no new value");
}

TEST(a_command_cannot_be_supplied_by_the_repo)
{
	AUTO_VAULT struct vault *v = NULL;

	define("T", "api.test", SECRET_FROM_COMMAND, "echo $PATH; echo notes");
	v = open_vault("T");
	assert_swap(v, "api.test", "@", 1, "/usr/bin:/bin");
}

TEST(a_bad_source_is_explained)
{
	static const char *const cases[][2] = { { "echo log in >&2; exit 3", "status 3: log in" },
						{ "true", "is empty" },
						{ "echo abc", "4 to 16384" },
						{ "printf 'abcd\\rX: y'", "control character" },
						{ "yes", "limit" } };
	char line[] = "sleep 100";
	struct secret slow = { .name = line, .source = SECRET_FROM_COMMAND, .from = line };

	assert_null(open_vault("T"));
	assert_contains(e.msg, "no secret T");
	define("T", "api.test", SECRET_FROM_ENV, "UNSET");
	assert_null(open_vault("T"));
	assert_contains(e.msg, "UNSET is not set");
	for (size_t i = 0; i < COUNT(cases); i++) {
		define("T", "api.test", SECRET_FROM_COMMAND, cases[i][0]);
		assert_null(open_vault("T"));
		assert_contains(e.msg, cases[i][1]);
	}
	assert_null(secret_read(&slow, &(struct secret_caller){ &(struct strv){ 0 }, NULL, 50 }, &e));
	assert_int_equal(e.code, -ETIMEDOUT);
}

TEST(each_form_is_masked_at_every_split)
{
	static const char *const cases[][2] = {
		{ "<" VALUE "> made", "<************************> made" },
		{ "?k=made%2Fup%2Bvalue%3D0123456789&", "?k=******************************&" },
		{ "\"made\\/up+value=0123456789\"", "\"*************************\"" },
		{ "bWU6bWFkZS91cCt2YWx1ZT0wMTIzNDU2Nzg5", "bWU6********************************" },
		{ "Om1hZGUvdXArdmFsdWU9MDEyMzQ1Njc4OQ==", "Om*******************************Q==" },
		{ "eDptYWRlL3VwK3ZhbHVlPTAxMjM0NTY3ODk=", "eDp*******************************k=" },
	};
	AUTO_VAULT struct vault *v = plain_vault();
	AUTO_BUF struct buf out = { 0 };
	struct mask *m = mask_new(v);

	for (size_t i = 0; i < COUNT(cases); i++)
		for (size_t cut = 0; cut <= strlen(cases[i][0]); cut++)
			assert_made(masked(v, cases[i][0], cut), cases[i][1]);
	mask_feed(m, "data: made\n\nmade/", 17, &out);
	assert_string_equal(out.data, "data: made\n\n");
	mask_free(m);
}

static void random_text(unsigned *seed, char *out, size_t len)
{
	for (size_t i = 0; i < len; i++)
		out[i] = "aab"[rand_r(seed) % 3];
	out[len] = '\0';
}

TEST(overlapping_strings_are_blanked_as_a_plain_search_would)
{
	for (unsigned round = 0; round < 200; round++) {
		unsigned seed = round;
		struct strv strings = { 0 };
		char text[49], want[49], string[10];
		struct needles *n;

		random_text(&seed, text, sizeof(text) - 1);
		memcpy(want, text, sizeof(text));
		for (unsigned i = 0; i <= round % 3; i++) {
			random_text(&seed, string, 2 + (size_t)rand_r(&seed) % 8);
			strv_add(&strings, string);
			for (const char *p = text; (p = strstr(p, string)); p++)
				memset(want + (p - text), '*', strlen(string));
		}
		n = needles_new(&strings);
		for (size_t piece = 1; piece < sizeof(text); piece++) {
			struct held_back held = { 0 };
			struct buf out = { 0 };

			for (size_t at = 0; at < strlen(text); at += piece)
				needles_blank(n, &held, text + at, min_size(piece, strlen(text) - at), false,
					      &out);
			needles_blank(n, &held, "", 0, true, &out);
			assert_made(buf_take(&out), want);
			buf_free(&held.bytes);
		}
		needles_drop(n);
	}
}

static void keep_note(void *ctx, const char *text)
{
	buf_puts(ctx, text);
}

static void assert_cleaned(struct vault *v, const char *before, const char *after, const char *warning)
{
	AUTO_BUF struct buf text = { 0 }, notes = { 0 };

	buf_puts(&text, before);
	vault_clean_dotenv(v, ".env", &text, &(struct progress){ .note = keep_note, .ctx = &notes });
	assert_made(spell(after), buf_str(&text));
	if (warning)
		assert_contains(buf_str(&notes), warning);
	else
		assert_int_equal(notes.len, 0);
}

TEST(a_dotenv_file_loses_its_secrets)
{
	AUTO_VAULT struct vault *v = plain_vault();

	define("U", "api.test", SECRET_FROM_ENV, "THEIRS");
	assert_cleaned(v, "", "", NULL);
	assert_cleaned(v, "\xef\xbb\xbfT=stale\r\nEMPTY=\r\n", "\xef\xbb\xbfT=@\r\nEMPTY=\r\n", NULL);
	assert_cleaned(v, " export T = 'old' # note\nU=x # y", " export T = '@' # note\nU=~ # y", NULL);
	assert_cleaned(v, "T=\"two\n\\\"lines\"\nU=\"open\n", "T=\"@\"\nU=~\n", NULL);
	assert_cleaned(v, "A=" VALUE "\n#B=another-made-up-value", "A=@\n#B=~", NULL);
	assert_cleaned(v, "URL=x://h/?made%2Fup%2Bvalue%3D0123456789", "URL=x://h/?@", NULL);
	assert_cleaned(v, "Z=1\nKEY=\"a\nINNER=b\"\nT=x", "Z=1\nKEY=\"a\nINNER=b\"\nT=@", "value of KEY, Z;");
	define("U", "api.test", SECRET_FROM_COMMAND, "mkdir ran");
	assert_cleaned(v, "URL=h/from-a-command\nU=from-a-command", "URL=h/~\nU=~", NULL);
	assert_false(file_exists(AT_FDCWD, "ran"));
}

static void as_utf16(struct buf *out, const char *text)
{
	buf_add(out, "\xff\xfe#\0\xe9\0\x3d\xd8\n\0", 10);
	for (; *text; text++)
		buf_add(out, (char[]){ *text, 0 }, 2);
}

TEST(a_dotenv_file_may_be_utf16)
{
	AUTO_VAULT struct vault *v = plain_vault();
	AUTO_BUF struct buf text = { 0 }, want = { 0 };
	AUTO_FREE char *after = spell("A=@\r\n");

	as_utf16(&text, "A=" VALUE "\r\n");
	as_utf16(&want, after);
	vault_clean_dotenv(v, ".env", &text, NULL);
	assert_int_equal(text.len, want.len);
	assert_memory_equal(text.data, want.data, want.len);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCRATCH_TEST(hosts_are_normalised_and_matched),
		SCRATCH_TEST(the_first_format_is_still_read),
		SCRATCH_TEST(a_placeholder_is_swapped_for_its_hosts_alone),
		SCRATCH_TEST(revoking_or_rebinding_holds_at_once),
		SCRATCH_TEST(a_refused_value_is_read_again_but_not_at_once_again),
		SCRATCH_TEST(an_expired_jwt_reruns_its_command),
		SCRATCH_TEST(a_command_cannot_be_supplied_by_the_repo),
		SCRATCH_TEST(a_bad_source_is_explained),
		SCRATCH_TEST(each_form_is_masked_at_every_split),
		SCRATCH_TEST(overlapping_strings_are_blanked_as_a_plain_search_would),
		SCRATCH_TEST(a_dotenv_file_loses_its_secrets),
		SCRATCH_TEST(a_dotenv_file_may_be_utf16),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
