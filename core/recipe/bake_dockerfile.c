/* buildah builds in a VM. The host hands it the base images and the files that it copies, and takes an
 * archive back. */
#include "base/fs.h"
#include "base/text.h"
#include "image/builder.h"
#include "recipe/context.h"
#include "recipe/workshop.h"

/* Where RUN steps find the builder's authorities. */
#define TRUST "/run/wks-authorities.pem"
#define BASE_NAME "localhost/wks-base-%zu"

struct inputs {
	struct buf text;
	struct dockerfile_needs needs;
	struct oci_image *bases; /* one for each of needs.images, or NULL */
	struct context context;
	struct strv withheld;
};

static void inputs_free(struct inputs *in)
{
	for (size_t i = 0; in->bases && i < in->needs.images.n; i++)
		oci_image_free(&in->bases[i]);
	free(in->bases);
	buf_free(&in->text);
	dockerfile_needs_free(&in->needs);
	context_free(&in->context);
	strv_free(&in->withheld);
}

static void inputs_drop(void *own)
{
	inputs_free(own);
	free(own);
}

static int read_file(const char *root, const struct recipe *recipe, struct inputs *in, struct err *e)
{
	AUTO_FREE char *real = context_confine(root, recipe, recipe->build.file, e);

	return real ? dockerfile_read(&recipe->build, &in->text, &in->needs, e)
		    : err_wrap(e, "cannot read the Dockerfile");
}

static int digest_inputs(const struct recipe *recipe, const struct inputs *in, struct digest *d,
			 struct err *e)
{
	digest_text(d, buf_str(&in->text));
	digest_text(d, recipe->build.target);
	digest_list(d, &recipe->build.args);
	return context_digest(&in->context, d, e);
}

int bake_dockerfile_inputs(const char *root, const struct recipe *recipe, struct digest *d, struct err *e)
{
	__attribute__((cleanup(inputs_free))) struct inputs in = { 0 };

	if (read_file(root, recipe, &in, e) < 0 ||
	    context_of_build(root, recipe, &recipe->build, &in.needs.sources, &in.context, e) < 0)
		return e->code;
	return digest_inputs(recipe, &in, d, e);
}

/* A name with a digest cannot be a tag, so the file's own spelling is pointed at a stand-in. */
static int send_bases(struct workshop *w, const struct inputs *in, const struct image_work *work,
		      struct strv *args, struct err *e)
{
	AUTO_FREE char *archive = scratch_path(work->dir, "base.tar");
	AUTO_BUF struct buf list = { 0 };

	for (size_t i = 0; i < in->needs.images.n; i++) {
		const char *image = in->needs.images.v[i], *spelling = in->needs.spellings.v[i];
		AUTO_FREE char *name = xformat(BASE_NAME, i), *file = xformat("base-%zu.tar", i);
		const bool pinned = strchr(image, '@') != NULL;

		if (oci_save(&in->bases[i], name, archive, e) < 0 ||
		    workshop_store_file(w, file, archive, e) < 0)
			return e->code;
		unlink(archive);
		buf_printf(&list, "%s %s\n", file, pinned ? name : image);
		if (pinned)
			strv_addf(args, "--build-context=%s=container-image://%s", image, name);
		if (pinned && !text_is(spelling, image) && !strchr(spelling, '='))
			strv_addf(args, "--build-context=%s=container-image://%s", spelling, name);
	}
	return workshop_store_text(w, "bases", buf_str(&list), e);
}

/* The variables that RUN steps get for the build alone. */
static void lend_variables(const struct workshop *w, struct strv *lent)
{
	static const char *const trusting[] = {
		"SSL_CERT_FILE", "CURL_CA_BUNDLE",     "GIT_SSL_CAINFO",
		"AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"
	};

	for (size_t i = 0; i < w->env.n; i++)
		if (!text_after(w->env.v[i], "JAVA_TOOL_OPTIONS=")) /* it names a file of the builder's */
			strv_add(lent, w->env.v[i]);
	for (size_t i = 0; i < COUNT(trusting); i++)
		strv_setenv(lent, trusting[i], TRUST);
}

static void add_options(const struct dockerfile *build, const struct strv *lent, struct strv *args)
{
	strv_add(args, "--volume=" GUEST_BUILD "/trust:" TRUST ":ro");
	for (size_t i = 0; i < lent->n; i++)
		strv_addf(args, "--env=%s", lent->v[i]);
	for (size_t i = 0; i < build->args.n; i++)
		strv_addf(args, "--build-arg=%s", build->args.v[i]);
	if (build->target && *build->target)
		strv_addf(args, "--target=%s", build->target);
}

static int run_buildah(const struct bake_step *step, const struct image_work *work, const char *archive,
		       struct strv *lent, struct err *e)
{
	const struct bakery *b = step->b;
	const struct inputs *in = step->own;
	const char *text = buf_str(&in->text);
	AUTO_STRV struct strv packages = { 0 }, args = { 0 };
	AUTO_BAKE_STEPS struct bake_step *tools = NULL;
	AUTO_WORKSHOP struct workshop w = { 0 };
	struct digest_text id;

	STRV_ADD(&packages, "buildah", "netavark"); /* it looks for that even where it makes no network */
	STRV_ADD(&args, "dockerfile", GUEST_DISK "/containers");
	if (bake_push_default(b, &packages, &tools, e) < 0 || workshop_open(&w, tools, true, e) < 0)
		return e->code;
	progress_note(b->oci.progress, "building the Dockerfile; this is done once");
	context_tell_withheld(&in->withheld, &in->needs.sources, b->oci.progress);
	progress_step(b->oci.progress, "Copying to the builder", 0, 0);
	if (files_store_begin(w.files, GUEST_BUILD, e) < 0 || send_bases(&w, in, work, &args, e) < 0 ||
	    workshop_store_text(&w, "Dockerfile", text, e) < 0 ||
	    context_send(&in->context, w.files, "context", e) < 0 || files_store_end(w.files, e) < 0)
		return e->code;
	lend_variables(&w, lent);
	add_options(&b->recipe->build, lent, &args);
	if (workshop_run(&w, "Building", strv_items(&args), NULL, e) < 0)
		return e->code;
	return builder_save(w.sandbox, ARGV("cat", GUEST_BUILD "/image.tar"), archive, &id, b->oci.progress,
			    e);
}

static void take_back(const struct strv *lent, struct json_object *notes)
{
	AUTO_STRV struct strv env = { 0 }, kept = { 0 };

	json_get_list(notes, "env", &env);
	for (size_t i = 0; i < env.n; i++)
		if (!strv_has(lent, env.v[i]))
			strv_add(&kept, env.v[i]);
	json_set_list(notes, "env", &kept);
}

static int make(const struct bake_step *step, struct image_work *work, struct err *e)
{
	const struct bakery *b = step->b;
	AUTO_FREE char *archive = scratch_path(work->dir, "built.tar"),
		       *reference = xformat("archive:%s", archive);
	AUTO_OCI_IMAGE struct oci_image image = { 0 };
	AUTO_STRV struct strv lent = { 0 };

	if (run_buildah(step, work, archive, &lent, e) < 0 || oci_pull(&b->oci, reference, &image, e) < 0)
		return err_wrap(e, "cannot build %s", b->recipe->build.file);
	work->id = image.id;
	work->notes = bake_notes_of_config(image.config, b->oci.progress);
	take_back(&lent, work->notes);
	return oci_flatten(&image, work->tar, b->oci.progress, e);
}

static int prepare(const struct bakery *b, struct inputs *in, struct digest *d, struct err *e)
{
	const struct recipe *recipe = b->recipe;
	const struct oci_client client = bake_client(&b->oci, recipe);
	struct strv *sources = &in->needs.sources;

	if (read_file(b->root, recipe, in, e) < 0)
		return e->code;
	dockerfile_drop_link(&in->text);
	in->bases = xalloc((in->needs.images.n + 1) * sizeof(*in->bases));
	for (size_t i = 0; i < in->needs.images.n; i++) {
		AUTO_STRV struct strv triggers = { 0 };

		if (oci_pull(&client, in->needs.images.v[i], &in->bases[i], e) < 0)
			return err_wrap(e, "%s", recipe->build.file);
		digest_text(d, in->bases[i].id.hex);
		json_get_list(in->bases[i].config, "OnBuild", &triggers);
		if (triggers.n)
			strv_add(sources, ".");
	}
	if (context_of_build(b->root, recipe, &recipe->build, sources, &in->context, e) < 0 ||
	    context_withhold(&in->context, b->root, b->settings, &in->withheld, e) < 0)
		return e->code;
	return digest_inputs(recipe, in, d, e);
}

int bake_push_dockerfile(const struct bakery *b, struct bake_step **top, struct err *e)
{
	struct inputs *in = xalloc(sizeof(*in));
	struct digest d;

	digest_start(&d);
	digest_text(&d, "Dockerfile");
	if (prepare(b, in, &d, e) < 0) {
		inputs_drop(in);
		return e->code;
	}
	bake_push(top, &(struct bake_step){ b, .make = make, .own = in, .drop = inputs_drop }, &d);
	return 0;
}
