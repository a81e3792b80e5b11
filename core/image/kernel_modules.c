#include "image/kernel_modules.h"

#include <elf.h>

#include "base/fs.h"
#include "base/text.h"
#include "image/cpio.h"
#include "image/tar.h"

enum { MODULE_BYTES_MAX = 64 << 20, PACK_BYTES_MAX = 256 << 20, PACKED_MAX = 999, DEPTH_MAX = 32 };

static char *with_underscores(char *name)
{
	for (char *dash = name; (dash = strchr(dash, '-'));)
		*dash = '_';
	return name;
}

static char *module_name(const char *path)
{
	const char *base = path_base(path);
	size_t len = strspn(base, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-");
	const char *end = text_after(base + len, ".ko");

	if (!len || len > 64 || !end ||
	    (*end && !text_is(end, ".xz") && !text_is(end, ".zst") && !text_is(end, ".gz")))
		return NULL;
	return with_underscores(xstrndup(base, len));
}

struct buf *modules_add(struct module_set *set, const char *path)
{
	char *name = module_name(path);

	if (!name)
		return NULL;
	if ((set->n & (set->n - 1)) == 0)
		set->v = xresize(set->v, set->n ? set->n * 2 : 1, sizeof(*set->v));
	set->v[set->n] = (struct kernel_module){ .name = name };
	return &set->v[set->n++].file;
}

void modules_add_builtin(struct module_set *set, const struct buf *list)
{
	AUTO_STRV struct strv lines = { 0 };

	strv_split(&lines, buf_str(list), list->len, '\n');
	for (size_t i = 0; i < lines.n; i++) {
		char *name = module_name(lines.v[i]);

		if (name)
			strv_own(&set->builtin, name);
	}
}

static bool fits(uint64_t at, uint64_t size, size_t len)
{
	return at <= len && size <= len - at;
}

/* The section table must be known to fit. */
static bool section_at(const char *elf, size_t len, const Elf64_Ehdr *head, size_t index, Elf64_Shdr *out)
{
	if (index >= head->e_shnum)
		return false;
	memcpy(out, elf + head->e_shoff + index * sizeof(*out), sizeof(*out));
	return fits(out->sh_offset, out->sh_size, len);
}

static void read_depends(const char *info, size_t len, struct strv *out)
{
	AUTO_STRV struct strv fields = { 0 };

	strv_split(&fields, info, len, '\0');
	for (size_t i = 0; i < fields.n; i++) {
		const char *list = text_after(with_underscores(fields.v[i]), "depends=");

		if (list)
			strv_split(out, list, strlen(list), ',');
	}
}

bool module_depends(const void *elf, size_t len, struct strv *out)
{
	static const char wanted[] = ".modinfo";
	const char *bytes = elf;
	Elf64_Shdr names, section;
	Elf64_Ehdr head;

	if (len < sizeof(head))
		return false;
	memcpy(&head, elf, sizeof(head));
	if (memcmp(head.e_ident, ELFMAG, SELFMAG) != 0 || head.e_machine != EM_X86_64 ||
	    !fits(head.e_shoff, head.e_shnum * sizeof(section), len) ||
	    !section_at(bytes, len, &head, head.e_shstrndx, &names))
		return false;
	for (size_t i = 0; i < head.e_shnum; i++) {
		if (section_at(bytes, len, &head, i, &section) &&
		    fits(section.sh_name, sizeof(wanted), names.sh_size) &&
		    memcmp(bytes + names.sh_offset + section.sh_name, wanted, sizeof(wanted)) == 0) {
			read_depends(bytes + section.sh_offset, section.sh_size, out);
			return true;
		}
	}
	return false;
}

static struct kernel_module *find(const struct module_set *set, const char *name)
{
	for (size_t i = 0; i < set->n; i++)
		if (text_is(set->v[i].name, name))
			return &set->v[i];
	return NULL;
}

bool modules_has(const struct module_set *set, const char *name)
{
	return find(set, name) || strv_has(&set->builtin, name);
}

static int pack(struct module_set *set, const char *name, unsigned depth, struct buf *cpio, unsigned *count,
		struct err *e)
{
	struct kernel_module *m = find(set, name);
	AUTO_STRV struct strv depends = { 0 };
	AUTO_BUF struct buf elf = { 0 };
	AUTO_FREE char *path = NULL;

	if (strv_has(&set->builtin, name) || (m && m->state == MODULE_ADDED))
		return 0;
	if (!m)
		return err_msg(e, -ENOENT, "the kernel lacks the driver %.64s, which the VM needs", name);
	if (m->state == MODULE_VISITING || depth > DEPTH_MAX)
		return err_msg(e, -ELOOP, "the dependencies of module %s never end", name);
	m->state = MODULE_VISITING;
	if (tar_decompress(&m->file, MODULE_BYTES_MAX, &elf, e) < 0)
		return err_wrap(e, "module %s", name);
	if (!module_depends(elf.data, elf.len, &depends))
		return err_msg(e, -EBADMSG, "%s is not a module for x86-64", name);
	for (size_t i = 0; i < depends.n; i++)
		if (pack(set, depends.v[i], depth + 1, cpio, count, e) < 0)
			return e->code;
	if (*count > PACKED_MAX || cpio->len + elf.len > PACK_BYTES_MAX)
		return err_msg(e, -EFBIG, "the modules that the VM needs are over the limit of %s",
			       text_size(PACK_BYTES_MAX).s);
	path = xformat("modules/%03u-%s.ko", (*count)++, name);
	cpio_add(cpio, path, S_IFREG | 0644, elf.data, elf.len);
	m->state = MODULE_ADDED;
	return 0;
}

int modules_pack(struct module_set *set, const char *name, struct buf *cpio, unsigned *count, struct err *e)
{
	return pack(set, name, 0, cpio, count, e);
}

void modules_free(struct module_set *set)
{
	for (size_t i = 0; i < set->n; i++) {
		free(set->v[i].name);
		buf_free(&set->v[i].file);
	}
	free(set->v);
	strv_free(&set->builtin);
	*set = (struct module_set){ 0 };
}
