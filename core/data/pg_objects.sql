-- The rest of a database's schema, with the fields of struct pg_object. Oids from 16384 on are the user's.
WITH space AS (
  SELECT *, quote_ident(nspname) AS name FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'
), member AS (
  SELECT classid, objid FROM pg_depend WHERE deptype IN ('e', 'i') AND objid >= 16384 AND objsubid = 0
), rel AS (
  SELECT *, oid::regclass::text AS name, '1259.' || oid || '.0' AS id
  FROM pg_class WHERE oid >= 16384 AND relnamespace IN (SELECT oid FROM space)
), col AS (
  SELECT a.*, r.relkind, r.relowner, r.name AS rel, r.name || '.' || quote_ident(attname) AS name,
    '1259.' || attrelid || '.' || attnum AS id,
    CASE WHEN r.relkind IN ('r', 'p', 'm') THEN '' ELSE attname::text END AS key,
    format('ALTER TABLE ONLY %s ALTER COLUMN %I', r.name, attname) AS change
  FROM rel r JOIN pg_attribute a ON attrelid = r.oid
  WHERE attnum > 0 AND NOT attisdropped AND r.relkind IN ('r', 'p', 'm', 'v', 'f')
), type AS (
  SELECT *, format_type(oid, NULL) AS name, '1247.' || oid || '.0' AS id FROM pg_type
  WHERE oid >= 16384 AND typnamespace IN (SELECT oid FROM space) AND (1247::oid, oid) NOT IN (TABLE member)
), proc AS (
  SELECT *, oid::regprocedure::text AS name, '1255.' || oid || '.0' AS id FROM pg_proc
  WHERE oid >= 16384 AND pronamespace IN (SELECT oid FROM space) AND (1255::oid, oid) NOT IN (TABLE member)
), owned(id, word, name, owner, acl, usual) AS (
  SELECT '2615.' || oid || '.0', 'SCHEMA', name, nspowner, nspacl, acldefault('n', nspowner) FROM space
  UNION ALL SELECT id, CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END, name, relowner, relacl,
    acldefault(CASE relkind WHEN 'S' THEN 's' ELSE 'r' END::"char", relowner)
    FROM rel WHERE relkind IN ('r', 'p', 'm', 'v', 'S', 'f')
  UNION ALL SELECT id, 'TYPE', name, typowner, typacl, acldefault('T', typowner) FROM type
  UNION ALL SELECT id, 'ROUTINE', name, proowner, proacl, acldefault('f', proowner) FROM proc
), granted(id, key, name, target, columns, acl, usual) AS (
  SELECT id, '', name, word || ' ' || name, '', acl, usual FROM owned WHERE NOT (acl @> usual AND usual @> acl)
  UNION ALL SELECT id, key, name, rel, format(' (%I)', attname), attacl, NULL FROM col WHERE attacl <> '{}'
), setting(parent, rank, kind, name, key, def, make, undo, flags) AS (
  SELECT id, 52, 'not null', name, '', 'NOT NULL', change || ' SET NOT NULL', change || ' DROP NOT NULL', 'qa'
  FROM col WHERE attnotnull AND relkind IN ('r', 'p')
    AND (attrelid, attnum) NOT IN (SELECT conrelid, conkey[1] FROM pg_constraint WHERE contype = 'n' AND NOT convalidated)
  UNION ALL SELECT id, 70, 'storage', name, key, word, change || ' SET STORAGE ' || word,
    change || ' SET STORAGE ' || (words ->> t.typstorage::text), ''
  FROM col JOIN pg_type t ON t.oid = atttypid,
    LATERAL (SELECT '{"p": "PLAIN", "e": "EXTERNAL", "m": "MAIN", "x": "EXTENDED"}'::jsonb AS words) w,
    LATERAL (SELECT words ->> attstorage::text AS word) x
  WHERE attstorage <> t.typstorage
  UNION ALL SELECT id, 70, 'statistics target', name, key, attstattarget::text,
    change || ' SET STATISTICS ' || attstattarget, change || ' SET STATISTICS -1', ''
  FROM col WHERE attstattarget >= 0
  -- Through JSON, since older servers lack the field.
  UNION ALL SELECT id, 70, 'compression', name, key, word, change || ' SET COMPRESSION ' || word,
    change || ' SET COMPRESSION default', ''
  FROM col, LATERAL (SELECT CASE WHEN attlen < 0 THEN CASE to_json(col) ->> 'attcompression'
    WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END END AS word) x WHERE word IS NOT NULL
  UNION ALL SELECT id, 70, 'option', name, key || ' ' || option, option || '=' || option_value,
    format('%s SET (%s = %L)', change, option, option_value), format('%s RESET (%s)', change, option), ''
  FROM (SELECT id, name, key, change, '' AS prefix, attoptions AS options FROM col WHERE attoptions IS NOT NULL
    UNION ALL SELECT id, name, '', 'ALTER TABLE ' || name, '', reloptions FROM rel WHERE relkind IN ('r', 'p', 'm', 'v')
    UNION ALL SELECT r.id, r.name, '', 'ALTER TABLE ' || r.name, 'toast.', t.reloptions
      FROM rel r JOIN pg_class t ON t.oid = r.reltoastrelid) o,
    pg_options_to_table(options), LATERAL (SELECT prefix || quote_ident(option_name) AS option) x
  WHERE option_name <> 'pg_attver' -- which Debian's 17.12 puts on each column itself, and pg_dump leaves out
  UNION ALL SELECT id, 70, 'row security', name, word, word, format('ALTER TABLE %s %s ROW LEVEL SECURITY', name, word),
    format('ALTER TABLE %s %s ROW LEVEL SECURITY', name, undo), ''
  FROM rel, LATERAL (VALUES (relrowsecurity, 'ENABLE', 'DISABLE'), (relforcerowsecurity, 'FORCE', 'NO FORCE'))
    v(chosen, word, undo) WHERE chosen
  UNION ALL SELECT parent, 70, 'replica identity', name, '', word,
    format('ALTER TABLE %s REPLICA IDENTITY %s', name, word), format('ALTER TABLE %s REPLICA IDENTITY DEFAULT', name), ''
  FROM (SELECT id, name, CASE relreplident WHEN 'f' THEN 'FULL' ELSE 'NOTHING' END
      FROM rel WHERE relkind IN ('r', 'p') AND relreplident IN ('f', 'n')
    UNION ALL SELECT id, indrelid::regclass::text, 'USING INDEX ' || quote_ident(relname)
      FROM rel JOIN pg_index ON indexrelid = oid WHERE indisreplident) v(parent, name, word)
  UNION ALL SELECT id, 70, 'clustering', indrelid::regclass::text, '', name,
    format('ALTER TABLE %s CLUSTER ON %I', indrelid::regclass, relname),
    format('ALTER TABLE %s SET WITHOUT CLUSTER', indrelid::regclass), ''
  FROM rel JOIN pg_index ON indexrelid = oid WHERE indisclustered
  UNION ALL SELECT id, 70, 'tablespace', name, '', spcname::text, NULL, NULL, ''
  FROM rel JOIN pg_tablespace t ON t.oid = reltablespace
  UNION ALL SELECT id, 70, 'internal triggers', name, '', 'disabled', NULL, NULL, ''
  FROM rel WHERE oid IN (SELECT tgrelid FROM pg_trigger WHERE tgisinternal AND tgenabled = 'D')
  UNION ALL SELECT id, 4, 'default', name, '', value, format('ALTER DOMAIN %s SET DEFAULT %s', name, value),
    format('ALTER DOMAIN %s DROP DEFAULT', name), ''
  FROM type, pg_get_expr(typdefaultbin, 0) value WHERE typtype = 'd' AND value IS NOT NULL
  UNION ALL SELECT id, 52, 'not null', name, '', 'NOT NULL', format('ALTER DOMAIN %s SET NOT NULL', name),
    format('ALTER DOMAIN %s DROP NOT NULL', name), 'y'
  FROM type WHERE typtype = 'd' AND typnotnull
  -- A table's sequences follow its owner, so they come after it.
  UNION ALL SELECT id, CASE word WHEN 'SEQUENCE' THEN 81 ELSE 80 END, 'owner', name, '', owner::regrole::text,
    format('ALTER %s %s OWNER TO %s', word, name, owner::regrole), '', 'o'
  FROM owned
  UNION ALL SELECT id, 82, 'privileges', name, key, array_to_string(acl, ' '),
    concat_ws(E';\n', max(clear) FILTER (WHERE plain), max(give) FILTER (WHERE NOT plain)),
    concat_ws(E';\n', max(clear) FILTER (WHERE NOT plain), max(give) FILTER (WHERE plain)), ''
  FROM granted, LATERAL (VALUES (false, nullif(acl, '{}')), (true, usual)) v(plain, list), LATERAL (SELECT
      format('REVOKE ALL%s ON %s FROM ', columns, target) || string_agg(DISTINCT who, ', ') || ' CASCADE' AS clear,
      string_agg(format('GRANT %s%s ON %s TO %s%s', privilege_type, columns, target, who,
        CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END), E';\n') AS give
    FROM aclexplode(list), LATERAL (SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS who) w) x
  GROUP BY id, name, key, array_to_string(acl, ' ')
  UNION ALL SELECT concat_ws('.', classoid, objoid, objsubid), 83, 'comment', identity,
    type || CASE WHEN type IN ('view column', 'composite type column') THEN identity ELSE '' END, description,
    format('COMMENT ON %s IS %L', target, description), format('COMMENT ON %s IS NULL', target), ''
  FROM pg_description, pg_identify_object(classoid, objoid, objsubid), LATERAL (SELECT CASE
    WHEN type LIKE '% column' THEN 'COLUMN ' || identity
    WHEN type = 'table constraint' THEN 'CONSTRAINT ' || identity
    WHEN type = 'domain constraint' THEN (SELECT format('CONSTRAINT %I ON DOMAIN %s', conname, contypid::regtype)
      FROM pg_constraint WHERE oid = objoid)
    WHEN type = 'statistics object' THEN 'STATISTICS ' || identity
    ELSE upper(type) || ' ' || identity END AS target) x
  WHERE (objoid >= 16384 OR (classoid, objoid) = (2615, 2200))
    AND (classoid, objoid) NOT IN (SELECT classid, objid FROM member WHERE classid <> 1259)
)
SELECT NULL, parent, rank, kind, name, key, def, NULL, make, undo, NULL, flags, 0 FROM setting

UNION ALL SELECT '2615.' || oid || '.0', NULL, 1, 'schema', name, name, 'SCHEMA', NULL, 'CREATE SCHEMA ' || name,
  'DROP SCHEMA ' || name, NULL, '', 0
FROM space

UNION ALL SELECT '3079.' || oid || '.0', NULL, 2, 'extension', name, name, def, extnamespace::regnamespace::text,
  format('CREATE EXTENSION %s %s', name, def), 'DROP EXTENSION ' || name,
  format('ALTER EXTENSION %s UPDATE TO %L', name, extversion), '', 0
FROM pg_extension, quote_ident(extname) name, format('SCHEMA %s VERSION %L', extnamespace::regnamespace, extversion) def
WHERE oid >= 16384

-- An enum's shape lists its labels, each as a digest.
UNION ALL SELECT id, NULL, 3, 'type', name, name, def, shape, format('CREATE TYPE %s AS %s', name, def),
  'DROP TYPE ' || name, change, 'E', 0
FROM type t, LATERAL (SELECT
    format('ENUM (%s)', string_agg(label, ', ' ORDER BY place)) AS def,
    coalesce(string_agg(md5(label), '' ORDER BY place), '') AS shape,
    string_agg(format('ALTER TYPE %s ADD VALUE IF NOT EXISTS %s%s', t.name, label, ' BEFORE ' || next), E';\n'
      ORDER BY place DESC) AS change
  FROM (SELECT quote_literal(enumlabel) AS label, enumsortorder AS place,
      lead(quote_literal(enumlabel)) OVER (ORDER BY enumsortorder) AS next FROM pg_enum WHERE enumtypid = t.oid) e) x
WHERE typtype = 'e'

UNION ALL SELECT id, NULL, 3, 'type', name, name, coalesce(def, concat_ws(' ', typinput, typoutput)), NULL,
  CASE typtype WHEN 'd' THEN 'CREATE DOMAIN ' ELSE 'CREATE TYPE ' END || name || ' AS ' || def,
  'DROP TYPE ' || name, NULL, '', 0
FROM type t, LATERAL (SELECT CASE typtype
  WHEN 'd' THEN format_type(typbasetype, typtypmod) || coalesce((SELECT ' COLLATE ' || t.typcollation::regcollation
    FROM pg_type b WHERE b.oid = t.typbasetype AND b.typcollation <> t.typcollation), '')
  WHEN 'c' THEN (SELECT format('(%s)', string_agg(format('%I %s%s', attname, format_type(atttypid, atttypmod),
      CASE WHEN attcollation <> b.typcollation THEN ' COLLATE ' || attcollation::regcollation END), ', ' ORDER BY attnum))
    FROM pg_attribute JOIN pg_type b ON b.oid = atttypid WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped)
  WHEN 'r' THEN (SELECT format('RANGE (subtype = %s, subtype_opclass = %s.%I%s%s%s)', rngsubtype::regtype,
      opcnamespace::regnamespace, opcname, ', collation = ' || nullif(rngcollation, 0)::regcollation,
      ', subtype_diff = ' || nullif(rngsubdiff::oid, 0)::regproc,
      ', multirange_type_name = ' || (to_json(r) ->> 'rngmultitypid')::oid::regtype)
    FROM pg_range r JOIN pg_opclass c ON c.oid = rngsubopc WHERE rngtypid = t.oid AND rngcanonical = 0)
  END AS def) x
WHERE typtype <> 'e'

UNION ALL SELECT id, NULL, 5, CASE prokind WHEN 'p' THEN 'procedure' ELSE 'function' END, name, name, def,
  concat(prokind, pg_get_function_arguments(oid), ' ', pg_get_function_result(oid)), def, 'DROP ROUTINE ' || name, def, '', 0
FROM proc, LATERAL (SELECT CASE WHEN prokind <> 'a' THEN rtrim(pg_get_functiondef(oid), E'\n') END AS def) x
WHERE prokind <> 'a'

UNION ALL SELECT id, NULL, 5, 'aggregate', name, name, def, NULL,
  CASE WHEN aggkind = 'n' AND aggmtransfn = 0 AND aggserialfn = 0 AND aggsortop = 0 AND aggfinalmodify = 'r' THEN
    format('CREATE AGGREGATE %s.%I(%s) (%s)', pronamespace::regnamespace, proname,
      coalesce(nullif(pg_get_function_arguments(oid), ''), '*'), def) END, 'DROP ROUTINE ' || name, NULL, '', 0
FROM proc JOIN pg_aggregate ON aggfnoid = oid, concat('sfunc = ', aggtransfn, ', stype = ', aggtranstype::regtype,
  ', sspace = ' || nullif(aggtransspace, 0), ', finalfunc = ' || nullif(aggfinalfn::oid, 0)::regproc,
  CASE WHEN aggfinalextra THEN ', finalfunc_extra' END, ', combinefunc = ' || nullif(aggcombinefn::oid, 0)::regproc,
  ', initcond = ' || quote_literal(agginitval),
  CASE proparallel WHEN 's' THEN ', parallel = safe' WHEN 'r' THEN ', parallel = restricted' END) def

UNION ALL SELECT '2604.' || d.oid || '.0', id, 51, 'default', name, key, value, NULL, change || ' SET DEFAULT ' || value,
  change || ' DROP DEFAULT', NULL, CASE WHEN relkind IN ('r', 'p') THEN 'q' ELSE '' END, 0
FROM col JOIN pg_attrdef d ON (adrelid, adnum) = (attrelid, attnum), pg_get_expr(adbin, adrelid) value
WHERE attgenerated = ''

-- A foreign key to a partitioned table is made once the partitions are tied, and then makes their keys itself.
UNION ALL SELECT '2606.' || c.oid || '.0', coalesce(r.id, t.id), CASE contype WHEN 'f' THEN 57 ELSE 53 END, 'constraint',
  coalesce(r.name, t.name) || '.' || quote_ident(conname), conname::text, def, NULL,
  format('%s ADD CONSTRAINT %I %s', change, conname, def), format('%s DROP CONSTRAINT %I', change, conname), NULL,
  concat(CASE WHEN confrelid NOT IN (SELECT partrelid FROM pg_partitioned_table) THEN 'a' END,
    CASE WHEN t.id IS NOT NULL AND convalidated THEN 'y' END,
    CASE WHEN contype IN ('c', 'n') AND NOT convalidated THEN 'r' END), 0
FROM pg_constraint c LEFT JOIN rel r ON r.oid = conrelid LEFT JOIN type t ON t.oid = contypid,
  coalesce('ALTER TABLE ' || r.name, 'ALTER DOMAIN ' || t.name) change,
  LATERAL (SELECT pg_get_constraintdef(c.oid) AS plain, (SELECT ' WITH (' || array_to_string(reloptions, ', ') || ')'
    FROM pg_class WHERE oid = conindid AND contype IN ('p', 'u')) AS options OFFSET 0) x,
  regexp_replace(plain, '( DEFERRABLE( INITIALLY DEFERRED)?)?$', coalesce(options, '') || '\1') def
WHERE c.oid >= 16384 AND contype <> 't' AND NOT (contype = 'n' AND convalidated) AND change IS NOT NULL
  AND NOT EXISTS (SELECT FROM pg_constraint p WHERE p.oid = c.conparentid
    AND p.confrelid IN (SELECT partrelid FROM pg_partitioned_table))

UNION ALL SELECT id, '1259.' || indrelid || '.0', 54, 'index', name, name,
  CASE WHEN indisunique THEN 'UNIQUE ' ELSE '' END || substr(def, strpos(def, head) + length(head))
    || CASE WHEN indisvalid THEN '' ELSE ' (invalid)' END, NULL,
  CASE WHEN indisvalid THEN def END, 'DROP INDEX ' || name, NULL, 'a', 0
FROM rel JOIN pg_index ON indexrelid = oid, pg_get_indexdef(oid) def,
  format('INDEX %I ON %s%s ', relname, CASE relkind WHEN 'I' THEN 'ONLY ' END, indrelid::regclass) head
WHERE oid NOT IN (SELECT conindid FROM pg_constraint WHERE contype IN ('p', 'u', 'x'))

UNION ALL SELECT 'partition.' || oid, id, 56, 'partition', name, '', format('OF %s %s', inhparent::regclass, bound), NULL,
  format('ALTER TABLE %s ATTACH PARTITION %s %s', inhparent::regclass, name, bound),
  format('ALTER TABLE %s DETACH PARTITION %s', inhparent::regclass, name), NULL, 'A', 0
FROM rel JOIN pg_inherits ON inhrelid = oid, pg_get_expr(relpartbound, oid) bound
WHERE relispartition AND relkind IN ('r', 'p', 'f')

-- No statement makes a column or a check purely inherited again, so that is written to the catalog.
UNION ALL SELECT 'partition.' || oid, id, 56, 'inheritance', name, '', parents, NULL, concat_ws(E';\n', make,
  (SELECT format('UPDATE pg_attribute SET attislocal = false WHERE attrelid = %L::regclass AND attname = ANY (%L)',
     r.name, array_agg(attname)) FROM col WHERE attrelid = r.oid AND NOT attislocal HAVING count(*) > 0),
  (SELECT format('UPDATE pg_constraint SET conislocal = false WHERE conrelid = %L::regclass AND conname = ANY (%L)',
     r.name, array_agg(conname)) FROM pg_constraint WHERE conrelid = r.oid AND NOT conislocal HAVING count(*) > 0)),
  undo, NULL, 'A', 0
FROM rel r JOIN (SELECT inhrelid, string_agg(inhparent::regclass::text, ', ' ORDER BY inhseqno) AS parents,
    string_agg(format('ALTER TABLE %s INHERIT %s', inhrelid::regclass, inhparent::regclass), E';\n' ORDER BY inhseqno) AS make,
    string_agg(format('ALTER TABLE %s NO INHERIT %s', inhrelid::regclass, inhparent::regclass), E';\n') AS undo
  FROM pg_inherits GROUP BY 1) i ON inhrelid = oid
WHERE NOT relispartition

UNION ALL SELECT 'owned.' || r.oid, r.id, 85, 'sequence owner', r.name, '', c.name, NULL,
  format('ALTER SEQUENCE %s OWNED BY %s', r.name, c.name), format('ALTER SEQUENCE %s OWNED BY NONE', r.name), NULL, 'o', 0
FROM rel r JOIN pg_depend ON (classid, objid, refclassid, deptype) = (1259, r.oid, 1259, 'a')
  JOIN col c ON (attrelid, attnum) = (refobjid, refobjsubid)
WHERE r.relkind = 'S'

UNION ALL SELECT id, NULL, 58, 'view', name, name, def, NULL, format(E'CREATE VIEW %s AS\n%s', name, def),
  'DROP VIEW ' || name, NULL, '', 0
FROM rel, rtrim(pg_get_viewdef(oid), ';') def WHERE relkind = 'v'

UNION ALL SELECT catalog || '.' || o.oid || '.0', id, 60, kind, name || '.' || quote_ident(own), own::text, whole, NULL, whole,
  format('DROP %s %I ON %s', upper(kind), own, name), NULL, CASE WHEN state IN ('A', 'R') THEN 'r' ELSE '' END, 0
FROM (SELECT 2620, oid, tgrelid, 'trigger', tgname, tgenabled, pg_get_triggerdef(oid)
    FROM pg_trigger WHERE NOT tgisinternal AND tgparentid = 0
  UNION ALL SELECT 2618, oid, ev_class, 'rule', rulename, ev_enabled, rtrim(pg_get_ruledef(oid), ';')
    FROM pg_rewrite WHERE oid >= 16384 AND rulename <> '_RETURN') o(catalog, oid, relid, kind, own, state, def)
  JOIN rel r ON r.oid = relid,
  concat(def, CASE WHEN state <> 'O' THEN format(E';\nALTER TABLE %s %s %s %I', name, CASE state
    WHEN 'D' THEN 'DISABLE' WHEN 'A' THEN 'ENABLE ALWAYS' ELSE 'ENABLE REPLICA' END, upper(kind), own) END) whole

UNION ALL SELECT '3256.' || p.oid || '.0', id, 61, 'policy', name || '.' || quote_ident(polname), polname::text, def, NULL,
  format('CREATE POLICY %I ON %s %s', polname, name, def), format('DROP POLICY %I ON %s', polname, name), NULL, '', 0
FROM pg_policy p JOIN rel r ON r.oid = polrelid, LATERAL (SELECT concat(
  CASE WHEN NOT polpermissive THEN 'AS RESTRICTIVE ' END, 'FOR ', CASE polcmd WHEN 'r' THEN 'SELECT'
    WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END, ' TO ',
  (SELECT string_agg(CASE who WHEN 0 THEN 'PUBLIC' ELSE who::regrole::text END, ', ') FROM unnest(polroles) who),
  ' USING (' || pg_get_expr(polqual, polrelid) || ')',
  ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')') AS def) x

UNION ALL SELECT '3381.' || oid || '.0', '1259.' || stxrelid || '.0', 62, 'statistics', name, name, def, NULL, def,
  'DROP STATISTICS ' || name, NULL, '', 0
FROM pg_statistic_ext, format('%s.%I', stxnamespace::regnamespace, stxname) name, pg_get_statisticsobjdef(oid) def

-- What is noticed, but has no statements here.
UNION ALL SELECT catalog || '.' || oid || '.0', NULL, 90, type, identity, identity, 'digest ' || md5(facts), NULL, NULL, NULL,
  NULL, '', 0
FROM (SELECT tableoid, oid, (to_jsonb(o) - 'oid')::text FROM pg_operator o WHERE oid >= 16384
  UNION ALL SELECT tableoid, oid, (to_jsonb(o) - 'oid')::text FROM pg_opclass o WHERE oid >= 16384
  UNION ALL SELECT tableoid, oid, (to_jsonb(o) - 'oid')::text FROM pg_opfamily o WHERE oid >= 16384
  UNION ALL SELECT tableoid, oid, (to_jsonb(o) - 'oid')::text FROM pg_am o WHERE oid >= 16384
  UNION ALL SELECT tableoid, oid, (to_jsonb(o) - 'oid')::text FROM pg_cast o WHERE oid >= 16384
  UNION ALL SELECT tableoid, oid, (to_jsonb(o) - 'oid')::text FROM pg_collation o WHERE oid >= 16384
  UNION ALL SELECT tableoid, oid, (to_jsonb(o) - 'oid')::text FROM pg_conversion o WHERE oid >= 16384
  UNION ALL SELECT tableoid, oid, (to_jsonb(o) - 'oid')::text FROM pg_language o WHERE oid >= 16384
  UNION ALL SELECT tableoid, oid, (to_jsonb(o) - 'oid')::text FROM pg_transform o WHERE oid >= 16384
  UNION ALL SELECT tableoid, oid, (to_jsonb(o) - 'oid')::text FROM pg_event_trigger o
  UNION ALL SELECT tableoid, oid, (to_jsonb(o) - 'oid')::text FROM pg_default_acl o
  UNION ALL SELECT tableoid, oid, (to_jsonb(o) - 'oid')::text FROM pg_publication o
  UNION ALL SELECT tableoid, oid, (to_jsonb(o) - 'oid')::text FROM pg_publication_rel o
  -- A publication's schemas, by their needs, since older servers lack that catalog.
  UNION ALL SELECT DISTINCT classid, objid, '' FROM pg_depend WHERE classid = to_regclass('pg_publication_namespace')
  UNION ALL SELECT tableoid, oid, (to_jsonb(o) - 'oid')::text FROM pg_foreign_data_wrapper o
  UNION ALL SELECT tableoid, oid, (to_jsonb(o) - 'oid')::text FROM pg_foreign_server o
  UNION ALL SELECT tableoid, oid, (to_jsonb(o) - 'oid')::text FROM pg_user_mapping o
  UNION ALL SELECT tableoid, oid, (to_jsonb(o) - 'oid')::text FROM pg_ts_dict o WHERE oid >= 16384
  UNION ALL SELECT tableoid, oid, (to_jsonb(o) - 'oid')::text FROM pg_ts_parser o WHERE oid >= 16384
  UNION ALL SELECT tableoid, oid, (to_jsonb(o) - 'oid')::text FROM pg_ts_template o WHERE oid >= 16384
  UNION ALL SELECT tableoid, oid, concat(cfgparser, ARRAY(SELECT (maptokentype, mapseqno, mapdict::regdictionary)
    FROM pg_ts_config_map WHERE mapcfg = oid ORDER BY maptokentype, mapseqno)) FROM pg_ts_config WHERE oid >= 16384
  UNION ALL SELECT 1259, ftrelid, concat(ftserver, ftoptions,
    ARRAY(SELECT (attname, atttypid, atttypmod) FROM col WHERE attrelid = ftrelid ORDER BY attnum)) FROM pg_foreign_table
  UNION ALL SELECT 2613, oid, ARRAY(SELECT md5(data) || pageno FROM pg_largeobject WHERE loid = oid ORDER BY pageno)::text
    FROM pg_largeobject_metadata) o(catalog, oid, facts), pg_identify_object(catalog, oid, 0)
WHERE (catalog, oid) NOT IN (TABLE member)
