/* The local authority, and the files that make a guest trust it, as OpenSSL judges them. */
#include "scratch_home.h"

#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <pthread.h>

#include "base/dl.h"
#include "proxy/authority.h"
#include "run/anchor_files.h"

/* clang-format off */
#define JUDGE_CALLS(X) \
	X(SSL_CTX_get0_certificate) X(X509_STORE_CTX_free) X(X509_STORE_CTX_get0_param) X(X509_STORE_CTX_init) \
	X(X509_STORE_CTX_new) X(X509_STORE_free) X(X509_STORE_load_locations) X(X509_STORE_new) \
	X(X509_VERIFY_PARAM_set1_host) X(X509_VERIFY_PARAM_set1_ip_asc) X(X509_VERIFY_PARAM_set_flags) \
	X(X509_VERIFY_PARAM_set_purpose) X(X509_verify_cert)
/* clang-format on */
DL_DECLARE(judge, JUDGE_CALLS);
DL_DEFINE(judge, JUDGE_CALLS, "OpenSSL 3", "libssl.so.3");

static struct err e;

static bool verifies(const char *host, const char *as, const char *file, const char *dir)
{
	struct authority *a = authority_open(&e);
	SSL_CTX *context = authority_context(a, host, &e);
	X509_STORE *store = judge.X509_STORE_new();
	X509_STORE_CTX *check = judge.X509_STORE_CTX_new();
	X509_VERIFY_PARAM *param;
	bool ok;

	assert_non_null(context);
	assert_true(judge.X509_STORE_load_locations(store, file, dir));
	assert_true(judge.X509_STORE_CTX_init(check, store, judge.SSL_CTX_get0_certificate(context), NULL));
	param = judge.X509_STORE_CTX_get0_param(check);
	judge.X509_VERIFY_PARAM_set_flags(param, X509_V_FLAG_X509_STRICT);
	judge.X509_VERIFY_PARAM_set_purpose(param, X509_PURPOSE_SSL_SERVER);
	if (!judge.X509_VERIFY_PARAM_set1_ip_asc(param, as))
		judge.X509_VERIFY_PARAM_set1_host(param, as, 0);
	ok = judge.X509_verify_cert(check) == 1;
	judge.X509_STORE_CTX_free(check);
	judge.X509_STORE_free(store);
	authority_free(a);
	return ok;
}

static void *certificate(void *unused)
{
	struct buf pem = { 0 };
	struct err why;

	return authority_certificate(&pem, &why) < 0 ? unused : buf_take(&pem);
}

TEST(leaves_pass_a_strict_check)
{
	AUTO_FREE char *pem = certificate(NULL);
	AUTO_FREE char *long_name = xformat("a%060d.b%060d.test", 0, 0);
	struct stat st;

	assert_null(strstr(pem, "KEY"));
	assert_int_equal(stat("state/authority.pem", &st), 0);
	assert_int_equal(st.st_mode & 0777, 0600);
	file_put(AT_FDCWD, "ca.pem", pem);
	for (const char *const *host = ARGV("api.test", "127.0.0.1", "::1", long_name); *host; host++)
		assert_true(verifies(*host, *host, "ca.pem", NULL));
	assert_false(verifies("api.test", "other.test", "ca.pem", NULL));
}

TEST(racing_first_uses_agree)
{
	pthread_t threads[4];
	void *pems[COUNT(threads)];
	AUTO_FREE char *last = NULL;

	for (size_t i = 0; i < COUNT(threads); i++)
		assert_int_equal(pthread_create(&threads[i], NULL, certificate, NULL), 0);
	for (size_t i = 0; i < COUNT(threads); i++)
		pthread_join(threads[i], &pems[i]);
	last = certificate(NULL);
	for (size_t i = 0; i < COUNT(threads); i++)
		assert_made(pems[i], last);
}

TEST(a_renewal_keeps_old_sandboxes_working_and_damage_is_mended)
{
	AUTO_FREE char *old = certificate(NULL);
	AUTO_FREE char *renewed = NULL;
	AUTO_FREE char *aged = NULL;
	AUTO_BUF struct buf stored = { 0 };

	file_put(AT_FDCWD, "ca.pem", old);
	assert_int_equal(file_read(AT_FDCWD, "state/authority.pem", 1 << 16, &stored, &e), 0);
	aged = xformat("valid 0 %lld%s", (long long)time(NULL) + 86400, strchr(stored.data, '\n'));
	file_put(AT_FDCWD, "state/authority.pem", aged);
	renewed = certificate(NULL);
	assert_string_not_equal(renewed, old);
	assert_true(verifies("a.test", "a.test", "ca.pem", NULL));
	assert_int_equal(truncate("state/authority.pem", 100), 0);
	assert_false(verifies("a.test", "a.test", "ca.pem", NULL));
}

TEST(contexts_are_cached_and_names_checked)
{
	struct authority *a = authority_open(&e);
	SSL_CTX *first = authority_context(a, "kept.test", &e);

	for (int i = 0; i < 140; i++) {
		AUTO_FREE char *host = xformat("h%d.test", i);

		assert_non_null(authority_context(a, host, &e));
		assert_ptr_equal(authority_context(a, "kept.test", &e), first);
	}
	assert_null(authority_context(a, "a.test,dns:b.test", &e));
	authority_free(a);
}

/* Writes the files beneath the current folder, and returns how many there were. */
static size_t unpack(const struct guest_trust *guest, const struct strv *wanted, bool for_java)
{
	AUTO_BUF struct buf pack = { 0 };
	struct anchor_file file;
	size_t count = 0;

	assert_int_equal(anchor_files_make(guest, wanted, for_java, &pack, &e), 0);
	for (size_t at = 0; anchor_files_next(&pack, &at, &file); count++) {
		AUTO_FREE char *parent = path_parent(file.path);
		AUTO_FREE char *target = xformat("../../..%.*s", (int)file.len, file.body);

		assert_int_equal(dir_make(AT_FDCWD, parent, 0700, &e), 0);
		assert_int_equal(file.is_link
					 ? symlink(target, file.path)
					 : file_replace(AT_FDCWD, file.path, file.body, file.len, 0600, &e),
				 0);
	}
	return count;
}

TEST(a_guest_gets_each_authority_once)
{
	AUTO_FREE char *pem = certificate(NULL);
	AUTO_BUF struct buf text = { 0 };
	AUTO_STRV struct strv wanted = { 0 };
	struct guest_trust guest = { 0 };

	buf_printf(&text, "# ours\r\n%s%s-----BEGIN CERTIFICATE-----\r\nAAAA\r\n-----END CERTIFICATE-----",
		   pem, pem);
	certificates_parse(&text, &wanted);
	assert_int_equal(wanted.n, 3);
	assert_int_equal(unpack(&guest, &wanted, true), 5);
	assert_true(verifies("a.test", "a.test", ANCHOR_ADDED, NULL));
	assert_true(verifies("a.test", "a.test", ANCHOR_BUNDLE, NULL));
	assert_true(verifies("a.test", "a.test", NULL, ANCHOR_CERTS_DIR));

	assert_int_equal(file_read(AT_FDCWD, ANCHOR_BUNDLE, 1 << 16, &guest.bundle, &e), 0);
	assert_int_equal(file_read(AT_FDCWD, ANCHOR_JAVA_STORE, 1 << 16, &guest.java_store, &e), 0);
	assert_string_equal(guest.bundle.data, pem);
	buf_puts(&guest.added, pem);
	assert_int_equal(unpack(&guest, &wanted, true), 0);
	buf_free(&guest.bundle);
	buf_free(&guest.added);
	buf_free(&guest.java_store);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCRATCH_TEST(leaves_pass_a_strict_check),
		SCRATCH_TEST(racing_first_uses_agree),
		SCRATCH_TEST(a_renewal_keeps_old_sandboxes_working_and_damage_is_mended),
		SCRATCH_TEST(contexts_are_cached_and_names_checked),
		SCRATCH_TEST(a_guest_gets_each_authority_once),
	};

	return judge_load(&e) < 0 ? 1 : cmocka_run_group_tests(tests, NULL, NULL);
}
