/* Pulls without a sandbox, for the tests of images and for the benchmark.
 *
 * usage: oci_driver [--refresh] [--cached] (pull | flatten | unpack | save | fetch) REFERENCE [DESTINATION]
 */
#include <signal.h>
#include <stdio.h>

#include "base/fs.h"
#include "base/text.h"
#include "image/oci.h"
#include "sandbox/ns.h"

static void print_note(void *ctx, const char *text)
{
	(void)ctx;
	fprintf(stderr, "%s\n", text);
}

static int fetch(const struct oci_client *client, const char *reference, struct err *e)
{
	struct oci_artifact artifact;

	if (oci_fetch(client, reference, &artifact, e) < 0)
		return e->code;
	puts(artifact.path);
	free(artifact.path);
	return 0;
}

static int run(const struct oci_client *client, const char *verb, const char *reference, const char *dest,
	       struct err *e)
{
	AUTO_OCI_IMAGE struct oci_image image = { 0 };
	AUTO_FREE char *tar = xformat("%s.tar", dest);

	if (text_is(verb, "fetch"))
		return fetch(client, reference, e);
	if (oci_pull(client, reference, &image, e) < 0)
		return e->code;
	puts(json_text(image.config));
	if (text_is(verb, "flatten"))
		return oci_flatten(&image, dest, NULL, e);
	if (text_is(verb, "unpack"))
		return oci_flatten(&image, tar, NULL, e) < 0 ? e->code : ns_import(tar, dest, e);
	return text_is(verb, "save") ? oci_save(&image, "saved/image:1", dest, e) : 0;
}

int main(int argc, char **argv)
{
	AUTO_STRV struct strv env = { 0 };
	struct oci_client client = { .env = &env, .progress = &(struct progress){ .note = print_note } };
	struct err e;
	int at = 1;

	signal(SIGPIPE, SIG_IGN);
	strv_add_all(&env, (const char *const *)environ);
	for (; at < argc && *argv[at] == '-'; at++) {
		client.refresh |= text_is(argv[at], "--refresh");
		client.cached_only |= text_is(argv[at], "--cached");
	}
	if (argc - at < 2)
		return 2;
	if (run(&client, argv[at], argv[at + 1], argv[at + 2] ? argv[at + 2] : "", &e) == 0)
		return 0;
	print_note(NULL, e.msg);
	return 1;
}
