-- PostgreSQL's catalog, from DuckDB's. Each statement goes through the rewriting that a client's query does.
-- Views whose names start with pg_our_ are helpers, and those with standard_ stand for information_schema.
-- DuckDB's ids are offset, so that none equals one that PostgreSQL has fixed.

CREATE MACRO pg_our_settings() AS (getvariable('openivm_postgres')::STRUCT(settings MAP(VARCHAR, VARCHAR))).settings;
CREATE MACRO pg_our_search_path() AS pg_our_settings()['search_path'];
CREATE MACRO pg_our_database(connected, wanted) AS if(wanted::VARCHAR = connected, current_database(), wanted::VARCHAR);
CREATE MACRO pg_our_schema(name) AS
    if(name = 'main', (getvariable('openivm_postgres')::STRUCT(default_schema VARCHAR)).default_schema, name);
CREATE MACRO pg_our_is_standard(kind) AS
    kind IN ('r', 'v') OR (kind = 'm' AND NOT (getvariable('openivm_postgres')::STRUCT(adds_materialized BOOLEAN)).adds_materialized);
CREATE MACRO current_schema() AS pg_our_schema(system.main.current_schema());
CREATE MACRO quote_ident(name) AS
    if(regexp_full_match(name, '[a-z_][a-z0-9_]*') AND NOT contains(' ' || {keywords} || ' ', ' ' || name || ' '),
        name, '"' || replace(name, '"', '""') || '"');

CREATE VIEW pg_our_types AS
FROM (VALUES {types},
    (18, 'char', 1, 1002, '"char"', []), (22, 'int2vector', -1, 1006, 'int2vector', []), (1042, 'bpchar', -1, 1014, 'character', [])) AS types(oid, name, size, array_oid, spelled, duckdb_names);

CREATE VIEW pg_our_relations AS
WITH maintained AS (SELECT unnest((getvariable('openivm_postgres')::STRUCT(views STRUCT(
    place VARCHAR[], query VARCHAR, indexes STRUCT(name VARCHAR, columns VARCHAR[], is_unique BOOLEAN)[])[])).views) AS own),
relations AS (
    SELECT table_oid AS id, database_name, schema_name, schema_oid, table_name AS name, 'r' AS kind, temporary,
        comment, estimated_size AS row_count, column_count, NULL AS query, NULL AS indexes
    FROM duckdb_tables()
    UNION ALL
    SELECT view_oid, database_name, schema_name, schema_oid, view_name, if(own IS NULL, 'v', 'm'), temporary,
        comment, NULL, column_count, coalesce(own.query, regexp_replace(sql, '^CREATE .*? AS |;\s*$', '', 'gs')), own.indexes
    FROM duckdb_views() LEFT JOIN maintained ON own.place = [database_name, schema_name, view_name]
    WHERE NOT internal
    UNION ALL
    SELECT sequence_oid, database_name, schema_name, schema_oid, sequence_name, 'S', temporary, comment, NULL, 0, NULL, NULL
    FROM duckdb_sequences())
SELECT id + 100000 AS oid, schema_oid + 100000 AS namespace, *, if(temporary, 'pg_temp_1', pg_our_schema(schema_name)) AS nspname
FROM relations
WHERE (database_name = current_database() OR temporary) AND NOT starts_with(name, 'openivm_') AND NOT starts_with(schema_name, 'openivm_');

CREATE VIEW pg_our_columns AS
WITH columns AS (
    SELECT oid, nspname, kind, c.*, regexp_replace(data_type, '\[\d*\]$', '') AS item, item <> data_type AS is_list
    FROM duckdb_columns() AS c JOIN pg_our_relations ON table_oid = id AND c.database_name = pg_our_relations.database_name),
matched AS (
    SELECT columns.*, coalesce((SELECT min(t.oid) FROM pg_our_types AS t
        WHERE list_contains(duckdb_names, split_part(item, '(', 1)) AND t.name NOT IN ('name', 'oid')), 25) AS item_oid
    FROM columns)
SELECT matched.*,
    CASE WHEN NOT is_list THEN item_oid WHEN item_oid = 114 OR item LIKE '%]' THEN 114 ELSE t.array_oid END AS type_oid,
    if(item LIKE 'DECIMAL%' AND NOT is_list, numeric_precision * 65536 + numeric_scale + 4, -1) AS modifier
FROM matched JOIN pg_our_types AS t ON t.oid = item_oid;

CREATE VIEW pg_our_constraints AS
SELECT 1000000000 + oid * 100 + constraint_index AS own_oid, oid, namespace, nspname, c.*,
    CASE constraint_type WHEN 'PRIMARY KEY' THEN 'p' WHEN 'UNIQUE' THEN 'u' WHEN 'FOREIGN KEY' THEN 'f' ELSE 'c' END AS kind,
    [(n + 1)::SMALLINT FOR n IN constraint_column_indexes] AS keys
FROM duckdb_constraints() AS c JOIN pg_our_relations ON table_oid = id AND c.database_name = pg_our_relations.database_name
WHERE constraint_type <> 'NOT NULL';

-- A key's index has the key's id.
CREATE VIEW pg_our_index_parts AS
SELECT own_oid, oid, namespace, nspname, constraint_name AS name, table_name, true AS is_unique, kind = 'p' AS is_primary,
    constraint_column_names AS parts
FROM pg_our_constraints WHERE kind IN ('p', 'u')
UNION ALL
SELECT index_oid + 100000, oid, namespace, nspname, index_name, table_name, is_unique, false, expressions::VARCHAR[]
FROM duckdb_indexes() AS i JOIN pg_our_relations ON table_oid = id AND i.database_name = pg_our_relations.database_name
UNION ALL
SELECT 1500000000 + id * 100 + nth, oid, namespace, nspname, own.name, relation.name, own.is_unique, false, own.columns
FROM (SELECT *, unnest(indexes) AS own, generate_subscripts(indexes, 1) AS nth FROM pg_our_relations) AS relation;

CREATE VIEW pg_our_indexes AS
SELECT *, [coalesce(list_position(names, part), list_position(names, trim(part, '"')), 0)::SMALLINT FOR part IN parts] AS keys
FROM pg_our_index_parts JOIN (SELECT oid, list(column_name ORDER BY column_index) AS names FROM pg_our_columns GROUP BY oid) USING (oid);

CREATE VIEW pg_namespace AS
SELECT oid + 100000 AS oid, pg_our_schema(schema_name) AS nspname, 10 AS nspowner, NULL::VARCHAR[] AS nspacl
FROM duckdb_schemas() WHERE database_name = current_database() AND NOT starts_with(schema_name, 'openivm_')
UNION ALL SELECT oid + 100000, 'pg_temp_1', 10, NULL FROM duckdb_schemas() WHERE database_name = 'temp'
UNION ALL SELECT 11, 'pg_catalog', 10, NULL;

CREATE VIEW pg_class AS
SELECT oid, name AS relname, namespace AS relnamespace, 0 AS reltype, 0 AS reloftype, 10 AS relowner,
    CASE kind WHEN 'i' THEN 403 WHEN 'v' THEN 0 ELSE 2 END AS relam, 0 AS reltablespace, 0 AS relpages,
    coalesce(row_count, -1)::FLOAT AS reltuples, 0 AS reltoastrelid, oid IN (SELECT oid FROM pg_our_index_parts) AS relhasindex,
    false AS relisshared, if(temporary, 't', 'p') AS relpersistence, kind AS relkind, column_count::SMALLINT AS relnatts,
    (SELECT count(*) FROM pg_our_constraints AS c WHERE c.oid = relations.oid AND c.kind = 'c')::SMALLINT AS relchecks,
    false AS relhasrules, false AS relhastriggers, false AS relhassubclass, false AS relrowsecurity,
    false AS relforcerowsecurity, true AS relispopulated, 'd' AS relreplident, false AS relispartition,
    NULL::VARCHAR[] AS relacl, NULL::VARCHAR[] AS reloptions, NULL::VARCHAR AS relpartbound, oid AS relfilenode,
    0 AS relallvisible, 0 AS relrewrite
FROM (SELECT oid, name, namespace, kind, temporary, row_count, column_count FROM pg_our_relations
      UNION ALL SELECT own_oid, name, namespace, 'i', false, NULL, len(parts) FROM pg_our_index_parts) AS relations;

CREATE VIEW pg_our_enums AS
SELECT type_oid + 100000 AS oid, schema_oid + 100000 AS namespace, type_name AS name, labels
FROM duckdb_types() WHERE database_name = current_database() AND NOT internal AND logical_type = 'ENUM';

CREATE VIEW pg_enum AS
SELECT e.oid * 1000 + generate_subscripts(labels, 1) AS oid, e.oid AS enumtypid, generate_subscripts(labels, 1) AS enumsortorder,
    unnest(labels) AS enumlabel
FROM pg_our_enums AS e;

CREATE VIEW pg_type AS
SELECT oid::BIGINT AS oid, name AS typname, namespace AS typnamespace, 10 AS typowner, size::SMALLINT AS typlen, if(namespace = 11, 'b', 'e')::{char} AS typtype,
    CASE WHEN item <> 0 THEN 'A' WHEN namespace <> 11 THEN 'E' WHEN name = 'bool' THEN 'B' WHEN name = 'interval' THEN 'T'
        WHEN regexp_full_match(name, '(int|float)\d|numeric|oid') THEN 'N' WHEN regexp_matches(name, '^(date|time)') THEN 'D'
        WHEN name IN ('text', 'varchar', 'bpchar', 'name') THEN 'S' ELSE 'U' END AS typcategory,
    false AS typispreferred, size IN (1, 2, 4, 8) AS typbyval, 'i' AS typalign, if(size < 0, 'x', 'p') AS typstorage,
    CASE WHEN item <> 0 THEN 2400 WHEN namespace <> 11 THEN 3532 ELSE 50000 + oid END::BIGINT AS typreceive,
    if(item = 0, name || 'out', 'pg_catalog.array_out') AS typoutput, NULL::VARCHAR[] AS typacl, true AS typisdefined, ','::{char} AS typdelim, 0 AS typrelid, item::BIGINT AS typelem,
    array_oid::BIGINT AS typarray, if(item = 0, name || 'in', 'pg_catalog.array_in') AS typinput, false AS typnotnull,
    0::BIGINT AS typbasetype, -1 AS typtypmod, 0 AS typndims, 0 AS typcollation, NULL::VARCHAR AS typdefault
FROM (SELECT oid, name, 11 AS namespace, size, 0 AS item, array_oid FROM pg_our_types
      UNION ALL SELECT array_oid, '_' || name, 11, -1, oid, 0 FROM pg_our_types
      UNION ALL SELECT oid, name, namespace, 4, 0, 0 FROM pg_our_enums);

CREATE VIEW pg_attribute AS
SELECT c.oid AS attrelid, column_name AS attname, type_oid::BIGINT AS atttypid, -1 AS attstattarget, typlen AS attlen,
    column_index::SMALLINT AS attnum, is_list::INTEGER AS attndims, modifier::INTEGER AS atttypmod, 'p' AS attstorage,
    '' AS attcompression, NOT is_nullable AS attnotnull, column_default IS NOT NULL AS atthasdef, '' AS attidentity,
    if(is_generated, 's', '') AS attgenerated, false AS atthasmissing, false AS attisdropped, true AS attislocal, 0 AS attinhcount, 0 AS attcollation,
    NULL::VARCHAR[] AS attacl, NULL::VARCHAR[] AS attoptions, NULL::VARCHAR[] AS attfdwoptions
FROM pg_our_columns AS c JOIN pg_type AS t ON t.oid = type_oid;

CREATE VIEW pg_attrdef AS
SELECT 0 AS oid, oid AS adrelid, column_index::SMALLINT AS adnum, column_default AS adbin FROM pg_our_columns WHERE column_default IS NOT NULL;

CREATE VIEW pg_index AS
SELECT own_oid AS indexrelid, oid AS indrelid, len(keys)::SMALLINT AS indnatts, len(keys)::SMALLINT AS indnkeyatts,
    is_unique AS indisunique, false AS indnullsnotdistinct, is_primary AS indisprimary, false AS indisexclusion,
    false AS indisclustered, true AS indisvalid, true AS indisready, false AS indisreplident, true AS indimmediate,
    true AS indislive, keys::USMALLINT[] AS indkey, [0 FOR _ IN keys] AS indcollation,
    [0 FOR _ IN keys] AS indclass, [0::UTINYINT FOR _ IN keys] AS indoption, NULL::VARCHAR AS indexprs, NULL::VARCHAR AS indpred
FROM pg_our_indexes;

CREATE VIEW pg_constraint AS
SELECT c.own_oid AS oid, c.constraint_name AS conname, c.namespace AS connamespace, c.kind AS contype, false AS condeferrable,
    false AS condeferred, true AS convalidated, c.oid AS conrelid, 0 AS contypid,
    CASE WHEN c.kind IN ('p', 'u') THEN c.own_oid ELSE coalesce(target.own_oid, 0) END AS conindid, 0 AS conparentid,
    coalesce(target.oid, 0) AS confrelid, 'a' AS confupdtype, 'a' AS confdeltype, 's' AS confmatchtype, false AS connoinherit,
    true AS conislocal, 0 AS coninhcount, c.expression AS conbin,
    c.keys AS conkey, target.keys AS confkey
FROM pg_our_constraints AS c LEFT JOIN pg_our_constraints AS target
    ON (target.namespace, target.table_name, target.constraint_column_names) = (c.namespace, c.referenced_table, c.referenced_column_names)
    AND target.kind IN ('p', 'u');

CREATE VIEW pg_description AS
SELECT oid AS objoid, 1259 AS classoid, 0 AS objsubid, comment AS description FROM pg_our_relations WHERE comment IS NOT NULL
UNION ALL SELECT oid, 1259, column_index, comment FROM pg_our_columns WHERE comment IS NOT NULL;

CREATE VIEW pg_database AS
SELECT 1 AS oid, current_database() AS datname, 10 AS datdba, 6 AS encoding, 'c' AS datlocprovider, false AS datistemplate,
    true AS datallowconn, -1 AS datconnlimit, 1663 AS dattablespace, 'C' AS datcollate, 'C' AS datctype,
    NULL::VARCHAR AS daticulocale, NULL::VARCHAR[] AS datacl;

CREATE VIEW pg_roles AS
SELECT 10 AS oid, 'openivm' AS rolname, false AS rolsuper, true AS rolinherit, false AS rolcreaterole, false AS rolcreatedb,
    true AS rolcanlogin, false AS rolreplication, -1 AS rolconnlimit, NULL::TIMESTAMPTZ AS rolvaliduntil, false AS rolbypassrls,
    NULL::VARCHAR[] AS rolconfig;

CREATE VIEW pg_user AS
SELECT rolname AS usename, oid AS usesysid, rolcreatedb AS usecreatedb, rolsuper AS usesuper, rolreplication AS userepl,
    rolbypassrls AS usebypassrls, rolvaliduntil AS valuntil, rolconfig AS useconfig
FROM pg_roles;

CREATE VIEW pg_settings AS
SELECT *, NULL::VARCHAR AS unit, NULL::VARCHAR AS category, 'user' AS context, 'string' AS vartype, 'session' AS source
FROM (SELECT unnest(map_keys(pg_our_settings())) AS name, unnest(map_values(pg_our_settings())) AS setting, NULL AS short_desc
      UNION ALL SELECT name, value, description FROM duckdb_settings() WHERE NOT map_contains(pg_our_settings(), lower(name)));

CREATE VIEW pg_sequences AS
SELECT nspname AS schemaname, name AS sequencename, 'openivm' AS sequenceowner, 'bigint' AS data_type, start_value, min_value,
    max_value, increment_by, cycle, 1::BIGINT AS cache_size, last_value, oid
FROM duckdb_sequences() AS s JOIN pg_our_relations ON sequence_oid = id AND s.database_name = pg_our_relations.database_name;

CREATE VIEW pg_sequence AS
SELECT oid AS seqrelid, 20 AS seqtypid, start_value AS seqstart, increment_by AS seqincrement, max_value AS seqmax,
    min_value AS seqmin, cache_size AS seqcache, cycle AS seqcycle
FROM pg_sequences;

-- Npgsql tells an array by the function that receives it.
CREATE VIEW pg_proc AS
SELECT oid::BIGINT AS oid, name AS proname, 11 AS pronamespace, 10 AS proowner, 12 AS prolang, 'f' AS prokind, false AS prosecdef,
    true AS proisstrict, false AS proretset, 'i' AS provolatile, 0::SMALLINT AS pronargs, result AS prorettype, []::BIGINT[] AS proargtypes,
    NULL::BIGINT[] AS proallargtypes, NULL::VARCHAR[] AS proargmodes, NULL::VARCHAR[] AS proargnames, NULL::VARCHAR AS proargdefaults,
    name AS prosrc, NULL::VARCHAR[] AS proconfig, NULL::VARCHAR[] AS proacl
FROM (SELECT 50000 + oid AS oid, name || 'recv' AS name, oid AS result FROM pg_our_types
      UNION ALL VALUES (2400, 'array_recv', 2277), (3532, 'enum_recv', 3500));

-- DuckDB estimates the rows of a table, and counts no scans or writes.
CREATE VIEW pg_stat_user_tables AS
SELECT oid AS relid, nspname AS schemaname, name AS relname, row_count AS n_live_tup, NULL::BIGINT AS n_dead_tup,
    NULL::BIGINT AS seq_scan, NULL::BIGINT AS seq_tup_read, NULL::BIGINT AS idx_scan, NULL::BIGINT AS idx_tup_fetch,
    NULL::BIGINT AS n_tup_ins, NULL::BIGINT AS n_tup_upd, NULL::BIGINT AS n_tup_del, NULL::BIGINT AS n_mod_since_analyze,
    NULL::TIMESTAMPTZ AS last_vacuum, NULL::TIMESTAMPTZ AS last_autovacuum,
    NULL::TIMESTAMPTZ AS last_analyze, NULL::TIMESTAMPTZ AS last_autoanalyze
FROM pg_our_relations WHERE kind IN ('r', 'm');
CREATE VIEW pg_stat_all_tables AS SELECT * FROM pg_stat_user_tables;
CREATE VIEW pg_statio_user_tables AS
SELECT relid, schemaname, relname, NULL::BIGINT AS heap_blks_read, NULL::BIGINT AS heap_blks_hit FROM pg_stat_user_tables;
CREATE VIEW pg_statio_all_tables AS SELECT * FROM pg_statio_user_tables;
CREATE VIEW pg_stat_user_indexes AS
SELECT relid, own_oid AS indexrelid, schemaname, relname, name AS indexrelname, idx_scan, NULL::BIGINT AS idx_tup_read, idx_tup_fetch
FROM pg_our_index_parts JOIN pg_stat_user_tables ON relid = oid;
CREATE VIEW pg_stat_all_indexes AS SELECT * FROM pg_stat_user_indexes;
CREATE VIEW pg_stat_database AS
SELECT oid AS datid, datname, NULL::INTEGER AS numbackends, NULL::BIGINT AS xact_commit, NULL::BIGINT AS xact_rollback,
    NULL::BIGINT AS blks_read, NULL::BIGINT AS blks_hit
FROM pg_database;
-- A client sees only its own session.
CREATE VIEW pg_stat_activity AS
SELECT oid AS datid, datname, current_connection_id()::INTEGER AS pid, pg_our_settings()['session_authorization'] AS usename,
    pg_our_settings()['application_name'] AS application_name, NULL::VARCHAR AS client_addr, NULL::TIMESTAMPTZ AS backend_start,
    now() AS xact_start, NULL::TIMESTAMPTZ AS query_start, NULL::VARCHAR AS wait_event_type, NULL::VARCHAR AS wait_event,
    'active' AS state, NULL::VARCHAR AS query, 'client backend' AS backend_type
FROM pg_database;

CREATE VIEW pg_timezone_names AS FROM system.main.pg_timezone_names();
CREATE VIEW pg_am AS FROM (VALUES (2, 'heap', 't'), (403, 'btree', 'i')) AS methods(oid, amname, amtype);
CREATE VIEW pg_tablespace AS
SELECT 1663 AS oid, 'pg_default' AS spcname, 10 AS spcowner, NULL::VARCHAR[] AS spcacl, NULL::VARCHAR[] AS spcoptions;
CREATE VIEW pg_tables AS
SELECT nspname AS schemaname, name AS tablename, 'openivm' AS tableowner, NULL::VARCHAR AS tablespace,
    oid IN (SELECT oid FROM pg_our_index_parts) AS hasindexes, false AS hasrules, false AS hastriggers, false AS rowsecurity
FROM pg_our_relations WHERE kind = 'r';
CREATE VIEW pg_views AS SELECT nspname AS schemaname, name AS viewname, 'openivm' AS viewowner, query AS definition FROM pg_our_relations WHERE kind = 'v';
CREATE VIEW pg_matviews AS
SELECT nspname AS schemaname, name AS matviewname, 'openivm' AS matviewowner, NULL::VARCHAR AS tablespace,
    oid IN (SELECT oid FROM pg_our_index_parts) AS hasindexes, true AS ispopulated, query AS definition
FROM pg_our_relations WHERE kind = 'm';

-- Features that DuckDB does not have, or that are not shown.
CREATE VIEW pg_aggregate AS SELECT 0 AS aggfnoid, '' AS aggkind LIMIT 0;
CREATE VIEW pg_auth_members AS SELECT 0 AS roleid, 0 AS member, 0 AS grantor, false AS admin_option LIMIT 0;
CREATE VIEW pg_available_extensions AS SELECT '' AS name, '' AS default_version, '' AS installed_version, '' AS comment LIMIT 0;
CREATE VIEW pg_collation AS SELECT 0 AS oid, '' AS collname, 0 AS collnamespace, 0 AS collowner, 0 AS collencoding, '' AS collcollate,
    '' AS collctype LIMIT 0;
CREATE VIEW pg_conversion AS SELECT 0 AS oid, '' AS conname, 0 AS conforencoding, 0 AS contoencoding LIMIT 0;
CREATE VIEW pg_default_acl AS SELECT 0 AS oid, 0 AS defaclrole, 0 AS defaclnamespace, '' AS defaclobjtype, [''] AS defaclacl LIMIT 0;
CREATE VIEW pg_depend AS SELECT 0 AS classid, 0 AS objid, 0 AS objsubid, 0 AS refclassid, 0 AS refobjid, 0 AS refobjsubid, '' AS deptype
    LIMIT 0;
CREATE VIEW pg_event_trigger AS SELECT 0 AS oid, '' AS evtname, '' AS evtevent, 0 AS evtfoid LIMIT 0;
CREATE VIEW pg_extension AS SELECT 0 AS oid, '' AS extname, 0 AS extowner, 0 AS extnamespace, false AS extrelocatable, '' AS extversion,
    [0] AS extconfig, [''] AS extcondition LIMIT 0;
CREATE VIEW pg_foreign_data_wrapper AS SELECT 0 AS oid, '' AS fdwname, 0 AS fdwowner, 0 AS fdwhandler LIMIT 0;
CREATE VIEW pg_foreign_server AS SELECT 0 AS oid, '' AS srvname, 0 AS srvowner, 0 AS srvfdw, [''] AS srvoptions LIMIT 0;
CREATE VIEW pg_foreign_table AS SELECT 0 AS ftrelid, 0 AS ftserver, [''] AS ftoptions LIMIT 0;
CREATE VIEW pg_inherits AS SELECT 0 AS inhrelid, 0 AS inhparent, 0 AS inhseqno, false AS inhdetachpending LIMIT 0;
CREATE VIEW pg_language AS SELECT 0 AS oid, '' AS lanname, 0 AS lanowner, false AS lanpltrusted LIMIT 0;
CREATE VIEW pg_locks AS SELECT '' AS locktype, 0 AS database, 0 AS relation, 0 AS pid, '' AS mode, false AS granted LIMIT 0;
CREATE VIEW pg_opclass AS SELECT 0 AS oid, '' AS opcname, false AS opcdefault LIMIT 0;
CREATE VIEW pg_partitioned_table AS SELECT 0 AS partrelid, '' AS partstrat, [0] AS partattrs LIMIT 0;
CREATE VIEW pg_policies AS SELECT '' AS schemaname, '' AS tablename, '' AS policyname, '' AS permissive, [''] AS roles, '' AS cmd,
    '' AS qual, '' AS with_check LIMIT 0;
CREATE VIEW pg_rewrite AS SELECT 0 AS oid, '' AS rulename, 0 AS ev_class, '' AS ev_type LIMIT 0;
CREATE VIEW pg_shdescription AS SELECT 0 AS objoid, 0 AS classoid, '' AS description LIMIT 0;
CREATE VIEW pg_stats AS SELECT '' AS schemaname, '' AS tablename, '' AS attname, 0::FLOAT AS null_frac, 0 AS avg_width,
    0::FLOAT AS n_distinct LIMIT 0;
CREATE VIEW pg_trigger AS SELECT 0 AS oid, 0 AS tgrelid, '' AS tgname, 0 AS tgfoid, 0 AS tgtype, '' AS tgenabled, false AS tgisinternal,
    0 AS tgconstraint, 0 AS tgparentid LIMIT 0;
CREATE VIEW standard_routines AS SELECT '' AS specific_schema, '' AS specific_name, '' AS routine_catalog, '' AS routine_schema,
    '' AS routine_name, '' AS routine_type, '' AS data_type, '' AS routine_definition LIMIT 0;
CREATE VIEW standard_triggers AS SELECT '' AS trigger_schema, '' AS trigger_name, '' AS event_manipulation, '' AS event_object_schema,
    '' AS event_object_table, '' AS action_statement, '' AS action_timing LIMIT 0;
CREATE VIEW pg_range AS SELECT 0::BIGINT AS rngtypid, 0::BIGINT AS rngsubtype, 0::BIGINT AS rngmultitypid LIMIT 0;

CREATE VIEW standard_schemata AS
SELECT current_database() AS catalog_name, nspname AS schema_name, 'openivm' AS schema_owner, NULL::VARCHAR AS default_character_set_catalog,
    NULL::VARCHAR AS default_character_set_schema, NULL::VARCHAR AS default_character_set_name, NULL::VARCHAR AS sql_path
FROM pg_namespace WHERE nspname <> 'pg_temp_1';

CREATE VIEW standard_tables AS
SELECT current_database() AS table_catalog, nspname AS table_schema, name AS table_name,
    CASE WHEN kind <> 'r' THEN 'VIEW' WHEN temporary THEN 'LOCAL TEMPORARY' ELSE 'BASE TABLE' END AS table_type,
    NULL::VARCHAR AS self_referencing_column_name, NULL::VARCHAR AS reference_generation, NULL::VARCHAR AS user_defined_type_catalog,
    NULL::VARCHAR AS user_defined_type_schema, NULL::VARCHAR AS user_defined_type_name, if(kind = 'r', 'YES', 'NO') AS is_insertable_into,
    'NO' AS is_typed, if(temporary, 'PRESERVE', NULL) AS commit_action, comment AS table_comment
FROM pg_our_relations WHERE pg_our_is_standard(kind);

CREATE VIEW standard_views AS
SELECT current_database() AS table_catalog, nspname AS table_schema, name AS table_name, query AS view_definition, 'NONE' AS check_option,
    'NO' AS is_updatable, 'NO' AS is_insertable_into, 'NO' AS is_trigger_updatable, 'NO' AS is_trigger_deletable,
    'NO' AS is_trigger_insertable_into
FROM pg_our_relations WHERE kind <> 'r' AND pg_our_is_standard(kind);

CREATE VIEW standard_columns AS
SELECT current_database() AS table_catalog, nspname AS table_schema, table_name, column_name, column_index AS ordinal_position,
    if(is_generated, NULL, column_default) AS column_default, if(is_nullable, 'YES', 'NO') AS is_nullable,
    if(t.oid = type_oid, t.spelled, 'ARRAY') AS data_type, NULL::INTEGER AS character_maximum_length, NULL::INTEGER AS character_octet_length,
    CASE WHEN type_oid IN (20, 21, 23) THEN t.size * 8 WHEN type_oid <> 1700 OR modifier > 0 THEN numeric_precision END::INTEGER AS numeric_precision,
    if(type_oid = 1700, 10, numeric_precision_radix) AS numeric_precision_radix, if(type_oid IN (700, 701), NULL, numeric_scale) AS numeric_scale,
    CASE WHEN type_oid = 1082 THEN 0 WHEN type_oid IN (1083, 1114, 1184, 1186, 1266) THEN 6 END AS datetime_precision,
    NULL::VARCHAR AS interval_type, NULL::INTEGER AS interval_precision,
    NULL::VARCHAR AS character_set_catalog, NULL::VARCHAR AS character_set_schema, NULL::VARCHAR AS character_set_name,
    NULL::VARCHAR AS collation_catalog, NULL::VARCHAR AS collation_schema, NULL::VARCHAR AS collation_name,
    NULL::VARCHAR AS domain_catalog, NULL::VARCHAR AS domain_schema, NULL::VARCHAR AS domain_name,
    current_database() AS udt_catalog, 'pg_catalog' AS udt_schema, if(t.oid = type_oid, '', '_') || t.name AS udt_name,
    NULL::VARCHAR AS scope_catalog, NULL::VARCHAR AS scope_schema, NULL::VARCHAR AS scope_name, NULL::INTEGER AS maximum_cardinality,
    column_index::VARCHAR AS dtd_identifier, 'NO' AS is_self_referencing, 'NO' AS is_identity, NULL::VARCHAR AS identity_generation,
    NULL::VARCHAR AS identity_start, NULL::VARCHAR AS identity_increment, NULL::VARCHAR AS identity_maximum,
    NULL::VARCHAR AS identity_minimum, 'NO' AS identity_cycle, if(is_generated, 'ALWAYS', 'NEVER') AS is_generated,
    generation_expression, if(kind = 'r', 'YES', 'NO') AS is_updatable, comment AS column_comment
FROM pg_our_columns JOIN pg_our_types AS t ON t.oid = if(type_oid = 114, 114, item_oid) WHERE pg_our_is_standard(kind)
ORDER BY table_schema, table_name, ordinal_position;

CREATE VIEW pg_our_standard_constraints AS
SELECT current_database() AS constraint_catalog, nspname AS constraint_schema, current_database() AS table_catalog,
    nspname AS table_schema, *
FROM pg_our_constraints;

CREATE VIEW standard_table_constraints AS
SELECT constraint_catalog, constraint_schema, constraint_name, table_catalog, table_schema, table_name, constraint_type,
    'NO' AS is_deferrable, 'NO' AS initially_deferred, 'YES' AS enforced, if(kind = 'u', 'YES', NULL) AS nulls_distinct
FROM pg_our_standard_constraints;

CREATE VIEW standard_key_column_usage AS
SELECT constraint_catalog, constraint_schema, constraint_name, table_catalog, table_schema, table_name,
    unnest(constraint_column_names) AS column_name, generate_subscripts(keys, 1)::INTEGER AS ordinal_position,
    if(kind = 'f', generate_subscripts(keys, 1), NULL)::INTEGER AS position_in_unique_constraint
FROM pg_our_standard_constraints WHERE kind <> 'c';

-- For a foreign key, these are the columns that it refers to.
CREATE VIEW standard_constraint_column_usage AS
SELECT table_catalog, table_schema, coalesce(referenced_table, table_name) AS table_name,
    unnest(if(kind = 'f', referenced_column_names, constraint_column_names)) AS column_name,
    constraint_catalog, constraint_schema, constraint_name
FROM pg_our_standard_constraints;

CREATE VIEW standard_constraint_table_usage AS
SELECT table_catalog, table_schema, coalesce(referenced_table, table_name) AS table_name, constraint_catalog, constraint_schema, constraint_name
FROM pg_our_standard_constraints WHERE kind <> 'c';

CREATE VIEW standard_referential_constraints AS
SELECT constraint_catalog, constraint_schema, constraint_name, constraint_catalog AS unique_constraint_catalog,
    constraint_schema AS unique_constraint_schema, target.conname AS unique_constraint_name, 'NONE' AS match_option,
    'NO ACTION' AS update_rule, 'NO ACTION' AS delete_rule
FROM pg_our_standard_constraints JOIN pg_constraint AS own ON own.oid = own_oid JOIN pg_constraint AS target ON target.oid = own.conindid
WHERE kind = 'f';

CREATE VIEW standard_check_constraints AS
SELECT constraint_catalog, constraint_schema, constraint_name, expression AS check_clause FROM pg_our_standard_constraints WHERE kind = 'c';

CREATE VIEW standard_table_privileges AS
SELECT 'openivm' AS grantor, pg_our_settings()['session_authorization'] AS grantee, table_catalog, table_schema, table_name,
    privilege_type, 'NO' AS is_grantable, 'NO' AS with_hierarchy
FROM standard_tables, unnest(['SELECT', 'INSERT', 'UPDATE', 'DELETE', 'TRUNCATE']) AS privileges(privilege_type)
WHERE privilege_type = 'SELECT' OR (grantee = 'openivm' AND is_insertable_into = 'YES');
CREATE VIEW standard_role_table_grants AS SELECT * FROM standard_table_privileges;

CREATE VIEW standard_sequences AS
SELECT current_database() AS sequence_catalog, schemaname AS sequence_schema, sequencename AS sequence_name, data_type,
    64 AS numeric_precision, 2 AS numeric_precision_radix, 0 AS numeric_scale, start_value::VARCHAR AS start_value,
    min_value::VARCHAR AS minimum_value, max_value::VARCHAR AS maximum_value, increment_by::VARCHAR AS increment,
    if(cycle, 'YES', 'NO') AS cycle_option
FROM pg_sequences;

CREATE MACRO version() AS '{version}';
CREATE MACRO current_setting(wanted) AS (SELECT any_value(own.setting) FROM pg_settings AS own WHERE lower(own.name) = lower(wanted));
-- Drivers turn the JIT off this way, and there is none.
CREATE MACRO set_config(setting, given, is_local) AS if(setting = 'jit', given, error('set_config cannot change ' || setting || ': use SET'));
CREATE MACRO current_schemas(with_implicit) AS
    if(with_implicit, ['pg_catalog'], []) || [trim(entry, '"') FOR entry IN string_split(pg_our_search_path(), ', ')];

CREATE MACRO quote_literal(given) AS
    if(contains(given::VARCHAR, '\'), 'E', '') || '''' || replace(replace(given::VARCHAR, '\', '\\'), '''', '''''') || '''';
CREATE MACRO quote_nullable(given) AS coalesce(quote_literal(given), 'NULL');
CREATE MACRO parse_ident(name, is_strict := true) AS
    [if(part[1] = '"', replace(part[2:-2], '""', '"'), lower(part)) FOR part IN regexp_extract_all(name, '"(?:[^"]|"")*"|[^."\s]+')];
CREATE MACRO btrim(given, characters := ' ') AS trim(given, characters);
CREATE MACRO pg_our_padded(given, width) AS repeat(' ', width - length(given)) || given || repeat(' ', -width - length(given));
-- The server has rewritten the templates of these four: see template.rs.
CREATE MACRO pg_our_to_char(moment, template) AS strftime(moment, template);
CREATE MACRO pg_our_to_date(given, template) AS strptime(given, template)::DATE;
CREATE MACRO pg_our_to_timestamp(given, template) AS strptime(given, template)::TIMESTAMPTZ;
CREATE MACRO format(pieces, positions, ending, items) AS
    list_aggregate([pair[1].text || pg_our_padded(CASE pair[1].kind
        WHEN 's' THEN coalesce(pair[2], '')
        WHEN 'L' THEN quote_nullable(pair[2])
        ELSE if(pair[2] IS NULL, error('null values cannot be formatted as an SQL identifier'), quote_ident(pair[2])) END, pair[1].width)
    FOR pair IN list_zip(pieces, list_select(items, positions))], 'string_agg', '') || ending;

-- A list has one dimension. An empty array of PostgreSQL's has none.
CREATE MACRO array_ndims(items) AS if(len(items) > 0, 1, NULL);
CREATE MACRO array_lower(items, dimension) AS if(dimension = 1 AND len(items) > 0, 1, NULL);
CREATE MACRO array_upper(items, dimension) AS if(dimension = 1, nullif(len(items), 0), NULL)::INTEGER;
CREATE MACRO array_dims(items) AS '[1:' || nullif(len(items), 0) || ']';
CREATE MACRO array_remove(items, unwanted) AS [our_item FOR our_item IN items IF our_item IS DISTINCT FROM unwanted];
CREATE MACRO array_replace(items, unwanted, wanted) AS [if(our_item IS DISTINCT FROM unwanted, our_item, wanted) FOR our_item IN items];
CREATE MACRO array_positions(items, wanted) AS
    list_filter([if(our_item IS DISTINCT FROM wanted, NULL, our_place::INTEGER) FOR our_item, our_place IN items], lambda found: found IS NOT NULL);

CREATE MACRO standard_pg_expandarray(items) AS unnest([{x: item, n: place} FOR item, place IN items]);
CREATE MACRO format_type(wanted, modifier) AS
    (SELECT any_value(own.spelled || if(own.oid = 1700 AND modifier > 0, '(' || (modifier - 4) // 65536 || ',' || (modifier - 4) % 65536 || ')', '')
        || if(own.oid = wanted, '', '[]'))
    FROM (SELECT oid, array_oid, spelled FROM pg_our_types UNION ALL SELECT oid, NULL, quote_ident(name) FROM pg_our_enums) AS own
    WHERE wanted IN (own.oid, own.array_oid));

-- Everything that a cast to regclass can name. Its rank is NULL unless the search path finds it.
CREATE VIEW pg_our_classes AS
SELECT *, coalesce(list_position(['pg_temp_1'] || current_schemas(true), nspname), if(nspname = pg_our_schema('main'), 1000, NULL)) AS rank
FROM (SELECT oid, nspname, name AS relname FROM pg_our_relations UNION ALL SELECT own_oid, nspname, name FROM pg_our_index_parts
      UNION ALL SELECT unnest([1247, 1249, 1255, 1259, 1262, 2604, 2606, 2615, 2618, 2620, 3079]), 'pg_catalog',
          unnest(string_split('pg_type pg_attribute pg_proc pg_class pg_database pg_attrdef pg_constraint pg_namespace pg_rewrite pg_trigger pg_extension', ' ')));

-- These look in a map, since a subquery that depends on its row cannot be in the condition of an outer join.
CREATE MACRO to_regclass(wanted) AS coalesce(try_cast(wanted AS BIGINT),
    (SELECT map(list(own.name), list(own.oid)) FROM (
        SELECT lower(name) AS name, arg_min(oid, coalesce(rank, 2000)) AS oid
        FROM (SELECT oid, rank, unnest([if(rank > 0, relname, NULL), nspname || '.' || relname,
            if(nspname = pg_our_schema('main'), 'main.' || relname, NULL)]) AS name FROM pg_our_classes)
        WHERE name IS NOT NULL GROUP BY 1) AS own)[lower(replace(wanted::VARCHAR, '"', ''))]);
CREATE MACRO pg_our_regclass_name(wanted) AS
    (SELECT map(list(own.oid::BIGINT), list(if(own.rank > 0, '', quote_ident(own.nspname) || '.') || quote_ident(own.relname)))
    FROM pg_our_classes AS own)[wanted];
CREATE MACRO to_regtype(wanted) AS coalesce(try_cast(wanted AS BIGINT),
    (SELECT map(list(own.name), list(own.oid)) FROM (
        SELECT name, min(oid)::BIGINT AS oid
        FROM (SELECT oid, lower(typname) AS name FROM pg_type UNION ALL SELECT oid, spelled FROM pg_our_types
              UNION ALL SELECT array_oid, unnest([name, spelled]) || '[]' FROM pg_our_types
              UNION ALL VALUES (23, 'int'), (1700, 'decimal'))
        GROUP BY name) AS own)[regexp_replace(lower(wanted::VARCHAR), '^(pg_catalog|public)\.|\(.*\)', '', 'g')]);
CREATE MACRO pg_our_regtype_name(wanted) AS (SELECT map(list(known.oid), list(format_type(known.oid, -1))) FROM pg_type AS known)[wanted];
CREATE MACRO to_regnamespace(wanted) AS coalesce(try_cast(wanted AS BIGINT),
    (SELECT map(list(lower(own.nspname)), list(own.oid)) FROM pg_namespace AS own)[lower(trim(wanted::VARCHAR, '"'))]);
CREATE MACRO pg_our_regnamespace_name(wanted) AS (SELECT map(list(own.oid), list(quote_ident(own.nspname))) FROM pg_namespace AS own)[wanted];
CREATE MACRO pg_table_is_visible(wanted) AS wanted IN (SELECT own.oid FROM pg_our_classes AS own WHERE own.rank > 0);
CREATE MACRO obj_description(wanted, catalog := NULL) AS
    (SELECT any_value(own.description) FROM pg_description AS own WHERE own.objoid = wanted AND own.objsubid = 0);
CREATE MACRO col_description(wanted, place) AS
    (SELECT any_value(own.description) FROM pg_description AS own WHERE own.objoid = wanted AND own.objsubid = place);
CREATE MACRO pg_get_viewdef(wanted, pretty := false) AS (SELECT any_value(own.query) FROM pg_our_relations AS own WHERE own.oid = to_regclass(wanted));
CREATE MACRO pg_get_constraintdef(wanted, pretty := false) AS
    (SELECT any_value(regexp_replace(own.constraint_text, '^([A-Z ]+?) ?\(', '\1 (')) FROM pg_our_constraints AS own WHERE own.own_oid = wanted);
CREATE MACRO pg_get_indexdef(wanted, place := 0, pretty := false) AS
    (SELECT if(place > 0, own.parts[place], 'CREATE ' || if(own.is_unique, 'UNIQUE ', '') || 'INDEX ' || own.name || ' ON ' || own.table_name
        || ' USING art (' || array_to_string(own.parts, ', ') || ')') FROM pg_our_index_parts AS own WHERE own.own_oid = wanted);
CREATE VIEW pg_indexes AS
SELECT nspname AS schemaname, table_name AS tablename, i.name AS indexname, NULL::VARCHAR AS tablespace, pg_get_indexdef(i.own_oid) AS indexdef
FROM pg_our_index_parts AS i;
CREATE MACRO pg_get_expr(expression, relation, pretty := false) AS expression;
CREATE MACRO pg_get_keywords() AS TABLE SELECT keyword_name AS word FROM duckdb_keywords();
CREATE MACRO pg_get_userbyid(wanted) AS 'openivm';
CREATE MACRO pg_encoding_to_char(encoding) AS 'UTF8';
CREATE MACRO pg_is_in_recovery() AS false;
CREATE MACRO pg_backend_pid() AS current_connection_id()::INTEGER;
CREATE MACRO pg_advisory_unlock_all() AS NULL::VARCHAR;
CREATE MACRO pg_database_size(wanted) AS
    (SELECT any_value(own.total_blocks * own.block_size) FROM pragma_database_size() AS own WHERE own.database_name = current_database());

-- Both users may read everything, and only one may change it.
CREATE MACRO pg_our_privilege(who, what) AS regexp_matches(what, '(?i)select|usage|connect|execute') OR who::VARCHAR IN ('openivm', '10');
CREATE MACRO has_database_privilege(wanted, what) AS pg_our_privilege(pg_our_settings()['session_authorization'], what),
    (who, wanted, what) AS pg_our_privilege(who, what);
CREATE MACRO has_schema_privilege(wanted, what) AS pg_our_privilege(pg_our_settings()['session_authorization'], what),
    (who, wanted, what) AS pg_our_privilege(who, what);
CREATE MACRO has_table_privilege(wanted, what) AS pg_our_privilege(pg_our_settings()['session_authorization'], what),
    (who, wanted, what) AS pg_our_privilege(who, what);
CREATE MACRO has_sequence_privilege(wanted, what) AS pg_our_privilege(pg_our_settings()['session_authorization'], what),
    (who, wanted, what) AS pg_our_privilege(who, what);
CREATE MACRO has_any_column_privilege(wanted, what) AS pg_our_privilege(pg_our_settings()['session_authorization'], what),
    (who, wanted, what) AS pg_our_privilege(who, what);
CREATE MACRO has_column_privilege(wanted, attribute, what) AS pg_our_privilege(pg_our_settings()['session_authorization'], what),
    (who, wanted, attribute, what) AS pg_our_privilege(who, what);

-- What DuckDB does not tell, or does not have.
CREATE MACRO pg_relation_size(wanted, fork := NULL) AS NULL::BIGINT;
CREATE MACRO pg_indexes_size(wanted) AS NULL::BIGINT;
CREATE MACRO pg_stat_get_numscans(wanted) AS NULL::BIGINT;
CREATE MACRO pg_tablespace_location(wanted) AS '';
CREATE MACRO pg_get_partkeydef(wanted) AS NULL::VARCHAR;
CREATE MACRO pg_get_triggerdef(wanted, pretty := false) AS NULL::VARCHAR;
CREATE MACRO pg_get_functiondef(wanted) AS NULL::VARCHAR;
CREATE MACRO pg_get_function_identity_arguments(wanted) AS NULL::VARCHAR;
CREATE MACRO pg_table_size(wanted) AS NULL::BIGINT;
CREATE MACRO pg_total_relation_size(wanted) AS NULL::BIGINT;
CREATE MACRO pg_get_serial_sequence(relation, attribute) AS NULL::VARCHAR;
CREATE MACRO pg_get_ruledef(wanted, pretty := false) AS NULL::VARCHAR;
CREATE MACRO pg_get_function_result(wanted) AS NULL::VARCHAR;
CREATE MACRO pg_get_function_arguments(wanted) AS NULL::VARCHAR;
