#include "proxy/engine_calls.h"

DL_DEFINE(libcurl, LIBCURL_CALLS, "libcurl", "libcurl.so.4");
DL_DEFINE(libssl, LIBSSL_CALLS, "OpenSSL 3", "libssl.so.3");
DL_DEFINE(libz, LIBZ_CALLS, "zlib", "libz.so.1");
DL_DEFINE(libzstd, LIBZSTD_CALLS, "zstd", "libzstd.so.1");
