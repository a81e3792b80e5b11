#include "data/dbfile.h"

#define F(value) " || ' t' || hex(encode(coalesce(CAST(" value " AS TEXT), '')))"
#define OBJECT \
	"SELECT 'O'" F("kind") F("name") F("ident") F("bare") F("make") F("make") F("unmake") F("needs") \
		F("flags")
#define OURS "database_name = 'wks'"
#define MACROS \
	"CREATE TEMP MACRO wks_quoted(n) AS '\"' || replace(n, '\"', '\"\"') || '\"';\n" \
	"CREATE TEMP MACRO wks_name(s, n) AS CASE WHEN s = 'main' AND n NOT LIKE '%.%' THEN n ELSE s || " \
	"'.' || n END;\n"

// clang-format off
static const char catalog[] =
	MACROS
	"CREATE TEMP TABLE wks_constraints AS FROM duckdb_constraints() WHERE " OURS ";\n"
	"CREATE TEMP TABLE wks_columns AS FROM duckdb_columns() WHERE " OURS ";\n"
	OBJECT " FROM (SELECT *, CASE kind WHEN 'schema' THEN n ELSE wks_name(s, n) END AS name,"
	" CASE kind WHEN 'schema' THEN '' ELSE wks_quoted(s) || '.' END || wks_quoted(n) AS ident,"
	" CASE WHEN kind NOT IN ('index', 'schema') THEN n END AS bare, rtrim(sql, '; ' || chr(10)) AS make,"
	" 'DROP ' || upper(kind) || ' IF EXISTS ' || ident AS unmake FROM ("
	" SELECT 0 AS place, 'schema' AS kind, '' AS s, schema_name AS n, 'CREATE SCHEMA ' || wks_quoted(n) AS sql,"
	"  '' AS needs, '' AS flags FROM duckdb_schemas() WHERE " OURS " AND schema_name <> 'main' AND NOT internal"
	" UNION ALL SELECT 1, 'sequence', schema_name, sequence_name, 'CREATE SEQUENCE ' || wks_quoted(schema_name)"
	"  || '.' || wks_quoted(sequence_name) || regexp_extract(sql, '(?s).*( INCREMENT BY .*)', 1), '', ''"
	"  FROM duckdb_sequences() WHERE " OURS
	" UNION ALL SELECT 2, 'table', schema_name, table_name, sql, concat_ws(' ',"
	"  (SELECT string_agg(concat_ws(' ', referenced_table, expression), ' ') FROM wks_constraints c"
	"   WHERE c.table_oid = t.table_oid),"
	"  (SELECT string_agg(column_default, ' ') FROM wks_columns c WHERE c.table_oid = t.table_oid)), concat("
	"  CASE WHEN EXISTS (FROM wks_constraints c WHERE c.schema_name = t.schema_name"
	"   AND lower(c.referenced_table) = lower(t.table_name)) THEN 'P' END,"
	"  CASE WHEN sql LIKE '%UNIQUE%' OR EXISTS (FROM duckdb_indexes() i WHERE i.table_oid = t.table_oid"
	"   AND is_unique) THEN 'U' END,"
	"  CASE WHEN EXISTS (FROM wks_constraints c WHERE c.table_oid = t.table_oid"
	"   AND lower(c.referenced_table) = lower(t.table_name)) OR EXISTS (FROM wks_columns c"
	"   WHERE c.table_oid = t.table_oid AND regexp_matches(data_type, 'UNION\\(|VARIANT')) THEN 'X' END)"
	"  FROM duckdb_tables() t WHERE " OURS
	" UNION ALL SELECT 3, 'index', schema_name, index_name, sql, table_name, '' FROM duckdb_indexes() WHERE " OURS
	" UNION ALL SELECT 4, 'view', schema_name, view_name, sql, sql, '' FROM duckdb_views()"
	"  WHERE " OURS " AND NOT internal)) ORDER BY place, name;\n"
	"SELECT 'C'" F("wks_name(c.schema_name, c.table_name)") F("column_name")
	F("CASE WHEN NOT (contains(sql, ' ' || column_name || tail) OR contains(sql, '(' || column_name || tail)"
	  " OR contains(sql, wks_quoted(column_name) || tail)) THEN wks_quoted(column_name) END")
	F("concat(data_type, CASE WHEN NOT is_nullable THEN ' NOT NULL' END, ' DEFAULT ' || column_default)")
	F("(SELECT 1 FROM wks_constraints k WHERE k.table_oid = c.table_oid AND constraint_type = 'PRIMARY KEY'"
	  " AND list_contains([lower(x) FOR x IN constraint_column_names], lower(column_name)))")
	F("CASE data_type WHEN 'VARCHAR' THEN 1 END")
	" FROM (SELECT *, ' ' || data_type || ' GENERATED ALWAYS AS' AS tail FROM wks_columns) c"
	" JOIN duckdb_tables() t USING (table_oid) WHERE t." OURS " ORDER BY table_oid, column_index;\n"
	"SELECT 'M n' FROM (SELECT database_name, internal FROM duckdb_functions() UNION ALL"
	" SELECT database_name, internal FROM duckdb_types()) WHERE " OURS " AND NOT internal LIMIT 1;\n";

/* Only an export has the whole definitions of macros and types. */
static const char exported[] =
	"ATTACH ':memory:' AS wks_bare;\n"
	"COPY FROM DATABASE wks TO wks_bare (SCHEMA);\n"
	"EXPORT DATABASE wks_bare TO 'export';\n"
	OBJECT " FROM (SELECT lower(regexp_extract(text, '^\\w+')) AS kind, 'CREATE ' || rtrim(text, '; ' || chr(10)) AS make,"
	" regexp_extract(text, '^\\w+ ((\"[^\"]*\"|[^ (\"])+)', 1) AS ident, ident AS name,"
	" trim(regexp_extract(ident, '(\"[^\"]*\"|[^.\"])+$'), '\"') AS bare, text AS needs, '' AS flags,"
	" 'DROP ' || upper(kind) || CASE WHEN text LIKE '%) AS TABLE %' THEN ' TABLE' ELSE '' END"
	" || ' IF EXISTS ' || ident AS unmake"
	" FROM (SELECT unnest(string_split(';' || chr(10) || content, ';' || chr(10) || 'CREATE ')) AS text"
	" FROM read_text('export/schema.sql'))) WHERE kind IN ('macro', 'type');\n";
// clang-format on

static void field(struct buf *sql, const char *value)
{
	buf_printf(sql, "coalesce('t' || hex(encode(CAST(%s AS TEXT))), 'n')", value);
}

const struct dialect dialect_duckdb = {
	.extension = "duckdb",
	.suffixes = ARGV("", ".wal", ".tmp"),
	.finish = "CHECKPOINT;\n",
	.open = { "ATTACH 'reference' AS wks (READ_ONLY);\n", "ATTACH 'db' AS wks;\nCHECKPOINT wks;\n" },
	.catalog = catalog,
	.more = exported,
	.attach = { "ATTACH 'reference' AS wks_old (READ_ONLY);\n", "ATTACH 'db' AS wks_new (READ_ONLY);\n" },
	.begin = "BEGIN;\n",
	.begin_unguarded = "",
	.end = "COMMIT;\n",
	.field = field,
};

const struct engine engine_duckdb = { .name = "duckdb", DBFILE_ENGINE };
