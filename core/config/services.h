/* services.h: what the setting `services` allows, for those who make a service out of something else. */
#pragma once

#include "base/mem.h"

enum { SERVICE_COUNT_MAX = 16, SERVICE_NAME_MAX = 63, SERVICE_LIST_MAX = 200, SERVICE_DATABASES_MAX = 32 };

/* For services, databases and users: letters, digits, _ and -, of which - is not the first. */
bool service_name_is_plain(const char *name);
bool service_host_is_plain(const char *name);
bool service_password_is_plain(const char *password);
/* From the repo's top, and with nothing in it that a pattern would take for a wildcard. */
bool service_path_is_plain(const char *path);

/* Where `wks db import` keeps a repo's copies, each of which turns a service on. */
char *imports_folder(const char *root) NEVER_NULL;
