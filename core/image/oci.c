#include "image/oci.h"

#include <errno.h>

#include "base/text.h"

#pragma GCC diagnostic ignored "-Wunused-parameter" /* UNWRITTEN */

char *oci_repository(const char *reference, struct err *e)
{
	return NULL;
}

int oci_pull(const struct oci_client *client, const char *reference, struct oci_image *out, struct err *e)
{
	return err_msg(e, -ENOSYS, "oci_pull is unwritten");
}

int oci_flatten(const struct oci_image *image, const char *dest, const struct progress *progress,
		struct err *e)
{
	return err_msg(e, -ENOSYS, "oci_flatten is unwritten");
}

int oci_save(const struct oci_image *image, const char *name, const char *dest, struct err *e)
{
	return err_msg(e, -ENOSYS, "oci_save is unwritten");
}

void oci_image_free(struct oci_image *image)
{
}

int oci_fetch(const struct oci_client *client, const char *reference_or_url, struct oci_artifact *out,
	      struct err *e)
{
	return err_msg(e, -ENOSYS, "oci_fetch is unwritten");
}

int layers_flatten(const struct strv *layers, const char *dest, const struct progress *progress,
		   struct err *e)
{
	return err_msg(e, -ENOSYS, "layers_flatten is unwritten");
}
