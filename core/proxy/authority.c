/* The authority is one file, so that its parts change together: a line "valid FROM UNTIL" in seconds since
 * 1970, which spares a parse of the certificate, then the certificate and the key as PEM. */
#include "proxy/authority.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/file.h>

#include "base/dl.h"
#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"

/* clang-format off */
#define SIGNER_CALLS(X) \
	X(ASN1_INTEGER_set_uint64) X(ASN1_TIME_set) X(BIO_ctrl) X(BIO_free) X(BIO_new) X(BIO_new_mem_buf) \
	X(BIO_s_mem) X(ERR_clear_error) X(ERR_peek_last_error) X(ERR_reason_error_string) \
	X(EVP_PKEY_Q_keygen) X(EVP_PKEY_free) X(EVP_sha256) X(PEM_read_bio_PrivateKey) X(PEM_read_bio_X509) \
	X(PEM_write_bio_PrivateKey) X(PEM_write_bio_X509) X(SSL_CTX_ctrl) X(SSL_CTX_free) X(SSL_CTX_new) \
	X(SSL_CTX_set_alpn_select_cb) X(SSL_CTX_use_PrivateKey) X(SSL_CTX_use_certificate) \
	X(TLS_server_method) X(X509V3_EXT_nconf_nid) X(X509V3_set_ctx) X(X509_EXTENSION_free) \
	X(X509_NAME_add_entry_by_txt) X(X509_add_ext) X(X509_check_private_key) X(X509_free) \
	X(X509_get_serialNumber) X(X509_get_subject_name) X(X509_getm_notAfter) X(X509_getm_notBefore) \
	X(X509_new) X(X509_set_issuer_name) X(X509_set_pubkey) X(X509_set_subject_name) X(X509_set_version) \
	X(X509_sign)
/* clang-format on */
DL_DECLARE(signer, SIGNER_CALLS);
DL_DEFINE(signer, SIGNER_CALLS, "OpenSSL 3", "libssl.so.3");

enum {
	DAY = 86400,
	BACKDATE = DAY,
	AUTHORITY_LIFE = 3650 * DAY,
	RENEW_BEFORE = 365 * DAY,
	LEAF_LIFE = 30 * DAY,
	COMMON_NAME_MAX = 64,
	STORED_MAX = 16384,
	CACHE_SIZE = 128,
};

#define STORED_NAME "authority.pem"
#define CERT_BEGIN "-----BEGIN CERTIFICATE-----\n"
#define CERT_END "-----END CERTIFICATE-----\n"

struct leaf {
	char *host;
	SSL_CTX *context;
	time_t made;
	uint64_t used;
};

struct authority {
	X509 *cert;
	EVP_PKEY *key, *leaf_key;
	struct leaf cache[CACHE_SIZE];
	uint64_t uses;
};

static int failed(struct err *e, const char *what)
{
	const char *why = signer.ERR_reason_error_string(signer.ERR_peek_last_error());

	signer.ERR_clear_error();
	return err_msg(e, -EIO, "OpenSSL cannot %s: %s", what, why ? why : "it gives no reason");
}

static EVP_PKEY *key_new(void)
{
	return signer.EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
}

/* A certificate that still lacks its names, extensions and signature. */
static X509 *cert_start(EVP_PKEY *key, time_t now, time_t life)
{
	X509 *cert = signer.X509_new();
	uint64_t serial;

	random_bytes(&serial, sizeof(serial));
	if (cert && signer.X509_set_version(cert, X509_VERSION_3) &&
	    signer.ASN1_INTEGER_set_uint64(signer.X509_get_serialNumber(cert), serial | 1) &&
	    signer.ASN1_TIME_set(signer.X509_getm_notBefore(cert), now - BACKDATE) &&
	    signer.ASN1_TIME_set(signer.X509_getm_notAfter(cert), now + life) &&
	    signer.X509_set_pubkey(cert, key))
		return cert;
	signer.X509_free(cert);
	return NULL;
}

static bool cert_name(X509 *cert, const char *field, const char *text)
{
	return signer.X509_NAME_add_entry_by_txt(signer.X509_get_subject_name(cert), field, MBSTRING_ASC,
						 (const unsigned char *)text, -1, -1, 0);
}

static bool cert_extend(X509 *cert, X509 *issuer, int nid, const char *value)
{
	X509V3_CTX context = { 0 };
	X509_EXTENSION *extension;
	bool ok;

	signer.X509V3_set_ctx(&context, issuer, cert, NULL, NULL, 0);
	extension = signer.X509V3_EXT_nconf_nid(NULL, &context, nid, value);
	ok = extension && signer.X509_add_ext(cert, extension, -1);
	signer.X509_EXTENSION_free(extension);
	return ok;
}

static bool cert_sign(X509 *cert, X509 *issuer, EVP_PKEY *issuer_key)
{
	return signer.X509_set_issuer_name(cert, signer.X509_get_subject_name(issuer)) &&
	       cert_extend(cert, issuer, NID_subject_key_identifier, "hash") &&
	       cert_extend(cert, issuer, NID_authority_key_identifier, "keyid:always") &&
	       signer.X509_sign(cert, issuer_key, signer.EVP_sha256()) > 0;
}

/* Takes the pair from the stored text, or leaves both NULL. */
static bool pair_parse(struct authority *a, const struct buf *stored)
{
	BIO *in = signer.BIO_new_mem_buf(buf_str(stored), (int)stored->len);
	char no_password[] = "";

	a->cert = in ? signer.PEM_read_bio_X509(in, NULL, NULL, no_password) : NULL;
	a->key = a->cert ? signer.PEM_read_bio_PrivateKey(in, NULL, NULL, no_password) : NULL;
	signer.BIO_free(in);
	if (a->key && signer.X509_check_private_key(a->cert, a->key))
		return true;
	signer.X509_free(TAKE(a->cert));
	signer.EVP_PKEY_free(TAKE(a->key));
	signer.ERR_clear_error();
	return false;
}

/* A renewal keeps the key and the name, so that sandboxes that hold the old certificate go on working. */
static bool pair_issue(struct authority *a, time_t now)
{
	X509 *old = a->cert;
	unsigned char id[4];
	char name[] = "wks local authority 12345678";
	bool ok;

	random_bytes(id, sizeof(id));
	text_hex(id, sizeof(id), strrchr(name, ' ') + 1);
	if (!a->key)
		a->key = key_new();
	a->cert = a->key ? cert_start(a->key, now, AUTHORITY_LIFE) : NULL;
	ok = a->cert &&
	     (old ? signer.X509_set_subject_name(a->cert, signer.X509_get_subject_name(old))
		  : cert_name(a->cert, "CN", name)) &&
	     cert_extend(a->cert, a->cert, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") &&
	     cert_extend(a->cert, a->cert, NID_key_usage, "critical,keyCertSign,cRLSign") &&
	     cert_sign(a->cert, a->cert, a->key);
	signer.X509_free(old);
	return ok;
}

static bool pair_format(const struct authority *a, time_t now, struct buf *out)
{
	BIO *text = signer.BIO_new(signer.BIO_s_mem());
	bool ok = text && signer.PEM_write_bio_X509(text, a->cert) &&
		  signer.PEM_write_bio_PrivateKey(text, a->key, NULL, NULL, 0, NULL, NULL);

	if (ok) {
		char *data;
		long len = signer.BIO_ctrl(text, BIO_CTRL_INFO, 0, (void *)&data);

		buf_printf(out, "valid %" PRId64 " %" PRId64 "\n", (int64_t)now - BACKDATE,
			   (int64_t)now + AUTHORITY_LIFE);
		buf_add(out, data, (size_t)len);
	}
	signer.BIO_free(text);
	return ok;
}

/* Returns 1 if the stored authority looks whole and has long to live, 0 if not, or a negative errno. */
static int stored_read(struct buf *stored, struct err *e)
{
	AUTO_FREE char *path = place_path(PLACE_STATE, STORED_NAME);
	const char *dates, *cert;
	long long from, until, now = time(NULL);
	char *end;
	int r;

	buf_cut(stored, 0);
	r = file_read(AT_FDCWD, path, STORED_MAX, stored, e);
	if (r < 0)
		return r == -ENOENT ? 0 : r;
	dates = text_after(buf_str(stored), "valid ");
	cert = strstr(buf_str(stored), CERT_BEGIN);
	if (!dates || !cert || !strstr(cert, CERT_END) || !text_ends(cert, " KEY-----\n"))
		return 0;
	from = strtoll(dates, &end, 10);
	until = strtoll(end, NULL, 10);
	return from <= now && now + RENEW_BEFORE < until;
}

/* Fills in the pair and its stored text, first making or renewing it if need be. */
static int pair_load(struct authority *a, struct buf *stored, struct err *e)
{
	AUTO_FREE char *dir = place_dir(PLACE_STATE, "", e);
	AUTO_FREE char *path = place_path(PLACE_STATE, STORED_NAME);
	AUTO_FREE char *lock_path = place_path(PLACE_STATE, "authority.lock");
	AUTO_FD int lock = dir ? file_lock(AT_FDCWD, lock_path, LOCK_EX, e) : -1;
	time_t now = time(NULL);
	int fresh = lock < 0 ? e->code : stored_read(stored, e);

	if (fresh < 0)
		return fresh;
	if (pair_parse(a, stored) && fresh)
		return 0;
	buf_cut(stored, 0);
	if (!pair_issue(a, now) || !pair_format(a, now, stored))
		return failed(e, "make the local certificate authority");
	return file_replace(AT_FDCWD, path, stored->data, stored->len, 0600, e);
}

static struct authority *authority_load(struct buf *stored, struct err *e)
{
	struct authority *a;

	if (signer_load(e) < 0)
		return NULL;
	a = xalloc(sizeof(*a));
	if (pair_load(a, stored, e) == 0)
		return a;
	authority_free(a);
	return NULL;
}

int authority_certificate(struct buf *pem, struct err *e)
{
	AUTO_BUF struct buf stored = { 0 };
	int fresh = stored_read(&stored, e);
	const char *begin;

	if (fresh < 0)
		return fresh;
	if (!fresh) {
		struct authority *a = authority_load(&stored, e);

		if (!a)
			return e->code;
		authority_free(a);
	}
	begin = strstr(buf_str(&stored), CERT_BEGIN);
	buf_add(pem, begin, (size_t)(strstr(begin, CERT_END) - begin) + strlen(CERT_END));
	explicit_bzero(stored.data, stored.len);
	return 0;
}

struct authority *authority_open(struct err *e)
{
	AUTO_BUF struct buf stored = { 0 };
	struct authority *a = authority_load(&stored, e);

	if (!a)
		return NULL;
	a->leaf_key = key_new();
	if (a->leaf_key)
		return a;
	failed(e, "make a key");
	authority_free(a);
	return NULL;
}

static void leaf_clear(struct leaf *leaf)
{
	signer.SSL_CTX_free(leaf->context);
	free(leaf->host);
	*leaf = (struct leaf){ 0 };
}

void authority_free(struct authority *a)
{
	if (!a)
		return;
	for (size_t i = 0; i < CACHE_SIZE; i++)
		leaf_clear(&a->cache[i]);
	signer.X509_free(a->cert);
	signer.EVP_PKEY_free(a->key);
	signer.EVP_PKEY_free(a->leaf_key);
	free(a);
}

static X509 *leaf_issue(const struct authority *a, const char *host, time_t now)
{
	struct in6_addr address;
	bool numeric = inet_pton(AF_INET, host, &address) == 1 || inet_pton(AF_INET6, host, &address) == 1;
	AUTO_FREE char *name = xformat("%s:%s", numeric ? "IP" : "DNS", host);
	X509 *cert = cert_start(a->leaf_key, now, LEAF_LIFE);

	if (cert && cert_name(cert, "O", "wks proxy") &&
	    (strlen(host) > COMMON_NAME_MAX || cert_name(cert, "CN", host)) &&
	    cert_extend(cert, a->cert, NID_subject_alt_name, name) &&
	    cert_extend(cert, a->cert, NID_basic_constraints, "critical,CA:FALSE") &&
	    cert_extend(cert, a->cert, NID_key_usage, "critical,digitalSignature") &&
	    cert_extend(cert, a->cert, NID_ext_key_usage, "serverAuth") && cert_sign(cert, a->cert, a->key))
		return cert;
	signer.X509_free(cert);
	return NULL;
}

/* A client that offers only other protocols gets no answer rather than an alert, so that the proxy can go on
 * to say what is wrong. */
static int select_protocol(SSL *ssl, const unsigned char **out, unsigned char *out_len,
			   const unsigned char *offers, unsigned len, void *ctx)
{
	static const char wanted[] = "\x08http/1.1";

	(void)ssl;
	(void)ctx;
	for (size_t at = 0; at + strlen(wanted) <= len; at += 1U + offers[at])
		if (memcmp(offers + at, wanted, strlen(wanted)) == 0) {
			*out = offers + at + 1;
			*out_len = offers[at];
			return SSL_TLSEXT_ERR_OK;
		}
	return SSL_TLSEXT_ERR_NOACK;
}

static SSL_CTX *context_new(const struct authority *a, const char *host, time_t now)
{
	X509 *cert = leaf_issue(a, host, now);
	SSL_CTX *context = cert ? signer.SSL_CTX_new(signer.TLS_server_method()) : NULL;

	if (context && signer.SSL_CTX_use_certificate(context, cert) &&
	    signer.SSL_CTX_use_PrivateKey(context, a->leaf_key)) {
		signer.SSL_CTX_ctrl(context, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_2_VERSION, NULL);
		signer.SSL_CTX_ctrl(context, SSL_CTRL_SET_SESS_CACHE_MODE, SSL_SESS_CACHE_OFF, NULL);
		signer.SSL_CTX_set_alpn_select_cb(context, select_protocol, NULL);
	} else {
		signer.SSL_CTX_free(TAKE(context));
	}
	signer.X509_free(cert);
	return context;
}

SSL_CTX *authority_context(struct authority *a, const char *host, struct err *e)
{
	struct leaf *leaf = &a->cache[0];
	time_t now = time(NULL);

	/* OpenSSL reads the name from a list with a syntax of its own. */
	if (!host[0] || host[strspn(host, "abcdefghijklmnopqrstuvwxyz0123456789.:_-")]) {
		err_msg(e, -EINVAL, "'%s' is not a host name", host);
		return NULL;
	}
	for (size_t i = 0; i < CACHE_SIZE && !text_is(leaf->host, host); i++)
		if (text_is(a->cache[i].host, host) || a->cache[i].used < leaf->used)
			leaf = &a->cache[i];
	if (!text_is(leaf->host, host) || now < leaf->made || now - leaf->made > LEAF_LIFE / 2) {
		SSL_CTX *context = context_new(a, host, now);

		if (!context) {
			failed(e, "make a certificate");
			return NULL;
		}
		leaf_clear(leaf);
		*leaf = (struct leaf){ .host = xstrdup(host), .context = context, .made = now };
	}
	leaf->used = ++a->uses;
	return leaf->context;
}
