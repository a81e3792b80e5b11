-- What all databases share, with the fields of struct pg_object. A database's key is its bare name.
WITH db AS (
  SELECT *, quote_ident(datname) AS name, '1262.' || oid || '.0' AS id, to_json(d) AS facts
  FROM pg_database d WHERE datname <> 'template0' AND datconnlimit <> -2
)
SELECT '1260.' || oid || '.0', NULL, 1, 'role', name, name, def || coalesce(' (password ' || left(md5(rolpassword), 8) || ')', ''),
  '', 'CREATE ' || whole, 'DROP ROLE ' || name, 'ALTER ' || whole, 'l', 0
FROM pg_authid, quote_ident(rolname) name, LATERAL (SELECT string_agg(CASE WHEN has THEN word ELSE 'NO' || word END, ' ')
    || ' CONNECTION LIMIT ' || rolconnlimit || coalesce(' VALID UNTIL ' || quote_literal(rolvaliduntil), '') AS def
  FROM (VALUES (rolsuper, 'SUPERUSER'), (rolinherit, 'INHERIT'), (rolcreaterole, 'CREATEROLE'), (rolcreatedb, 'CREATEDB'),
    (rolcanlogin, 'LOGIN'), (rolreplication, 'REPLICATION'), (rolbypassrls, 'BYPASSRLS')) v(has, word)) x,
  format('ROLE %s %s PASSWORD %L', name, def, rolpassword) whole
WHERE rolname !~ '^pg_'
UNION ALL SELECT DISTINCT NULL, '1260.' || member || '.0', 2, 'membership', member::regrole::text, roleid::regrole::text, def, NULL,
  format('GRANT %s TO %s%s', roleid::regrole, member::regrole, options),
  format('REVOKE %s FROM %s', roleid::regrole, member::regrole), NULL, '', 0
FROM pg_auth_members m, LATERAL (SELECT ' WITH ' || nullif(concat_ws(', ', CASE WHEN admin_option THEN 'ADMIN OPTION' END,
    -- Through JSON, since older servers lack the fields.
    'INHERIT ' || upper(to_json(m) ->> 'inherit_option'), 'SET ' || upper(nullif(to_json(m) ->> 'set_option', 'true'))),
    '') AS options) x,
  concat(roleid::regrole, options) def
UNION ALL SELECT id, NULL, 3, 'database', name, datname::text, def, NULL,
  format('CREATE DATABASE %s TEMPLATE template0 %s', name, def), format('DROP DATABASE %s WITH (FORCE)', name), NULL,
  CASE WHEN datallowconn THEN 'Dq' ELSE 'Dqe' END, 0
FROM db, concat(format('ENCODING %L LC_COLLATE %L LC_CTYPE %L', pg_encoding_to_char(encoding), datcollate, datctype),
  CASE facts ->> 'datlocprovider' WHEN 'i' THEN ' LOCALE_PROVIDER icu ICU_LOCALE '
    WHEN 'b' THEN ' LOCALE_PROVIDER builtin BUILTIN_LOCALE ' END
  || quote_literal(coalesce(facts ->> 'datlocale', facts ->> 'daticulocale')),
  ' ICU_RULES ' || quote_literal(facts ->> 'daticurules')) def
UNION ALL SELECT NULL, id, 4, 'owner', name, '', datdba::regrole::text, NULL,
  format('ALTER DATABASE %s OWNER TO %s', name, datdba::regrole), '', NULL, 'o', 0
FROM db
UNION ALL SELECT NULL, id, 5, 'privileges', name, '', array_to_string(datacl, ' '), NULL, NULL, NULL, NULL, '', 0
FROM db WHERE NOT (datacl @> acldefault('d', datdba) AND acldefault('d', datdba) @> datacl)
UNION ALL SELECT NULL, id, 5, 'connection limit', name, '', datconnlimit::text, NULL,
  format('ALTER DATABASE %s CONNECTION LIMIT %s', name, datconnlimit), format('ALTER DATABASE %s CONNECTION LIMIT -1', name),
  NULL, '', 0
FROM db WHERE datconnlimit >= 0
UNION ALL SELECT NULL, id, 5, 'option', name, '', 'IS_TEMPLATE', NULL, format('ALTER DATABASE %s IS_TEMPLATE true', name),
  format('ALTER DATABASE %s IS_TEMPLATE false', name), NULL, '', 0
FROM db WHERE datistemplate
UNION ALL SELECT NULL, id, 5, 'comment', name, '', description, NULL,
  format('COMMENT ON DATABASE %s IS %L', name, description), format('COMMENT ON DATABASE %s IS NULL', name), NULL, '', 0
FROM db JOIN pg_shdescription ON (classoid, objoid) = (1262, oid)
-- A list, such as a search path, is stored as names and has to be given as strings.
UNION ALL SELECT NULL, coalesce(id, '1260.' || setrole || '.0'), 6, 'setting', concat_ws(' in ', who, name),
  concat(who, ' ', option_name), option_name || '=' || option_value, NULL,
  format('ALTER %s SET %I = %s', target, option_name,
    CASE WHEN option_name ~ '^(search_path|temp_tablespaces|.*_preload_libraries)$' THEN array_to_string(ARRAY(
      SELECT quote_literal(coalesce(replace(item[1], '""', '"'), item[2]))
      FROM regexp_matches(option_value, '"((?:[^"]|"")*)"|([^", ]+)', 'g') item), ', ')
    ELSE quote_literal(option_value) END),
  format('ALTER %s RESET %I', target, option_name), NULL, '', 0
FROM pg_db_role_setting LEFT JOIN db ON oid = setdatabase, pg_options_to_table(setconfig),
  LATERAL (SELECT nullif(setrole, 0)::regrole::text AS who) x,
  coalesce('ROLE ' || who || coalesce(' IN DATABASE ' || name, ''), 'DATABASE ' || name) target
UNION ALL SELECT NULL, NULL, 7, 'tablespace', spcname::text, spcname::text, pg_tablespace_location(oid), NULL, NULL, NULL, NULL, '', 0
FROM pg_tablespace WHERE oid >= 16384
