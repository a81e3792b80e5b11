/* engine_calls.h: the libraries that carry the proxy's traffic, loaded on first use. */
#pragma once

#define CURL_DISABLE_TYPECHECK
#define ZLIB_CONST
#include <curl/curl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <zlib.h>
#include <zstd.h>

#include "base/dl.h"

/* clang-format off */
#define LIBCURL_CALLS(X) \
	X(curl_global_init) X(curl_slist_append) X(curl_slist_free_all) \
	X(curl_easy_init) X(curl_easy_cleanup) X(curl_easy_setopt) X(curl_easy_getinfo) \
	X(curl_easy_pause) X(curl_easy_recv) X(curl_easy_send) X(curl_easy_strerror) \
	X(curl_multi_init) X(curl_multi_cleanup) X(curl_multi_setopt) X(curl_multi_socket_action) \
	X(curl_multi_add_handle) X(curl_multi_remove_handle) X(curl_multi_info_read)

#define LIBSSL_CALLS(X) \
	X(BIO_new) X(BIO_s_mem) X(BIO_write) \
	X(ERR_clear_error) X(ERR_peek_error) X(ERR_reason_error_string) \
	X(SSL_CTX_ctrl) X(SSL_CTX_set1_cert_store) \
	X(SSL_new) X(SSL_free) X(SSL_ctrl) X(SSL_set_options) X(SSL_set_accept_state) \
	X(SSL_set0_rbio) X(SSL_set_rfd) X(SSL_set_wfd) X(SSL_set_read_ahead) \
	X(SSL_read) X(SSL_write) X(SSL_shutdown) X(SSL_get_error) X(SSL_is_init_finished) \
	X(X509_STORE_new) X(X509_STORE_free) X(X509_STORE_set_flags) X(X509_STORE_set_default_paths) \
	X(X509_STORE_load_locations)

#define LIBZ_CALLS(X) X(inflateInit2_) X(inflate) X(inflateReset) X(inflateEnd)

#define LIBZSTD_CALLS(X) \
	X(ZSTD_createDCtx) X(ZSTD_freeDCtx) X(ZSTD_DCtx_setParameter) X(ZSTD_decompressStream) X(ZSTD_isError)
/* clang-format on */

DL_DECLARE(libcurl, LIBCURL_CALLS);
DL_DECLARE(libssl, LIBSSL_CALLS);
DL_DECLARE(libz, LIBZ_CALLS);
DL_DECLARE(libzstd, LIBZSTD_CALLS);
