#include "packages.h"

#include "image/deb.h"
#include "image/kit.h"
#include "image/seed.h"

static int deb_of(struct buf *data, const char *postinst)
{
	AUTO_BUF struct buf deb = { 0 };

	deb_make(&deb, data, postinst);
	return fd_holding(deb.data, deb.len);
}

static int list_entry(void *ctx, const struct deb_entry *entry, struct err *e)
{
	(void)e;
	buf_printf(ctx, "%s;", entry->path);
	return 0;
}

static void assert_repacks_to(struct buf *data, const char *postinst, const char *paths)
{
	AUTO_FD int from = deb_of(data, postinst);
	AUTO_FD int to = fd_holding("left over", 9);
	AUTO_BUF struct buf list = { 0 };
	struct err e;

	assert_int_equal(deb_repack(from, to, &e), 0);
	assert_int_equal(deb_walk(to, list_entry, &list, &e), 0);
	assert_string_equal(buf_str(&list), paths);
}

static void repack_leaves_out_reading_matter(void **state)
{
	struct buf data = { 0 };

	(void)state;
	tar_head(&data, TAR_DIR, "./", "", 0);
	tar_text(&data, "./usr/bin/F\xc5\x91 \xff", "program");
	tar_head(&data, TAR_DIR, "./usr/share/man/man1/", "", 0);
	tar_text(&data, "./usr/share/man/man1/a.1", "page");
	tar_head(&data, TAR_SYMLINK, "./usr/share/man/man1/b.1", "a.1", 0);
	tar_head(&data, TAR_SYMLINK, "./usr/share/doc/a", "b", 0);
	tar_text(&data, "./usr/share/doc/b/README", "words");
	tar_text(&data, "./usr/share/locale/de/LC_MESSAGES/a.mo", "Worte");
	tar_text(&data, "./usr/share/docbook/a", "data");
	assert_repacks_to(&data, "",
			  ";usr/bin/F\xc5\x91 \xff;usr/share/man/man1;usr/share/doc/a;usr/share/docbook/a;");
}

static void repack_keeps_what_the_install_needs(void **state)
{
	struct buf data = { 0 };

	(void)state;
	tar_text(&data, "./usr/share/man/man1/a.1", "page");
	tar_text(&data, "./usr/share/doc/a/README", "words");
	assert_repacks_to(&data, "update-alternatives --install /usr/share/man/man1/b.1",
			  "usr/share/man/man1/a.1;");
	tar_text(&data, "./usr/share/doc/a/help", "words");
	tar_head(&data, TAR_LINK, "./usr/lib/help", "./usr/share/doc/a/help", 0);
	assert_repacks_to(&data, "", "usr/share/doc/a/help;usr/lib/help;");
}

static char *output_of(const char *const *argv, int in)
{
	struct buf out = { 0 };
	struct err e;

	assert_int_equal(lseek(in, 0, SEEK_SET), 0);
	if (proc_check(&(struct proc){ .argv = argv, .in = in }, NULL, &out, 1 << 20, &e) < 0)
		fail_msg("%s", e.msg);
	return buf_take(&out);
}

static void dpkg_reads_a_repacked_package(void **state)
{
	struct buf data = { 0 };
	struct err e;
	char *list;
	int from, to;

	(void)state;
	if (!file_exists(AT_FDCWD, "/usr/bin/dpkg-deb")) {
		print_message("skipped: dpkg-deb is not installed\n");
		skip();
	}
	tar_text(&data, "./usr/bin/a", "program");
	from = deb_of(&data, "");
	to = fd_holding("", 0);
	assert_int_equal(deb_repack(from, to, &e), 0);
	list = output_of(ARGV("dpkg-deb", "--contents", "/dev/stdin"), to);
	assert_contains(list, "-rwsr-xr-x 0/42 ");
	assert_contains(list, " ./usr/bin/a\n");
	free(list);
	close(from);
	close(to);
}

static void assert_refused(int deb, int code, const char *words)
{
	AUTO_FD int to = fd_holding("", 0);
	struct err e;

	assert_int_equal(deb_repack(deb, to, &e), code);
	assert_contains(e.msg, words);
	close(deb);
}

static void hostile_entries_are_refused(void **state)
{
	static const char *const paths[] = { "../a", "/etc/a", "./a/../../b", "a//b", "." };
	struct buf data = { 0 };

	(void)state;
	for (size_t i = 0; i < COUNT(paths); i++) {
		tar_text(&data, paths[i], "x");
		assert_refused(deb_of(&data, ""), -EBADMSG, "outside its root");
		tar_head(&data, TAR_LINK, "./link", paths[i], 0);
		assert_refused(deb_of(&data, ""), -EBADMSG, "outside its root");
	}
	tar_head(&data, TAR_FILE, "./huge", "", DEB_BYTES_MAX + 1);
	assert_refused(deb_of(&data, ""), -EFBIG, "over the limit");
	tar_head(&data, TAR_FILE, "./short", "", 100000);
	assert_refused(deb_of(&data, ""), -EBADMSG, "damaged");
}

static void a_cut_package_is_refused(void **state)
{
	AUTO_BUF struct buf deb = { 0 };
	struct buf data = { 0 };

	(void)state;
	tar_text(&data, "./a", "x");
	deb_make(&deb, &data, "");
	for (size_t len = 0; len < deb.len - 1; len += 61)
		assert_refused(fd_holding(deb.data, len), -EBADMSG, "package");
}

static int seed_take(struct seed *seed, struct buf *data, struct err *e)
{
	AUTO_FD int deb = deb_of(data, "");

	return seed_add_package(seed, deb, e);
}

static void the_seed_has_each_path_once_after_its_parent(void **state)
{
	AUTO_FD int fd = fd_holding("", 0);
	AUTO_FREE char *list = NULL;
	struct buf data = { 0 };
	struct err e;
	AUTO_WRITER struct archive *tar = tar_writer(fd, &e);
	struct seed seed = { .tar = tar };

	(void)state;
	tar_text(&data, "./usr/bin/a", "first");
	tar_head(&data, TAR_DIR, "./bin/", "", 0);
	tar_text(&data, "./bin/b", "old place");
	tar_head(&data, TAR_LINK, "./bin/c", "./bin/b", 0);
	assert_int_equal(seed_take(&seed, &data, &e), 0);
	tar_head(&data, TAR_DIR, "./", "", 0);
	tar_head(&data, TAR_SYMLINK, "./bin", "usr/bin", 0);
	tar_head(&data, TAR_SYMLINK, "./out", "/etc", 0);
	tar_text(&data, "./usr/bin/a", "second");
	assert_int_equal(seed_take(&seed, &data, &e), 0);

	tar_text(&data, "./out/passwd", "through a symlink");
	assert_int_equal(seed_take(&seed, &data, &e), -EBADMSG);
	tar_head(&data, TAR_LINK, "./link", "./out/passwd", 0);
	assert_int_equal(seed_take(&seed, &data, &e), -EBADMSG);
	tar_head(&data, TAR_DEVICE, "./device", "", 0);
	assert_int_equal(seed_take(&seed, &data, &e), -EBADMSG);

	assert_int_equal(tar_finish(tar, &e), 0);
	list = output_of(ARGV("tar", "-t"), fd);
	assert_string_equal(list, "usr/\nusr/bin/\nusr/bin/a\nusr/bin/b\nusr/bin/c\nbin\nout\n");
	seed_free(&seed);
}

static void dpkgs_records_are_written(void **state)
{
	struct db_package p = { 0 };
	struct db_files db = { 0 };
	struct err e;

	(void)state;
	buf_puts(db_file(&p.control, "control", 0644), "Package: a\nMulti-Arch: same\n\n");
	buf_puts(db_file(&p.control, "conffiles", 0644), "/etc/a\nremove-on-upgrade /etc/b\n");
	buf_puts(db_file(&p.control, "triggers", 0644),
		 "# note\ninterest-noawait /usr/a\n \ninterest b\nactivate c\n");
	assert_true(db_is_conffile(&p, "etc/a"));
	assert_false(db_is_conffile(&p, "etc/b"));
	db_add_path(&p, "", NULL);
	db_add_path(&p, "etc/a", &(struct buf){ .data = "abc", .len = 3 });
	assert_int_equal(db_record(&db, &p, &e), 0);
	assert_string_equal(db_file(&db, "status", 0)->data,
			    "Package: a\nMulti-Arch: same\nStatus: install ok unpacked\n"
			    "Conffiles:\n /etc/a 900150983cd24fb0d6963f7d28e17f72\n\n");
	assert_string_equal(db_file(&db, "info/a:amd64.list", 0)->data, "/.\n/etc/a\n");
	assert_string_equal(db_file(&db, "triggers/File", 0)->data, "/usr/a a:amd64/noawait\n");
	assert_string_equal(db_file(&db, "triggers/b", 0)->data, "a:amd64\n");
	assert_null(db_file(&db, "triggers/c", 0)->data);

	buf_puts(db_file(&p.control, "triggers", 0644), "interest ../../../../etc/passwd\n");
	assert_int_equal(db_record(&db, &p, &e), -EBADMSG);
	db_package_free(&p);
	db_files_free(&db);
}

static void a_kit_is_whole_or_absent(void **state)
{
	AUTO_PLAN struct apt_plan plan = { 0 };
	AUTO_BUF struct buf deb = { 0 };
	AUTO_FREE char *list = NULL;
	AUTO_FD int fd = -1;
	const struct apt apt = { .path = *state, .dir = AT_FDCWD };
	const struct kit kit = { .plan = &plan, .path = "kit.tar" };
	struct buf data = { 0 };
	struct err e;

	assert_int_equal(apt_plan_parse("Inst a (1:2 Debian [all])\nConf a\n", &plan, &e), 0);
	tar_text(&data, "./a", "x");
	deb_make(&deb, &data, "");
	put_file("archives/a_1%3a2_all.deb", deb.data, deb.len / 2);
	assert_int_equal(kit_write(&apt, &kit, &e), -EBADMSG);
	assert_contains(e.msg, "package a: ");
	assert_false(file_exists(AT_FDCWD, "archives/a_1%3a2_all.deb"));
	assert_false(file_exists(AT_FDCWD, "kit.tar") || file_exists(AT_FDCWD, "kit.tar.partial"));

	put_file("archives/a_1%3a2_all.deb", deb.data, deb.len);
	assert_int_equal(kit_write(&apt, &kit, &e), 0);
	fd = open("kit.tar", O_RDONLY | O_CLOEXEC);
	list = output_of(ARGV("tar", "-t"), fd);
	assert_string_equal(list,
			    ".wks-kit/\n.wks-kit/install\n.wks-kit/plan\n.wks-kit/total\n.wks-kit/a.deb\n");
}

#define ENTRY_CALLS(X) X(archive_entry_copy_stat)
DL_DECLARE(entries, ENTRY_CALLS);
DL_DEFINE(entries, ENTRY_CALLS, "libarchive", "libarchive.so.13");

static void an_entry_may_have_the_numbers_of_the_output(void **state)
{
	AUTO_FD int fd = fd_holding("", 0);
	struct err e;
	AUTO_WRITER struct archive *tar = tar_writer(fd, &e);
	struct archive_entry *entry = arc.archive_entry_new();
	struct stat own;

	(void)state;
	assert_int_equal(entries_load(&e), 0);
	assert_int_equal(fstat(fd, &own), 0);
	entries.archive_entry_copy_stat(entry, &own);
	arc.archive_entry_set_pathname(entry, "a");
	assert_int_equal(tar_put(tar, entry, &(struct buf){ 0 }, &e), 0);
	arc.archive_entry_free(entry);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(repack_leaves_out_reading_matter),
		cmocka_unit_test(repack_keeps_what_the_install_needs),
		cmocka_unit_test(dpkg_reads_a_repacked_package),
		cmocka_unit_test(hostile_entries_are_refused),
		cmocka_unit_test(a_cut_package_is_refused),
		cmocka_unit_test(the_seed_has_each_path_once_after_its_parent),
		cmocka_unit_test(dpkgs_records_are_written),
		cmocka_unit_test(an_entry_may_have_the_numbers_of_the_output),
		HOME_TEST(a_kit_is_whole_or_absent),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
