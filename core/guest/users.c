/* A static program has no NSS, so the files are read directly. */
#include <grp.h>
#include <stdio.h>

#include "base/text.h"
#include "guest/guest.h"

static bool find_group(const char *name, gid_t *out)
{
	FILE *f = fopen("/etc/group", "re");
	const struct group *group = NULL;
	uint64_t id;

	while (f && (group = fgetgrent(f)) && !text_is(group->gr_name, name))
		;
	if (f)
		fclose(f);
	if (!group && !parse_count(name, INT32_MAX, &id))
		return false;
	*out = group ? group->gr_gid : (gid_t)id;
	return true;
}

const struct passwd *user_find(const char *who)
{
	static struct passwd found;
	const size_t len = strcspn(who, ":");
	AUTO_FREE char *name = xstrndup(who, len);
	FILE *f = fopen("/etc/passwd", "re");
	const struct passwd *user = NULL;
	uint64_t id = 0;
	const bool by_id = text_is(name, "root") || parse_count(name, INT32_MAX, &id);

	while (f && (user = fgetpwent(f)) && !text_is(user->pw_name, name) && !(by_id && user->pw_uid == id))
		;
	if (f)
		fclose(f);
	if (!user && !by_id)
		return NULL;
	found = user ? *user
		     : (struct passwd){ .pw_name = id ? "user" : "root",
					.pw_uid = (uid_t)id,
					.pw_dir = id ? "/tmp" : "/root" };
	if (!found.pw_shell || !*found.pw_shell)
		found.pw_shell = "/bin/sh";
	return !who[len] || find_group(who + len + 1, &found.pw_gid) ? &found : NULL;
}

size_t user_groups(const struct passwd *user, gid_t groups[GROUPS_MAX])
{
	FILE *f = fopen("/etc/group", "re");
	size_t count = 0;

	groups[count++] = user->pw_gid;
	for (const struct group *g; f && (g = fgetgrent(f));)
		for (char **member = g->gr_mem; *member && count < GROUPS_MAX; member++)
			if (text_is(*member, user->pw_name) && g->gr_gid != user->pw_gid)
				groups[count++] = g->gr_gid;
	if (f)
		fclose(f);
	return count;
}
