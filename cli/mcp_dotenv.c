/* mcp_dotenv.c: only an ignored .env gets placeholders. Any other is code, which the agent can read. */
#include "base/fs.h"
#include "base/text.h"
#include "cli/mcp.h"
#include "proxy/secret_store.h"
#include "recipe/secrets.h"
#include "repo/git.h"
#include "repo/mirror.h"

static int check_file(const struct run_request *request, const char *name, struct err *e)
{
	AUTO_FREE char *path = xformat("%s/%s", request->root, name);
	AUTO_BUF struct buf text = { 0 }, cleaned = { 0 };
	struct stat st;

	if (lstat(path, &st) < 0 || !S_ISREG(st.st_mode))
		return 0;
	if (file_read(AT_FDCWD, path, DOTENV_MAX, &text, e) < 0)
		return err_wrap(e, "cannot check %.500s for secrets; ask the user to have git ignore it",
				name);
	buf_add(&cleaned, buf_str(&text), text.len);
	if (recipe_hide_secrets(request->root, NULL, &cleaned, e) < 0)
		return e->code;
	if (cleaned.len == text.len && memcmp(buf_str(&cleaned), buf_str(&text), text.len) == 0)
		return 0;
	return err_msg(e, -EPERM,
		       "%.500s holds a secret, or sets a key named like one, and would go in as it is; "
		       "ask the user to have git ignore it, or to name it in the setting `exclude`",
		       name);
}

int mcp_dotenv_check(const struct run_request *request, struct err *e)
{
	const struct settings *settings = &request->settings;
	AUTO_STRV struct strv secrets = { 0 }, paths = { 0 };
	AUTO_BUF struct buf listing = { 0 };

	if (secret_names(&secrets, e) < 0 ||
	    (secrets.n &&
	     git_check(&(struct git){ .dir = request->root },
		       ARGV("ls-files", "-z", "--others", "--exclude-standard"), NULL, &listing, e) < 0))
		return e->code;
	strv_split(&paths, buf_str(&listing), listing.len, '\0');
	for (size_t i = 0; i < paths.n; i++) {
		const char *path = paths.v[i];

		if (is_dotenv(path) &&
		    (!globs_cover(&settings->exclude, path) || globs_cover(&settings->include, path)) &&
		    check_file(request, path, e) < 0)
			return e->code;
	}
	return 0;
}
