#include "base/paths.h"

#include <pwd.h>

#include "base/fs.h"

const char *home_dir(void)
{
	const char *home = getenv("HOME");
	const struct passwd *user;

	if (home && home[0] == '/')
		return home;
	user = getpwuid(getuid());
	return user ? user->pw_dir : "/nonexistent";
}

char *place_path(enum place place, const char *name)
{
	static const struct {
		const char *own, *variable, *fallback;
	} places[] = {
		[PLACE_CONFIG] = { "", "XDG_CONFIG_HOME", ".config" },
		[PLACE_STATE] = { "/state", "XDG_STATE_HOME", ".local/state" },
		[PLACE_CACHE] = { "/cache", "XDG_CACHE_HOME", ".cache" },
	};
	const char *own = getenv("WKS_HOME"), *xdg = getenv(places[place].variable),
		   *slash = *name ? "/" : "";

	if (own && own[0] == '/')
		return xformat("%s%s%s%s", own, places[place].own, slash, name);
	if (own && own[0]) {
		AUTO_FREE char *cwd = getcwd(NULL, 0);

		return xformat("%s/%s%s%s%s", cwd ? cwd : "/nonexistent", own, places[place].own, slash,
			       name);
	}
	if (xdg && xdg[0] == '/')
		return xformat("%s/wks%s%s", xdg, slash, name);
	return xformat("%s/%s/wks%s%s", home_dir(), places[place].fallback, slash, name);
}

char *place_dir(enum place place, const char *name, struct err *e)
{
	AUTO_FREE char *path = place_path(place, name);

	return dir_make(AT_FDCWD, path, 0700, e) < 0 ? NULL : TAKE(path);
}
