#include "data/dbfile.h"

#define F(value) " || ' t' || hex(" value ")"
#define QUOTED(name) "printf('\"%w\"', " name ")"
#define OBJECT \
	"SELECT 'O'" F("kind") F("name") F("ident") F("bare") F("shown") F("make") F("unmake") F("needs") \
		F("flags")
#define WRITABLE(sql) "'PRAGMA writable_schema = ON; ' || " sql " || '; PRAGMA writable_schema = RESET'"
#define SETTING(name) \
	OBJECT " FROM (SELECT 'setting' kind, '" name "' name, '' ident, '' bare, " name " shown," \
	       " 'PRAGMA " name " = ' || " name " make, 'PRAGMA " name " = 0' unmake, '' needs, '' flags" \
	       " FROM pragma_" name " WHERE " name ");\n"

/* A virtual table's rows lie in ordinary ones, which are compared like any other. So the script makes and
 * drops only its entry in the schema, which also needs no module. */
// clang-format off
static const char catalog[] =
	"SELECT count(*) FROM sqlite_master;\n" /* only then is the encoding known */
	"SELECT 'E t' || hex('a');\n"
	"CREATE TEMP VIEW wks_objects AS SELECT rowid AS place, name, tbl_name, sql,"
	" CASE WHEN type = 'table' AND NOT rootpage THEN 'virtual table' ELSE type END AS kind"
	" FROM main.sqlite_master WHERE sql NOT NULL AND name NOT LIKE 'sqlite!_%' ESCAPE '!';\n"
	OBJECT " FROM (SELECT kind, name, " QUOTED("name") " ident, sql shown, place,"
	" CASE kind WHEN 'table' THEN name END bare, CASE kind WHEN 'index' THEN tbl_name END needs,"
	" CASE kind WHEN 'virtual table' THEN " WRITABLE("printf('INSERT INTO sqlite_master"
		" VALUES (''table'', %Q, %Q, 0, %Q)', name, name, sql)") " ELSE sql END make,"
	" CASE kind WHEN 'virtual table' THEN " WRITABLE("printf('DELETE FROM sqlite_master"
		" WHERE type = ''table'' AND name = %Q', name)")
	" ELSE printf('DROP %s IF EXISTS \"%w\"', upper(kind), name) END unmake,"
	" CASE kind WHEN 'trigger' THEN 'A' WHEN 'virtual table' THEN 'V' WHEN 'table' THEN"
	"  CASE WHEN sql LIKE '%WITHOUT%ROWID%' THEN '' ELSE 'R' END ||"
	"  CASE WHEN EXISTS (SELECT 1 FROM pragma_index_list(o.name) WHERE \"unique\" AND origin <> 'pk')"
	"  THEN 'U' ELSE '' END END flags FROM wks_objects o)"
	" ORDER BY instr('table virtual table index view trigger', kind), place;\n"
	"SELECT 'C'" F("o.name") F("c.name") F("CASE WHEN NOT hidden THEN " QUOTED("c.name") " END")
	F("trim(c.type || CASE WHEN \"notnull\" THEN ' NOT NULL' ELSE '' END ||"
	  " coalesce(' DEFAULT ' || dflt_value, '') || CASE WHEN hidden THEN ' GENERATED' ELSE '' END)")
	F("nullif(pk, 0)") F("nullif(c.type LIKE '%CHAR%' OR c.type LIKE '%TEXT%' OR c.type LIKE '%CLOB%', 0)")
	" FROM wks_objects o, pragma_table_xinfo(CASE kind WHEN 'table' THEN o.name END) c ORDER BY place, cid;\n"
	SETTING("user_version") SETTING("application_id")
	"SELECT 'M n' FROM main.sqlite_master WHERE name = 'sqlite_sequence';\n";

static const char sequences[] =
	OBJECT " FROM (SELECT 'sequence' kind, name, '' ident, '' bare, seq shown, '' needs, 'A' flags,"
	" printf('DELETE FROM sqlite_sequence WHERE name = %Q', name) unmake,"
	" printf('DELETE FROM sqlite_sequence WHERE name = %Q; INSERT INTO sqlite_sequence VALUES (%Q, %d)',"
	" name, name, seq) make FROM sqlite_sequence WHERE seq);\n";
// clang-format on

static void field(struct buf *sql, const char *value)
{
	buf_printf(sql,
		   "substr(typeof(%s), 1, 1) || hex(CASE typeof(%s) WHEN 'real' THEN quote(%s) ELSE %s END)",
		   value, value, value, value);
}

#define REFERENCE "'file:reference?immutable=1'"

const struct dialect dialect_sqlite = {
	.extension = "db",
	.suffixes = ARGV("", "-wal", "-shm", "-journal"),
	.finish = "SELECT count(*) FROM sqlite_master;\nPRAGMA wal_checkpoint(TRUNCATE);\n",
	.open = { ".open " REFERENCE "\n", ".open db\n" },
	.catalog = catalog,
	.more = sequences,
	.attach = { "ATTACH " REFERENCE " AS wks_old;\n", "ATTACH 'db' AS wks_new;\n" },
	.begin = "PRAGMA foreign_keys = OFF;\nBEGIN;\nPRAGMA ignore_check_constraints = ON;\n",
	.begin_unguarded = ".dbconfig defensive off\n",
	.end = "PRAGMA ignore_check_constraints = OFF;\nCOMMIT;\n",
	.field = field,
	.typed_values = true,
};

const struct engine engine_sqlite = {
	.name = "sqlite",
	.apt = ARGV("sqlite3"),
	.apk = ARGV("sqlite"),
	.dnf = ARGV("sqlite"),
	DBFILE_ENGINE,
};
