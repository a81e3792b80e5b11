#include "run/anchor_files.h"

#include <ctype.h>
#include <endian.h>
#include <errno.h>
#include <openssl/err.h>
#include <openssl/x509.h>
#include <sha1.h>

#include "base/dl.h"
#include "base/text.h"
#include "config/digest.h"
#include "proxy/encoding.h"

#define X509_CALLS(X) X(ERR_clear_error) X(X509_free) X(X509_subject_name_hash) X(d2i_X509)
DL_DECLARE(x509, X509_CALLS);
DL_DEFINE(x509, X509_CALLS, "OpenSSL 3", "libcrypto.so.3");

#define PEM_BEGIN "-----BEGIN CERTIFICATE-----"
#define PEM_END "-----END CERTIFICATE-----"
#define JKS_MAGIC "\xfe\xed\xfe\xed\0\0\0\2"

enum { PEM_WIDTH = 64, JKS_COUNT_AT = 8, JKS_HEAD = 12, JKS_TRUSTED_CERT = 2, SAME_SUBJECT_MAX = 100 };

void certificates_parse(const struct buf *text, struct strv *out)
{
	const char *p = buf_str(text), *end = p + text->len;

	while ((p = memmem(p, (size_t)(end - p), PEM_BEGIN, strlen(PEM_BEGIN)))) {
		AUTO_BUF struct buf digits = { 0 };

		for (p += strlen(PEM_BEGIN); *p && *p != '-'; p++)
			if (!isspace((unsigned char)*p))
				buf_putc(&digits, *p);
		if (digits.len && text_after(p, PEM_END))
			strv_add(out, digits.data);
	}
}

static void add_pem(struct buf *out, const char *digits)
{
	size_t len = strlen(digits);

	buf_puts(out, PEM_BEGIN "\n");
	for (size_t at = 0; at < len; at += PEM_WIDTH)
		buf_printf(out, "%.*s\n", PEM_WIDTH, digits + at);
	buf_puts(out, PEM_END "\n");
}

/* One bad certificate makes most programs refuse a whole store, so only what OpenSSL can read goes in. */
static bool certificate_read(const struct buf *der, unsigned long *subject_hash)
{
	const unsigned char *p = (const unsigned char *)buf_str(der);
	X509 *cert = x509.d2i_X509(NULL, &p, (long)der->len);

	if (!cert) {
		x509.ERR_clear_error();
		return false;
	}
	*subject_hash = x509.X509_subject_name_hash(cert);
	x509.X509_free(cert);
	return true;
}

static void pack_add(struct buf *pack, bool is_link, const char *path, const char *body, size_t len)
{
	buf_printf(pack, "%c%zu %s", is_link ? 'l' : 'f', len, path);
	buf_putc(pack, '\0');
	buf_add(pack, body, len);
}

bool anchor_files_next(const struct buf *pack, size_t *at, struct anchor_file *out)
{
	const char *head = buf_str(pack) + *at;
	size_t left = pack->len - *at, head_len = strlen(head) + 1;
	char *space;

	if (head_len > left || (*head != 'f' && *head != 'l'))
		return false;
	out->len = strtoul(head + 1, &space, 10);
	if (*space != ' ' || out->len > left - head_len)
		return false;
	out->is_link = *head == 'l';
	out->path = space + 1;
	out->body = head + head_len;
	*at += head_len + out->len;
	return true;
}

static void add_number(struct buf *out, uint64_t number, size_t bytes)
{
	while (bytes--)
		buf_putc(out, (char)(number >> 8 * bytes & 0xff));
}

static void add_counted(struct buf *out, const char *data, size_t len, size_t count_bytes)
{
	add_number(out, len, count_bytes);
	buf_add(out, data, len);
}

static void jks_add(struct buf *store, const char *digits)
{
	AUTO_BUF struct buf der = { 0 };
	AUTO_FREE char *alias = xformat("wks-%.16s", digest_of(digits, strlen(digits)).hex);
	unsigned long hash;
	uint32_t count;

	if (!decode_base64(&der, digits, strlen(digits)) ||
	    memmem(store->data, store->len, buf_str(&der), der.len) || !certificate_read(&der, &hash))
		return;
	add_number(store, JKS_TRUSTED_CERT, 4);
	add_counted(store, alias, strlen(alias), 2);
	add_number(store, 0, 8);
	add_counted(store, "X.509", strlen("X.509"), 2);
	add_counted(store, der.data, der.len, 4);
	memcpy(&count, store->data + JKS_COUNT_AT, sizeof(count));
	count = htobe32(be32toh(count) + 1);
	memcpy(store->data + JKS_COUNT_AT, &count, sizeof(count));
}

/* The format ends in a digest of the usual password as UTF-16, a fixed phrase, and the rest. */
static void jks_seal(struct buf *store)
{
	static const char salt[] = "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite";
	uint8_t digest[SHA1_DIGEST_LENGTH];
	SHA1_CTX state;

	SHA1Init(&state);
	SHA1Update(&state, (const uint8_t *)salt, sizeof(salt) - 1);
	SHA1Update(&state, (const uint8_t *)store->data, store->len);
	SHA1Final(digest, &state);
	buf_add(store, digest, sizeof(digest));
}

/* Extends the guest's own store if that is JKS, as Debian's is, so that what was imported there stays. */
static void pack_java_store(struct buf *pack, const struct buf *old, const struct strv *trusted)
{
	AUTO_BUF struct buf store = { 0 };

	if (old->len >= JKS_HEAD + SHA1_DIGEST_LENGTH && memcmp(old->data, JKS_MAGIC, JKS_COUNT_AT) == 0)
		buf_add(&store, old->data, old->len - SHA1_DIGEST_LENGTH);
	else
		buf_add(&store, JKS_MAGIC "\0\0\0\0", JKS_HEAD);
	for (size_t i = 0; i < trusted->n; i++)
		jks_add(&store, trusted->v[i]);
	jks_seal(&store);
	if (store.len != old->len)
		pack_add(pack, false, ANCHOR_JAVA_STORE, store.data, store.len);
}

/* Adds the certificate's own file, and the link by which OpenSSL finds it. */
static void pack_certificate(struct buf *pack, const char *digits, unsigned long hash, struct strv *taken)
{
	AUTO_FREE char *target =
		xformat("/" ANCHOR_LOCAL_DIR "/wks-%.16s.crt", digest_of(digits, strlen(digits)).hex);
	AUTO_BUF struct buf pem = { 0 };

	add_pem(&pem, digits);
	pack_add(pack, false, target + 1, pem.data, pem.len);
	for (unsigned n = 0; n < SAME_SUBJECT_MAX; n++) {
		AUTO_FREE char *link = xformat(ANCHOR_CERTS_DIR "/%08lx.%u", hash, n);
		const char *name = link + strlen(ANCHOR_CERTS_DIR "/");

		if (strv_has(taken, name))
			continue;
		strv_add(taken, name);
		pack_add(pack, true, link, target, strlen(target));
		return;
	}
}

int anchor_files_make(const struct guest_trust *guest, const struct strv *wanted, bool for_java,
		      struct buf *pack, struct err *e)
{
	AUTO_STRV struct strv trusted = { 0 };
	AUTO_STRV struct strv taken = { 0 };
	AUTO_BUF struct buf bundle = { 0 };
	AUTO_BUF struct buf added = { 0 };
	size_t had;

	if (x509_load(e) < 0)
		return e->code;
	certificates_parse(&guest->bundle, &trusted);
	had = trusted.n;
	strv_add_all(&taken, strv_items(&guest->names));
	buf_add(&bundle, buf_str(&guest->bundle), guest->bundle.len);
	buf_add(&added, buf_str(&guest->added), guest->added.len);
	if (bundle.len && bundle.data[bundle.len - 1] != '\n')
		buf_putc(&bundle, '\n');
	for (size_t i = 0; i < wanted->n; i++) {
		AUTO_BUF struct buf der = { 0 };
		unsigned long hash;

		if (strv_has(&trusted, wanted->v[i]) ||
		    !decode_base64(&der, wanted->v[i], strlen(wanted->v[i])) ||
		    !certificate_read(&der, &hash))
			continue;
		if (trusted.n - had == ANCHORS_ADDED_MAX)
			return err_msg(e, -E2BIG,
				       "a sandbox can be given at most %d more authorities; shorten caFile",
				       ANCHORS_ADDED_MAX);
		strv_add(&trusted, wanted->v[i]);
		add_pem(&bundle, wanted->v[i]);
		add_pem(&added, wanted->v[i]);
		pack_certificate(pack, wanted->v[i], hash, &taken);
	}
	if (trusted.n > had) {
		pack_add(pack, false, ANCHOR_BUNDLE, buf_str(&bundle), bundle.len);
		pack_add(pack, false, ANCHOR_ADDED, buf_str(&added), added.len);
	}
	if (for_java || guest->java_store.len)
		pack_java_store(pack, &guest->java_store, &trusted);
	return 0;
}
