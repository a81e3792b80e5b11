/* import_sql.c: pg_dump's SQL, made fit for another server. It knows just enough of the syntax to tell where
 * a statement starts, so that data and the bodies of functions stay as they are. */
#include <ctype.h>
#include <stdio.h>

#include "base/fs.h"
#include "base/text.h"
#include "data/import.h"

enum { PIECE = 1 << 16, TAG_MAX = 64, CONNECT_MAX = 512 };

struct sieve {
	char closer[TAG_MAX + 1]; /* what ends the quotes that are open, or "" */
	char connect[CONNECT_MAX]; /* the first \connect line, or "" */
	bool several; /* it connects to more than one database */
	bool in_statement, in_copy, dropping, copies;
	bool in_line; /* the piece before did not end its line */
};

static bool is_word_letter(char c)
{
	return isalnum((unsigned char)c) || c == '_' || (unsigned char)c >= 0x80;
}

/* The length of the quote that opens at `at`, or 0. */
static size_t opener(const char *line, const char *at)
{
	size_t len = 1;

	if (*at == '\'' || *at == '"')
		return 1;
	if (*at != '$' || (at > line && is_word_letter(at[-1])) || isdigit((unsigned char)at[1]))
		return 0;
	while (len < TAG_MAX - 1 && is_word_letter(at[len]))
		len++;
	return at[len] == '$' ? len + 1 : 0;
}

/* Returns whether " OWNER TO " stands outside of quotes. */
static bool scan(struct sieve *s, const char *line)
{
	bool owner = false;

	for (const char *at = line; *at;) {
		size_t len;

		if (*s->closer) {
			at = strstr(at, s->closer);
			if (!at)
				break;
			at += strlen(s->closer);
			*s->closer = '\0';
		} else if (text_after(at, "--")) {
			break;
		} else if ((len = opener(line, at))) {
			memcpy(s->closer, at, len);
			s->closer[len] = '\0';
			at += len;
		} else {
			owner |= text_after(at, " OWNER TO ") != NULL;
			s->in_statement = *at != ';' && (s->in_statement || !isspace((unsigned char)*at));
			at++;
		}
	}
	return owner;
}

static bool is_unwanted(const char *line)
{
	for (const char *const *start =
		     ARGV("GRANT ", "REVOKE ", "ALTER DEFAULT PRIVILEGES ", "SET SESSION AUTHORIZATION ",
			  "CREATE USER MAPPING ", "CREATE SUBSCRIPTION ", "SET transaction_timeout ",
			  "CREATE DATABASE ", "ALTER DATABASE ", "DROP DATABASE ", "COMMENT ON DATABASE ");
	     *start; start++)
		if (text_after(line, *start))
			return true;
	return (text_after(line, "ALTER ROLE ") && strstr(line, " IN DATABASE ")) ||
	       (text_after(line, "SECURITY LABEL ") && strstr(line, " ON DATABASE "));
}

/* pg_dump connects to a database again once it has set its properties. */
static bool keeps_command(struct sieve *s, const char *line)
{
	if (!text_after(line, "\\connect "))
		return !text_after(line, "\\restrict ") && !text_after(line, "\\unrestrict ");
	if (!*s->connect)
		memcpy(s->connect, line, strnlen(line, CONNECT_MAX - 1));
	s->several |= strncmp(s->connect, line, CONNECT_MAX - 1) != 0;
	return false;
}

static bool keeps(struct sieve *s, const char *line)
{
	const bool starts = !s->in_line && !s->in_statement && !*s->closer;
	bool owner;

	if (s->in_copy) {
		s->in_copy = s->in_line || !(text_is(line, "\\.\n") || text_is(line, "\\.\r\n"));
		return true;
	}
	if (starts && *line == '\\')
		return keeps_command(s, line);
	owner = scan(s, line);
	if (starts) {
		s->dropping = is_unwanted(line) || (owner && text_after(line, "ALTER "));
		s->copies = text_after(line, "COPY ");
	}
	s->in_copy = s->copies && !s->in_statement && text_ends(line, "\n");
	s->copies &= !s->in_copy;
	return !s->dropping;
}

static bool is_dump(int fd)
{
	char head[64] = "";

	return pread(fd, head, sizeof(head) - 1, 0) > 0 && text_after(head, "--") &&
	       (strstr(head, "\n-- PostgreSQL database dump") ||
		strstr(head, "\n-- PostgreSQL database cluster dump"));
}

static int sift(FILE *in, int to, struct err *e)
{
	AUTO_FREE char *line = xalloc(PIECE);
	AUTO_BUF struct buf out = { 0 };
	struct sieve s = { 0 };
	int r = 0;

	while (r >= 0 && fgets(line, PIECE, in)) {
		if (keeps(&s, line))
			buf_puts(&out, line);
		if (s.several)
			return err_msg(e, -EINVAL,
				       "the dump holds several databases; dump each with pg_dump, and import "
				       "it with --database");
		s.in_line = !text_ends(line, "\n");
		if (out.len < PIECE)
			continue;
		r = fd_write_all(to, out.data, out.len);
		buf_cut(&out, 0);
	}
	if (r >= 0)
		r = ferror(in) ? -EIO : fd_write_all(to, buf_str(&out), out.len);
	return r < 0 ? err_set(e, r, "write the copy") : 0;
}

int import_make_portable(int from, int to, struct err *e)
{
	int r;

	if (is_dump(from)) {
		AUTO_FD int own = fcntl(from, F_DUPFD_CLOEXEC, 0);
		FILE *in = own < 0 ? NULL : fdopen(own, "r");

		if (!in)
			return err_set(e, -errno, "read the dump");
		fd_take(&own);
		r = sift(in, to, e);
		fclose(in);
		return r;
	}
	r = fd_copy(from, to);
	return r < 0 ? err_set(e, r, "write the copy") : 0;
}
