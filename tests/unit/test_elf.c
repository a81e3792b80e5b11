#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <elf.h>
#include <string.h>

#include "image/elf.h"

struct sample {
	Elf64_Ehdr head;
	Elf64_Phdr part;
	char loader[16];
};

static struct sample sample(uint32_t type)
{
	return (struct sample){
		.head = { .e_ident = { ELFMAG0, 'E', 'L', 'F', ELFCLASS64 },
			  .e_type = ET_DYN,
			  .e_machine = EM_X86_64,
			  .e_phoff = offsetof(struct sample, part),
			  .e_phentsize = sizeof(Elf64_Phdr),
			  .e_phnum = 1 },
		.part = { .p_type = type, .p_offset = offsetof(struct sample, loader), .p_filesz = 16 },
		.loader = "/lib/ld-long.so",
	};
}

static enum elf_kind kind_of(struct sample s)
{
	return elf_read(&s, sizeof(s)).kind;
}

static void kinds_are_told_apart(void **state)
{
	struct sample foreign = sample(PT_INTERP);

	(void)state;
	foreign.head.e_machine = EM_AARCH64;
	assert_int_equal(kind_of(sample(PT_LOAD)), ELF_STATIC);
	assert_int_equal(kind_of(sample(PT_DYNAMIC)), ELF_SHARED);
	assert_int_equal(kind_of(sample(PT_INTERP)), ELF_LOADED);
	assert_int_equal(kind_of(foreign), ELF_FOREIGN);
}

static void damage_is_refused(void **state)
{
	const struct sample whole = sample(PT_INTERP);
	struct sample bad[] = { whole, whole, whole, whole };

	(void)state;
	for (size_t len = 0; len < sizeof(whole); len++)
		assert_int_equal(elf_read(&whole, len).kind, ELF_NOT);
	bad[0].head.e_phoff = UINT64_MAX - 8;
	bad[1].part.p_filesz = UINT64_MAX;
	bad[2].loader[15] = 'x';
	bad[3].loader[0] = '.';
	for (size_t i = 0; i < COUNT(bad); i++)
		assert_int_equal(kind_of(bad[i]), ELF_NOT);
}

static void a_loader_is_replaced_only_if_it_fits(void **state)
{
	struct sample s = sample(PT_INTERP);

	(void)state;
	assert_false(elf_set_loader(&s, sizeof(s), "/sixteen/letters"));
	assert_true(elf_set_loader(&s, sizeof(s), "/short"));
	assert_string_equal(s.loader, "/short");
}

static void a_listing_gives_the_libraries_with_paths(void **state)
{
	AUTO_STRV struct strv found = { 0 };

	(void)state;
	loader_parse_list(
		"\tlinux-vdso.so.1 (0x1)\n\tliba.so => /a (b)/liba.so (0x2)\n\tlibb.so => not found\n"
		"\t/lib64/ld.so (0x3)\n",
		&found);
	assert_int_equal(found.n, 1);
	assert_string_equal(found.v[0], "liba.so=/a (b)/liba.so");
}

static void the_cache_moves_with_any_prefix(void **state)
{
	char data[] = "x\0/prefix/etc/ld.so.cache\0y";

	(void)state;
	assert_true(loader_set_cache(data, sizeof(data), "/mine"));
	assert_string_equal(data + 2, "/mine");
	assert_string_equal(data + sizeof(data) - 2, "y");
	assert_false(loader_set_cache(data, sizeof(data), "/mine"));
}

static void the_cache_descends_with_numbers_by_value(void **state)
{
	static const char text[] = "libx.so.10\0/3\0libx.so.9\0/1\0libx.so\0/4\0liba.so\0/2";
	AUTO_STRV struct strv libraries = { 0 };
	AUTO_BUF struct buf out = { 0 };

	(void)state;
	STRV_ADD(&libraries, "libx.so.9=/1", "liba.so=/2", "libx.so.10=/3", "libx.so=/4");
	loader_write_cache(&libraries, &out);
	assert_int_equal(out.len, 48 + 4 * 24 + sizeof(text));
	assert_memory_equal(out.data + out.len - sizeof(text), text, sizeof(text));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(kinds_are_told_apart),
		cmocka_unit_test(damage_is_refused),
		cmocka_unit_test(a_loader_is_replaced_only_if_it_fits),
		cmocka_unit_test(a_listing_gives_the_libraries_with_paths),
		cmocka_unit_test(the_cache_moves_with_any_prefix),
		cmocka_unit_test(the_cache_descends_with_numbers_by_value),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
