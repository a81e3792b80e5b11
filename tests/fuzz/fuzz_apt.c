/* Every parser of apt's and dpkg's text. What they let through must be safe in a source list or a kit's plan.
 */
#include <string.h>

#include "base/fs.h"
#include "config/apt_host.h"
#include "config/apt_sources.h"
#include "image/apt_plan.h"
#include "image/dpkg_db.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_uri(const char *uri)
{
	if (uri && strpbrk(uri, " \t\r\n#\""))
		abort();
	if (uri)
		free(apt_uri_without_login(uri));
}

static void check_records(const char *text)
{
	struct db_package p = { 0 };
	struct db_files db = { 0 };
	struct err e;

	buf_puts(db_file(&p.control, "control", 0644), text);
	buf_puts(db_file(&p.control, "triggers", 0644), text);
	db_record(&db, &p, &e);
	for (size_t i = 0; i < db.n; i++)
		if (!path_is_plain(db.v[i].name))
			abort();
	db_package_free(&p);
	db_files_free(&db);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_FREE char *text = xstrndup((const char *)data, size);
	AUTO_FREE char *listed = apt_mirror_list_first(text);
	AUTO_FREE char *fallback = debootstrap_default_mirror(text);
	AUTO_SOURCES struct apt_sources sources = { 0 };
	AUTO_PLAN struct apt_plan plan = { 0 };
	AUTO_BUF struct buf settings = { 0 };
	struct err e;

	apt_sources_parse_lines(text, &sources);
	apt_sources_parse_deb822(text, &sources);
	for (size_t i = 0; i < sources.n; i++)
		check_uri(sources.v[i].uri);
	check_records(text);
	check_uri(listed);
	check_uri(fallback);
	apt_settings_filter(text, &settings);
	if (apt_request_valid(text) && (*text == '-' || strpbrk(text, " /?*")))
		abort();
	apt_plan_parse(text, &plan, &e);
	for (size_t i = 0; i < plan.n; i++) {
		AUTO_FREE char *file = plan.v[i].action == APT_UNPACK ? apt_step_file(&plan.v[i]) : NULL;

		if (*plan.v[i].name == '-' || strpbrk(file ? file : plan.v[i].name, " \t\n/"))
			abort();
	}
	return 0;
}
