#include "proxy/upstream_trust.h"

#include <errno.h>

#include "proxy/engine_calls.h"

X509_STORE *upstream_trust_load(const struct strv *env, const char *ca_file, struct err *e)
{
	const char *files[] = { strv_getenv(env, "SSL_CERT_FILE"), strv_getenv(env, "CURL_CA_BUNDLE") };
	const char *dir = strv_getenv(env, "SSL_CERT_DIR");
	X509_STORE *store = libssl.X509_STORE_new();

	if (!store)
		abort();
	if (ca_file && !libssl.X509_STORE_load_locations(store, ca_file, NULL)) {
		libssl.X509_STORE_free(store);
		err_msg(e, -EINVAL, "the setting caFile does not name a readable file of PEM certificates");
		return NULL;
	}
	libssl.X509_STORE_set_default_paths(store);
	for (size_t i = 0; i < COUNT(files); i++)
		if (files[i] && *files[i])
			libssl.X509_STORE_load_locations(store, files[i], NULL);
	if (dir && *dir)
		libssl.X509_STORE_load_locations(store, NULL, dir);
	libssl.X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
	libssl.ERR_clear_error();
	return store;
}
