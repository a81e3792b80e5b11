#include "client/slots.h"

#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"

static bool starts_with_any(const char *variable, const char *const *starts)
{
	for (; *starts; starts++)
		if (text_after(variable, *starts))
			return true;
	return false;
}

/* What changes git's view of the repo. */
static bool steers_git(const char *variable)
{
	return starts_with_any(variable, ARGV("HOME=", "XDG_CONFIG_HOME=", "GIT_CONFIG_GLOBAL=",
					      "GIT_CONFIG_SYSTEM=", "GIT_CONFIG_NOSYSTEM="));
}

void slot_environment(const struct strv *user_env, struct strv *out)
{
	const char *const *wanted = ARGV(
		"PATH=", "XDG_",
		"WKS_HOME=", "WKS_ISOLATION=", "APT_CONFIG=", "SSL_CERT_FILE=", "CURL_CA_BUNDLE=",
		"REQUESTS_CA_BUNDLE=", "NODE_EXTRA_CA_CERTS=", "GIT_SSL_CAINFO=", "PIP_CERT=",
		"PIP_INDEX_URL=", "NPM_CONFIG_REGISTRY=", "npm_config_registry=", "GOPROXY=", "CARGO_HOME=",
		"RUSTUP_HOME=", "NVM_DIR=", "FNM_DIR=", "VOLTA_HOME=", "NODENV_ROOT=", "PYENV_ROOT=",
		"UV_PYTHON_INSTALL_DIR=", "GOENV_ROOT=", "ASDF_DATA_DIR=", "MISE_DATA_DIR=", "DOCKER_CONFIG=",
		"http_proxy=", "https_proxy=", "no_proxy=", "HTTP_PROXY=", "HTTPS_PROXY=", "NO_PROXY=");

	for (size_t i = 0; i < user_env->n; i++)
		if (steers_git(user_env->v[i]) || starts_with_any(user_env->v[i], wanted))
			strv_add(out, user_env->v[i]);
}

struct digest_text slot_of(const struct run_request *r)
{
	/* What a run brings with it is left out: rules, secrets, includes and artifacts. */
	static const char *const shaping[] = { "isolation",    "cpus",   "memory", "disk",   "packages",
					       "kernel",       "mirror", "setup",  "health", "cache",
					       "exclude",      "tools",  "recipe", "repos",  "services",
					       "defaultImage", "mcp" };
	AUTO_JSON struct json_object *settings = settings_to_json(&r->settings);
	AUTO_STRV struct strv git = { 0 };
	struct digest d;
	struct digest_text slot;

	digest_start(&d);
	digest_file_stamp(&d, "/proc/self/exe");
	digest_text(&d, r->root);
	digest_text(&d, json_text(r->recipe));
	for (size_t i = 0; i < COUNT(shaping); i++)
		digest_text(&d, json_text(json_get(settings, shaping[i])));
	for (size_t i = 0; i < r->user_env.n; i++)
		if (steers_git(r->user_env.v[i]))
			strv_add(&git, r->user_env.v[i]);
	strv_sort(&git);
	for (size_t i = 0; i < git.n; i++)
		digest_text(&d, git.v[i]);
	slot = digest_end(&d);
	slot.hex[24] = '\0';
	return slot;
}

int slot_listen(const struct digest_text *slot, char **path, struct err *e)
{
	AUTO_FREE char *name = xformat("pool/%s", slot->hex), *dir = place_dir(PLACE_STATE, name, e);
	int fd;

	if (!dir)
		return e->code;
	*path = xformat("%s/%d", dir, getpid());
	fd = sock_listen(*path);
	return fd < 0 ? err_set(e, fd, "listen at %s", *path) : fd;
}

int slot_claim(const struct digest_text *slot)
{
	AUTO_FREE char *name = xformat("pool/%s", slot->hex), *dir = place_path(PLACE_STATE, name);
	AUTO_STRV struct strv waiting = { 0 };

	dir_list(AT_FDCWD, dir, &waiting);
	for (size_t i = 0; i < waiting.n; i++) {
		AUTO_FREE char *path = xformat("%s/%s", dir, waiting.v[i]);
		AUTO_FD int fd = sock_connect(path);

		/* Of the clients that reach it at once, the one that removes its name has it. */
		if (unlink(path) == 0 && fd >= 0)
			return fd_take(&fd);
	}
	return -1;
}

bool pool_is_on(void)
{
	const char *value = getenv("WKS_POOL");

	return !text_is(value, "0") && !text_is(value, "off");
}
