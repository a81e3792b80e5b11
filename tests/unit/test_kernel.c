#include "packages.h"

#include <elf.h>

#include "image/kernel.h"

static const struct debian_source no_source = { .mirror = "file:///nonexistent" };
static const char usual_builtin[] = "kernel/a/virtio_mmio.ko\nkernel/a/virtio-console.ko\nkernel/fs/ext4.ko\n"
				    "kernel/fs/overlay.ko\nkernel/fs/squashfs.ko\nkernel/a/virtio_blk.ko\n";

static void make_module(struct buf *out, const char *depends)
{
	static const char names[] = "\0.modinfo";
	AUTO_FREE char *info = xformat("depends=%s", depends);
	const Elf64_Ehdr head = {
		.e_ident = ELFMAG, .e_machine = EM_X86_64, .e_shoff = sizeof(head), .e_shnum = 2
	};
	const size_t end = sizeof(head) + 2 * sizeof(Elf64_Shdr);
	const Elf64_Shdr sections[] = {
		{ .sh_offset = end, .sh_size = sizeof(names) },
		{ .sh_name = 1, .sh_offset = end + sizeof(names), .sh_size = strlen(info) + 1 },
	};

	buf_add(out, &head, sizeof(head));
	buf_add(out, sections, sizeof(sections));
	buf_add(out, names, sizeof(names));
	buf_add(out, info, strlen(info) + 1);
}

static void make_image(struct buf *out, char filler)
{
	while (out->len < 0x202)
		buf_putc(out, filler);
	buf_puts(out, "HdrS");
}

/* `modules` holds pairs: a file's name, and its depends=. */
static void put_package(const char *const *modules)
{
	AUTO_BUF struct buf image = { 0 };
	AUTO_BUF struct buf deb = { 0 };
	struct buf data = { 0 };

	make_image(&image, 'k');
	tar_bytes(&data, "./boot/vmlinuz-1", image.data, image.len);
	for (; *modules; modules += 2) {
		AUTO_FREE char *path = xformat("./usr/lib/modules/1/kernel/%s", modules[0]);
		AUTO_BUF struct buf elf = { 0 };
		AUTO_BUF struct buf packed = { 0 };
		const struct buf *file = text_ends(path, ".gz") ? &packed : &elf;

		make_module(&elf, modules[1]);
		if (file == &packed)
			gzip_bytes(&elf, &packed);
		tar_bytes(&data, path, file->data, file->len);
	}
	tar_text(&data, "./usr/lib/modules/1/modules.builtin", usual_builtin);
	deb_make(&deb, &data, "");
	put_file("kernel.deb", deb.data, deb.len);
}

static size_t hex_field(const char *head, size_t index)
{
	char digits[9] = "";

	memcpy(digits, head + 6 + 8 * index, 8);
	return strtoul(digits, NULL, 16);
}

static void assert_cpio_holds(const char *path, const char *expected)
{
	AUTO_BUF struct buf cpio = { 0 };
	AUTO_BUF struct buf names = { 0 };
	struct err e;
	size_t at = 0;

	assert_int_equal(file_read(AT_FDCWD, path, 1 << 20, &cpio, &e), 0);
	while (at < cpio.len) {
		const char *head = cpio.data + at;

		assert_memory_equal(head, "070701", 6);
		buf_printf(&names, "%s ", head + 110);
		at = (at + 110 + hex_field(head, 11) + 3) / 4 * 4;
		if (S_ISREG(hex_field(head, 1)))
			assert_memory_equal(cpio.data + at, ELFMAG, SELFMAG);
		at = (at + hex_field(head, 6) + 3) / 4 * 4;
	}
	assert_int_equal(at, cpio.len);
	assert_string_equal(buf_str(&names), expected);
}

static void modules_come_after_what_they_depend_on(void **state)
{
	struct kernel k;
	struct err e;

	(void)state;
	put_package(ARGV("nft_redir.ko", "nf_tables,nf-nat", "nft_chain_nat.ko.gz", "nf_nat,nf_tables",
			 "unused.ko", "", "nf-nat.ko", "ext4,libcrc32c", "nf_tables.ko", "libcrc32c",
			 "libcrc32c.ko", "", "crc32c_generic.ko", ""));
	assert_int_equal(kernel_get(&no_source, "kernel.deb", &k, &e), 0);
	assert_cpio_holds(k.modules,
			  "modules modules/000-crc32c_generic.ko modules/001-libcrc32c.ko "
			  "modules/002-nf_tables.ko modules/003-nf_nat.ko modules/004-nft_chain_nat.ko "
			  "modules/005-nft_redir.ko TRAILER!!! ");
	kernel_free(&k);
}

static void the_modules_for_containers_are_kept_apart(void **state)
{
	struct kernel k;
	struct err e;

	(void)state;
	put_package(ARGV("nft_redir.ko", "", "nft_chain_nat.ko", "", "nf_tables.ko", "", "nft_nat.ko",
			 "nf_tables", "bridge.ko", "llc", "llc.ko", "", "veth.ko", "missing"));
	for (int round = 0; round < 2; round++) {
		assert_int_equal(kernel_get(&no_source, "kernel.deb", &k, &e), 0);
		assert_cpio_holds(k.container_modules, "modules modules/003-llc.ko modules/004-bridge.ko "
						       "modules/005-nft_nat.ko TRAILER!!! ");
		/* A folder without them, as an older wks left it, is made again. */
		assert_int_equal(unlink(k.container_modules), 0);
		kernel_free(&k);
	}
}

static void assert_refused(const char *path, int code, const char *words)
{
	struct kernel k;
	struct err e;

	assert_int_equal(kernel_get(&no_source, path, &k, &e), code);
	assert_contains(e.msg, words);
	assert_contains(e.msg, "the setting `kernel`");
	assert_null(k.image);
}

static void an_unfit_kernel_is_named(void **state)
{
	(void)state;
	put_package(ARGV("nf_tables.ko", "", "nft_chain_nat.ko", ""));
	assert_refused("kernel.deb", -ENOENT, "lacks the driver nft_redir");
	put_package(ARGV("nf_tables.ko", "a", "a.ko", "nf_tables"));
	assert_refused("kernel.deb", -ELOOP, "never end");
	put_text("notes", "no kernel");
	assert_refused("notes", -ENOEXEC, "not a bzImage");
	assert_refused("missing", -ENOENT, "No such file");
	assert_int_equal(mkfifo("fifo", 0600), 0);
	assert_refused("fifo", -EINVAL, "not a regular file");
}

/* Writes the file first, unless filler is NUL. */
static struct kernel kernel_of(const char *path, char filler)
{
	AUTO_BUF struct buf image = { 0 };
	struct kernel k;
	struct err e;

	if (filler) {
		make_image(&image, filler);
		put_file(path, image.data, image.len);
	}
	assert_int_equal(kernel_get(&no_source, path, &k, &e), 0);
	return k;
}

static ino_t inode_of(const char *path)
{
	struct stat st;

	assert_int_equal(stat(path, &st), 0);
	return st.st_ino;
}

static void the_id_follows_the_content(void **state)
{
	struct kernel first = kernel_of("a", 'x'), copy = kernel_of("b", 'x'), changed = kernel_of("a", 'y'),
		      again;
	ino_t stored = inode_of(changed.image);

	(void)state;
	assert_string_equal(first.id, copy.id);
	assert_string_not_equal(first.id, changed.id);
	assert_cpio_holds(first.modules, "modules TRAILER!!! ");

	again = kernel_of("a", 0);
	assert_int_equal(inode_of(again.image), stored);
	assert_int_equal(unlink(again.image), 0);
	kernel_free(&again);
	again = kernel_of("a", 0);
	assert_string_equal(again.id, changed.id);
	assert_true(file_exists(AT_FDCWD, again.image));
	kernel_free(&first);
	kernel_free(&copy);
	kernel_free(&changed);
	kernel_free(&again);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		HOME_TEST(modules_come_after_what_they_depend_on),
		HOME_TEST(the_modules_for_containers_are_kept_apart),
		HOME_TEST(an_unfit_kernel_is_named),
		HOME_TEST(the_id_follows_the_content),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
