#include "image/archive_calls.h"

DL_DEFINE(arc, ARCHIVE_CALLS, "libarchive", "libarchive.so.13");
