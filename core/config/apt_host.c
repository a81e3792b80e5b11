#include "config/apt_host.h"

#include <strings.h>

#include "base/fs.h"
#include "base/proc.h"
#include "base/text.h"
#include "config/apt_sources.h"
#include "config/url.h"

enum { TEXT_MAX = 4 << 20 };
static const char *const pocket_suffix[POCKETS] = { "", "-updates", "-security" };

/* NULL if the file cannot be read. */
static char *text_of(const char *path)
{
	AUTO_BUF struct buf text = { 0 };
	struct err ignored;

	return path && file_read(AT_FDCWD, path, TEXT_MAX, &text, &ignored) == 0 ? buf_take(&text) : NULL;
}

static void read_list(const char *path, struct apt_sources *out)
{
	AUTO_FREE char *text = text_of(path);

	if (text && text_ends(path, ".sources"))
		apt_sources_parse_deb822(text, out);
	else if (text)
		apt_sources_parse_lines(text, out);
}

static void read_sources(const struct apt_places *places, struct apt_sources *out)
{
	AUTO_STRV struct strv names = { 0 };

	read_list(places->list, out);
	if (!places->parts || dir_list(AT_FDCWD, places->parts, &names) < 0)
		return;
	for (size_t i = 0; i < names.n; i++) {
		AUTO_FREE char *path = xformat("%s/%s", places->parts, names.v[i]);

		if (text_ends(path, ".list") || text_ends(path, ".sources"))
			read_list(path, out);
	}
}

static bool is_debian_suite(const char *suite, enum pocket pocket)
{
	static const char *const names[] = { "bullseye", "bookworm", "trixie",       "forky",
					     "duke",     "sid",      "oldoldstable", "oldstable",
					     "stable",   "testing",  "unstable" };

	for (size_t i = 0; i < COUNT(names); i++)
		if (text_is(text_after(suite, names[i]), pocket_suffix[pocket]))
			return true;
	return false;
}

/* The source's InRelease file as the host's apt last fetched it, or NULL. */
static char *fetched_release(const char *lists, const struct apt_source *s)
{
	AUTO_FREE char *uri = apt_uri_without_login(s->uri);
	AUTO_BUF struct buf path = { 0 };
	const char *c = strchr(uri, ':') + 1;

	if (!lists)
		return NULL;
	buf_printf(&path, "%s/", lists);
	for (c += text_after(c, "//") ? 2 : 0; *c; c++) {
		if (strchr("\\|{}[]<>^~_=!@$%&*", *c))
			buf_printf(&path, "%%%02x", (unsigned)*c);
		else
			buf_putc(&path, (char)(*c == '/' ? '_' : *c));
	}
	buf_printf(&path, "_dists_%s_InRelease", s->suite);
	return text_of(path.data);
}

/* How sure it is that s is Debian's own archive; 0 if it is not. Other vendors use Debian's suite names too.
 */
static int evidence(const struct apt_places *places, const struct apt_sources *all,
		    const struct apt_source *s)
{
	AUTO_FREE char *release = fetched_release(places->lists, s);
	int score = 0;

	if (s->signer == SIGNER_OTHER || (release && !strstr(release, "\nOrigin: Debian\n")))
		return 0;
	for (size_t i = 0; i < all->n; i++)
		if (text_is(all->v[i].uri, s->uri) && (is_debian_suite(all->v[i].suite, POCKET_UPDATES) ||
						       is_debian_suite(all->v[i].suite, POCKET_SECURITY)))
			score = 2;
	/* Many vendors call their only suite "stable". */
	if (text_ends(s->uri, "/debian") && !text_is(s->suite, "stable"))
		score += 1;
	return score + (release ? 8 : 0) + (s->signer == SIGNER_DEBIAN ? 4 : 0);
}

static char *follow_list(const char *uri)
{
	const char *path = text_after(uri, "mirror+file:");
	AUTO_FREE char *list = text_of(path);

	if (!path)
		return xstrdup(uri);
	return list ? apt_mirror_list_first(list) : NULL;
}

static char *best_uri(const struct apt_places *places, const struct apt_sources *all, enum pocket pocket)
{
	char *best = NULL;
	int most = 0;

	for (size_t i = 0; i < all->n; i++) {
		int score = is_debian_suite(all->v[i].suite, pocket) ? evidence(places, all, &all->v[i]) : 0;
		char *uri = score > most ? follow_list(all->v[i].uri) : NULL;

		if (uri) {
			free(best);
			best = uri;
			most = score;
		}
	}
	return best;
}

int mirrors_find(const struct apt_places *places, struct mirrors *out, struct err *e)
{
	AUTO_SOURCES struct apt_sources all = { 0 };
	AUTO_FREE char *script = NULL;

	read_sources(places, &all);
	for (enum pocket p = POCKET_RELEASE; p < POCKETS; p++)
		out->uri[p] = best_uri(places, &all, p);
	if (out->uri[POCKET_RELEASE])
		return 0;
	script = text_of(places->debootstrap);
	if (script && (out->uri[POCKET_RELEASE] = debootstrap_default_mirror(script)))
		return 0;
	mirrors_free(out);
	return err_msg(
		e, -ENOENT,
		"apt's sources name no Debian mirror; put one's URL in the setting `mirror`, or install "
		"the package debootstrap, whose default wks then uses");
}

/* Runs `apt-config shell`. Its words are pairs of a label and a setting's name, with /f or /d for the full
 * path of a file or a folder. */
static char *ask_paths(const char *const *argv)
{
	struct buf out = { 0 };
	struct err ignored;

	buf_putc(&out, '\n');
	if (proc_check(&(struct proc){ .argv = argv }, NULL, &out, TEXT_MAX, &ignored) < 0)
		buf_cut(&out, 0);
	return buf_take(&out);
}

/* NULL if unknown. */
static char *path_in(const char *answer, const char *label)
{
	AUTO_FREE char *start = xformat("\n%s='", label);
	const char *c = strstr(answer, start);
	struct buf path = { 0 };

	if (!c)
		return NULL;
	for (c += strlen(start); *c && !text_after(c, "'\n"); c += text_after(c, "'\\''") ? 4 : 1)
		buf_putc(&path, *c);
	return buf_take(&path);
}

static int mirrors_of_host(struct mirrors *out, struct err *e)
{
	AUTO_FREE char *answer =
		ask_paths(ARGV("apt-config", "shell", "LIST", "Dir::Etc::sourcelist/f", "PARTS",
			       "Dir::Etc::sourceparts/d", "LISTS", "Dir::State::lists/d"));
	AUTO_FREE char *list = path_in(answer, "LIST"), *parts = path_in(answer, "PARTS"),
		       *lists = path_in(answer, "LISTS");
	AUTO_FREE char *debootstrap = proc_which("debootstrap");

	return mirrors_find(&(struct apt_places){ list, parts, lists, debootstrap }, out, e);
}

int mirrors_choose(const char *setting, struct mirrors *out, struct err *e)
{
	*out = (struct mirrors){ 0 };
	if (!setting)
		return mirrors_of_host(out, e);
	out->uri[POCKET_RELEASE] = apt_uri_clean(setting);
	if (!out->uri[POCKET_RELEASE])
		return err_msg(
			e, -EINVAL,
			"the setting `mirror` must be a URL such as https://mirror.example/debian, with no "
			"spaces and at most 2000 characters");
	return 0;
}

void mirrors_free(struct mirrors *m)
{
	for (size_t i = 0; i < POCKETS; i++)
		free(m->uri[i]);
	*m = (struct mirrors){ 0 };
}

char *mirrors_for_host(const struct mirrors *m, const char *keyring)
{
	struct buf list = { 0 };

	for (size_t i = 0; i < POCKETS; i++)
		if (m->uri[i])
			buf_printf(&list, "deb [signed-by=%s] %s " DEBIAN_SUITE "%s main\n", keyring,
				   m->uri[i], pocket_suffix[i]);
	return buf_take(&list);
}

char *mirrors_for_guest(const struct mirrors *m)
{
	struct buf list = { 0 };

	for (size_t i = 0; i < POCKETS; i++) {
		AUTO_FREE char *uri = NULL;
		struct err ignored;
		struct url url;

		if (!m->uri[i] || url_parse(m->uri[i], &url, &ignored) < 0)
			continue;
		uri = url_for_guest(&url);
		buf_printf(&list, "deb %s " DEBIAN_SUITE "%s main\n", uri, pocket_suffix[i]);
	}
	return buf_take(&list);
}

static bool starts_with_any(const char *line, const char *const *starts)
{
	for (; *starts; starts++)
		if (strncasecmp(line, *starts, strlen(*starts)) == 0)
			return true;
	return false;
}

void apt_settings_filter(const char *dump, struct buf *out)
{
	/* These weaken signatures, or change which indexes are fetched. */
	const char *const *dropped =
		ARGV("Acquire::Allow", "Acquire::gpgv", "Acquire::IndexTargets", "Acquire::Languages",
		     "Acquire::CompressionTypes", "Acquire::GzipIndexes", "Acquire::Changelogs",
		     "Acquire::Snapshots", "Acquire::cdrom");
	AUTO_STRV struct strv lines = { 0 };

	strv_split(&lines, dump, strlen(dump), '\n');
	for (size_t i = 0; i < lines.n; i++) {
		const char *line = lines.v[i];

		if (starts_with_any(line, ARGV("Acquire::", "Dir::Bin::Methods")) &&
		    !starts_with_any(line, dropped) && text_ends(line, "\";") && !text_ends(line, " \"\";"))
			buf_printf(out, "%s\n", line);
	}
}

static void keep_path(struct buf *out, const char *name, char kind)
{
	AUTO_FREE char *query = xformat("%s/%c", name, kind);
	AUTO_FREE char *answer = ask_paths(ARGV("apt-config", "shell", "V", query));
	AUTO_FREE char *path = path_in(answer, "V");

	if (path && !strpbrk(path, "\"\n"))
		buf_printf(out, "%s \"%s\";\n", name, path);
}

int apt_host_settings(struct buf *out, struct err *e)
{
	AUTO_BUF struct buf dump = { 0 };

	if (proc_check(&(struct proc){ .argv = ARGV("apt-config", "dump") }, NULL, &dump, TEXT_MAX, e) < 0)
		return err_wrap(e, "cannot read apt's settings");
	apt_settings_filter(buf_str(&dump), out);
	keep_path(out, "Dir::Etc::netrc", 'f');
	keep_path(out, "Dir::Etc::netrcparts", 'd');
	return 0;
}
