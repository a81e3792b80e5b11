/* libelf_gaps.c: two functions that the static libelf of elfutils 0.192 (Debian 13) calls and lacks.
 * They manage the search tree of elf_getdata_rawchunk(), which libbpf never calls, so it stays empty.
 * Where the tree is used, the library's own definitions are linked in and take their place. */

void eu_search_tree_init(void *tree);
void eu_search_tree_fini(void *tree, void (*free_node)(void *));

__attribute__((weak)) void eu_search_tree_init(void *tree)
{
	(void)tree;
}

__attribute__((weak)) void eu_search_tree_fini(void *tree, void (*free_node)(void *))
{
	(void)tree;
	(void)free_node;
}
