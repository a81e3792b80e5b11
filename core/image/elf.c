#include "image/elf.h"

#include <ctype.h>
#include <elf.h>

#include "base/text.h"

enum { CACHE_X86_64_LIBC6 = 0x0303, CACHE_LITTLE_ENDIAN = 2 };

struct cache_head {
	char magic[20];
	uint32_t count, text_len, flags, unused[4];
};

struct cache_entry {
	uint32_t flags, name, path, unused[3];
};

static bool fits(uint64_t at, uint64_t size, size_t len)
{
	return at <= len && size <= len - at;
}

struct elf elf_read(const void *data, size_t len)
{
	const char *bytes = data;
	struct elf out = { .kind = ELF_STATIC };
	Elf64_Ehdr head;

	if (len < sizeof(head) || memcmp(bytes, ELFMAG, SELFMAG) != 0)
		return (struct elf){ .kind = ELF_NOT };
	memcpy(&head, bytes, sizeof(head));
	if (head.e_ident[EI_CLASS] != ELFCLASS64 || head.e_machine != EM_X86_64)
		return (struct elf){ .kind = ELF_FOREIGN };
	if ((head.e_type != ET_EXEC && head.e_type != ET_DYN) || head.e_phentsize != sizeof(Elf64_Phdr) ||
	    !fits(head.e_phoff, head.e_phnum * sizeof(Elf64_Phdr), len))
		return (struct elf){ .kind = ELF_NOT };
	for (size_t i = 0; i < head.e_phnum; i++) {
		Elf64_Phdr part;

		memcpy(&part, bytes + head.e_phoff + i * sizeof(part), sizeof(part));
		if (part.p_type == PT_DYNAMIC)
			out.kind = ELF_SHARED;
		if (part.p_type != PT_INTERP)
			continue;
		if (part.p_filesz < 2 || !fits(part.p_offset, part.p_filesz, len) ||
		    bytes[part.p_offset] != '/' || bytes[part.p_offset + part.p_filesz - 1])
			return (struct elf){ .kind = ELF_NOT };
		return (struct elf){ ELF_LOADED, part.p_offset, part.p_filesz };
	}
	return out;
}

bool elf_set_loader(void *data, size_t len, const char *path)
{
	const struct elf elf = elf_read(data, len);

	if (elf.kind != ELF_LOADED || strlen(path) >= elf.loader_room)
		return false;
	strncpy((char *)data + elf.loader_at, path, elf.loader_room);
	return true;
}

void loader_parse_list(const char *text, struct strv *libraries)
{
	AUTO_STRV struct strv lines = { 0 };

	strv_split(&lines, text, strlen(text), '\n');
	for (size_t i = 0; i < lines.n; i++) {
		char *name = lines.v[i] + strspn(lines.v[i], " \t");
		char *arrow = strstr(name, " => /"), *address = strrchr(name, '(');

		if (!arrow || !address || address < arrow + strlen(" => / "))
			continue;
		*arrow = address[-1] = '\0';
		if (*name && !strpbrk(name, "/="))
			strv_setenv(libraries, name, arrow + strlen(" => "));
	}
}

bool loader_set_cache(void *data, size_t len, const char *cache)
{
	static const char usual[] = "/etc/ld.so.cache";
	char *const start = data, *const end = start + len;
	bool found = false;

	if (strlen(cache) >= sizeof(usual))
		return false;
	for (char *at = start; (at = memmem(at, (size_t)(end - at), usual, sizeof(usual))); at++) {
		char *text = at;

		/* A loader that is installed under a prefix has that in front. */
		while (text > start && isgraph((unsigned char)text[-1]))
			text--;
		text = memchr(text, '/', (size_t)(at - text) + 1);
		strncpy(text, cache, (size_t)(at - text) + sizeof(usual));
		found = true;
	}
	return found;
}

/* The loader bisects a descending list, in which numbers compare by value and rank above other bytes. */
static int cache_order(const void *first, const void *second)
{
	char *a = *(char *const *)second, *b = *(char *const *)first;

	while (*a != '=' && *b != '=') {
		const bool a_number = isdigit((unsigned char)*a), b_number = isdigit((unsigned char)*b);

		if (a_number != b_number)
			return a_number ? 1 : -1;
		if (a_number) {
			const unsigned long x = strtoul(a, &a, 10), y = strtoul(b, &b, 10);

			if (x != y)
				return x < y ? -1 : 1;
		} else if (*a++ != *b++) {
			return a[-1] - b[-1];
		}
	}
	return (*a != '=') - (*b != '=');
}

void loader_write_cache(const struct strv *libraries, struct buf *out)
{
	struct cache_head head = { .count = (uint32_t)libraries->n, .flags = CACHE_LITTLE_ENDIAN };
	const size_t text_at = sizeof(head) + libraries->n * sizeof(struct cache_entry);
	AUTO_BUF struct buf entries = { 0 }, text = { 0 };
	AUTO_STRV struct strv sorted = { 0 };

	strv_add_all(&sorted, strv_items(libraries));
	if (sorted.n)
		qsort(sorted.v, sorted.n, sizeof(*sorted.v), cache_order);
	for (size_t i = 0; i < sorted.n; i++) {
		const size_t at = text_at + text.len, name_len = strcspn(sorted.v[i], "=");
		const struct cache_entry entry = { .flags = CACHE_X86_64_LIBC6,
						   .name = (uint32_t)at,
						   .path = (uint32_t)(at + name_len + 1) };

		buf_add(&entries, &entry, sizeof(entry));
		buf_add(&text, sorted.v[i], strlen(sorted.v[i]) + 1);
		text.data[at - text_at + name_len] = '\0';
	}
	memcpy(head.magic, "glibc-ld.so.cache1.1", sizeof(head.magic));
	head.text_len = (uint32_t)text.len;
	buf_add(out, &head, sizeof(head));
	buf_add(out, buf_str(&entries), entries.len);
	buf_add(out, buf_str(&text), text.len);
}
