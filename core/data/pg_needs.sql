-- What needs what: two ids, and pg_depend's kind of dependency. The ties between a table and its partitions,
-- children or sequences go to objects of their own, so that a script can undo a tie and keep both ends.
SELECT CASE WHEN classid = 1259 AND deptype = 'a' AND objid IN (SELECT seqrelid FROM pg_sequence) AND refclassid = 1259
    THEN 'owned.' || objid
  WHEN classid = 1259 AND refclassid = 1259 AND (objid, refobjid) IN (SELECT inhrelid, inhparent FROM pg_inherits)
    THEN 'partition.' || objid
  ELSE concat_ws('.', classid, objid, objsubid) END,
  concat_ws('.', refclassid, refobjid, refobjsubid), deptype::text
FROM pg_depend WHERE objid >= 16384 AND (refobjid >= 16384 OR refobjid = 2200) AND deptype NOT IN ('P', 'S')
UNION ALL
SELECT '2606.' || c.oid || '.0', 'partition.' || relid::oid, 'n'
FROM pg_constraint c JOIN pg_class r ON r.oid = confrelid AND relkind = 'p',
  unnest(ARRAY[confrelid, conrelid]) top, pg_partition_tree(top)
WHERE level > 0
