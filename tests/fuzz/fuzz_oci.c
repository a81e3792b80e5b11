/* What registries send, and the paths in layers. */
#include "base/fs.h"
#include "base/text.h"
#include "image/layer_tree.h"
#include "image/oci_manifest.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_node(struct layer_node *node, void *ctx)
{
	AUTO_FREE char *path = layer_node_path(node);

	if (!path_is_plain(path) || (node->children && !S_ISDIR(node->file->mode)))
		abort();
	layer_node_each(node, check_node, ctx);
}

/* Each line is an entry: a letter for its kind, its name, and after a space its target. */
static void stack_entries(const char *text)
{
	AUTO_LAYER_TREE struct layer_tree tree = { .layer = 1 };
	AUTO_STRV struct strv lines = { 0 };
	struct err e;

	strv_split(&lines, text, strlen(text), '\n');
	for (size_t i = 0; i < lines.n; i++) {
		char kind = *lines.v[i], *target = lines.v[i] + 1, *name = strsep(&target, " ");
		const mode_t mode = target ? S_IFLNK : kind == 'd' ? S_IFDIR : S_IFREG;

		tree.layer += kind == '|';
		if (target && kind == 'h')
			layer_tree_link(&tree, name, target, &e);
		else
			layer_tree_add(&tree, name, &(struct layer_file){ .mode = mode, .target = target },
				       &e);
	}
	layer_node_each(&tree.root, check_node, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_FREE char *text = xstrndup((const char *)data, size),
		       *realm = challenge_parameter(text, "realm");
	AUTO_JSON struct json_object *json = json_read_own(text, strlen(text));
	AUTO_STRV struct strv found = { 0 };
	struct oci_reference name;
	struct oci_manifest manifest;
	struct fetch_url url;
	struct err e;

	if (oci_reference_parse(text, &name, &e) == 0 && !path_is_plain(name.repository))
		abort();
	if (fetch_url_check(realm ? realm : text, REACH_PUBLIC, &url, &e) == 0 && !url.secure)
		abort();
	index_choose(json, &found, &e);
	manifest_read(json, &manifest, &e);
	oci_config_read(json, 1, &found, &e);
	stack_entries(text);
	return 0;
}
