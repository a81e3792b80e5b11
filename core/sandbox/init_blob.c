#include "base/embed.h"

EMBED(init_blob, WKS_INIT_PATH);
