/* The host's side of the Docker in a sandbox. The steps themselves are in docker_control.sh. */
#include "recipe/docker.h"

#include "base/clock.h"
#include "base/embed.h"
#include "base/fs.h"
#include "base/text.h"
#include "recipe/docker_services.h"
#include "sandbox/task.h"
#include "wire/layout.h"

#define BUNDLE "/dev/wks/certs/ca-certificates.crt"

EMBED(docker_control_sh, "core/recipe/docker_control.sh");
EMBED(docker_runc_sh, "core/recipe/docker_runc.sh");

static const char script[] = DOCKER_HOME "/bin/control";
static const char *const trust_variables[] = {
	"SSL_CERT_FILE=" BUNDLE,
	"CURL_CA_BUNDLE=" BUNDLE,
	"REQUESTS_CA_BUNDLE=" BUNDLE,
	"AWS_CA_BUNDLE=" BUNDLE,
	"GIT_SSL_CAINFO=" BUNDLE,
	"CARGO_HTTP_CAINFO=" BUNDLE,
	"NODE_EXTRA_CA_CERTS=/dev/wks/added/added.pem",
	"APT_CONFIG=/dev/wks/settings/apt.conf",
	"SYSTEM_WGETRC=/dev/wks/settings/wgetrc",
	NULL,
};
static const char *const mirror_variables[] = { "NPM_CONFIG_REGISTRY",
						"NPM_CONFIG_REPLACE_REGISTRY_HOST",
						"PIP_INDEX_URL",
						"PIP_EXTRA_INDEX_URL",
						"PIP_TRUSTED_HOST",
						"UV_INDEX_URL",
						"UV_EXTRA_INDEX_URL",
						"GOPROXY",
						"GOSUMDB" };
/* Folders, since the files in them are replaced while containers run. */
static const struct {
	const char *source, *destination;
} trust_mounts[] = {
	{ "/etc/ssl/certs", "/dev/wks/certs" },
	{ "/usr/local/share/ca-certificates/wks", "/dev/wks/added" },
	{ DOCKER_HOME "/trust", "/dev/wks/settings" },
};

/* What docker_runc.sh adds to each container. */
static struct json_object *container_additions(const struct strv *sandbox_env)
{
	struct json_object *out = json_object_new_object(), *mounts = json_object_new_array();
	AUTO_STRV struct strv env = { 0 }, options = { 0 };

	strv_add_all(&env, trust_variables);
	for (size_t i = 0; sandbox_env && i < COUNT(mirror_variables); i++) {
		const char *value = strv_getenv(sandbox_env, mirror_variables[i]);

		if (value)
			strv_setenv(&env, mirror_variables[i], value);
	}
	STRV_ADD(&options, "bind", "ro");
	for (size_t i = 0; i < COUNT(trust_mounts); i++) {
		struct json_object *mount = json_object_new_object();

		json_set_text(mount, "type", "bind");
		json_set_text(mount, "source", trust_mounts[i].source);
		json_set_text(mount, "destination", trust_mounts[i].destination);
		json_set_list(mount, "options", &options);
		json_object_array_add(mounts, mount);
	}
	json_set_list(out, "env", &env);
	json_set(out, "mounts", mounts);
	return out;
}

static int put(struct files *files, const char *path, mode_t mode, const char *text, struct err *e)
{
	const struct entry entry = { ENTRY_FILE, mode, clock_now(), strlen(text), path };

	return files_store_data(files, &entry, text, strlen(text), e);
}

/* The scripts are no part of the layer, so that a new wks need not make its images again. */
static int send_files(const struct docker_site *d, bool first, struct err *e)
{
	AUTO_JSON struct json_object *additions = container_additions(d->env);
	AUTO_JSON struct json_object *model = services_model(d->recipe, first);

	if (files_store_begin(d->files, DOCKER_HOME, e) < 0 ||
	    put(d->files, "bin/control", 0755, docker_control_sh, e) < 0 ||
	    put(d->files, "bin/runc", 0755, docker_runc_sh, e) < 0 ||
	    (first && put(d->files, "containers.json", 0644, json_text(additions), e) < 0) ||
	    (model && put(d->files, "compose.json", 0644, json_text(model), e) < 0))
		return e->code;
	return files_store_end(d->files, e);
}

static void step(const struct docker_site *d, const char *text)
{
	progress_step(d->oci ? d->oci->progress : NULL, text, 0, 0);
}

/* The script's own words say what went wrong, so its command line is dropped from the error. */
static int control(const struct docker_site *d, const char *const *argv, int input, struct err *e)
{
	const struct task task = { .argv = argv, .input = input, .merged = true };
	AUTO_FREE char *said = NULL;
	const char *at;

	if (task_run(d->sandbox, &task, e) == 0)
		return 0;
	at = strstr(e->msg, ":\n");
	if (!at || !text_after(e->msg, script) || memmem(e->msg, (size_t)(at - e->msg), ", out of ", 9))
		return e->code;
	said = xstrdup(at + 2);
	return err_msg(e, e->code, "%s", said);
}

/* The host pulls, so that the user's credentials stay outside. */
static int load_image(const struct docker_site *d, const char *reference, struct err *e)
{
	const struct oci_client client = bake_client(d->oci, d->recipe);
	AUTO_FREE char *name = services_local_name(reference), *tar = NULL;
	AUTO_FREE char *title = xformat("Loading %s", reference);
	AUTO_OCI_IMAGE struct oci_image image = { 0 };
	AUTO_SCRATCH struct scratch work = { 0 };
	AUTO_FD int fd = -1;

	if (oci_pull(&client, reference, &image, e) < 0 || scratch_new(&work, e) < 0)
		return e->code;
	step(d, title);
	tar = scratch_path(&work, "image.tar");
	if (oci_save(&image, name, tar, e) < 0)
		return e->code;
	fd = open(tar, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return err_set(e, -errno, "read %s", tar);
	return control(d, ARGV(script, "load"), fd, e) < 0 ? err_wrap(e, "cannot load %.200s", reference) : 0;
}

static int provide_images(const struct docker_site *d, const char *project, struct err *e)
{
	AUTO_STRV struct strv images = { 0 };

	if (services_images(d->root, d->recipe, &images, e) < 0)
		return e->code;
	for (size_t i = 0; i < images.n; i++)
		if (load_image(d, images.v[i], e) < 0)
			return e->code;
	if (!services_need_building(d->recipe))
		return 0;
	step(d, "Building the services");
	return control(d, ARGV(script, "build", project), -1, e) < 0 ? err_wrap(e, "a build failed") : 0;
}

static int start_daemon(const struct docker_site *d, bool first, struct err *e)
{
	AUTO_FREE char *port = xformat("%d", GUEST_CATCH_PORT);

	step(d, "Starting Docker");
	if (send_files(d, first, e) < 0 ||
	    control(d, ARGV(script, "start", d->user ? d->user : "root", port), -1, e) < 0)
		return err_wrap(e, "cannot start Docker");
	return 0;
}

int docker_prepare(const struct docker_site *d, struct err *e)
{
	if (start_daemon(d, true, e) < 0)
		return e->code;
	if (d->recipe->compose && provide_images(d, json_get_text(d->recipe->compose, "project"), e) < 0)
		return err_wrap(e, "cannot make the images of the Compose services");
	return 0;
}

int docker_start(const struct docker_site *d, struct err *e)
{
	const char *project = json_get_text(d->recipe->compose, "project");
	const char *workspace = json_get_text(d->recipe->compose, "service");

	if (start_daemon(d, false, e) < 0)
		return e->code;
	if (project)
		step(d, "Starting the services");
	if (project && control(d, ARGV(script, "up", project, workspace), -1, e) < 0)
		return err_wrap(e, "cannot start the Compose services");
	return control(d, ARGV(script, "resume"), -1, e);
}

int docker_stop(const struct docker_site *d, struct err *e)
{
	step(d, "Stopping Docker");
	if (control(d, ARGV(script, "stop", json_get_text(d->recipe->compose, "project")), -1, e) < 0)
		return err_wrap(e, "cannot stop Docker");
	return 0;
}
