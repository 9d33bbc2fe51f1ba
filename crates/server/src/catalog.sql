-- PostgreSQL's catalog, from DuckDB's. Each statement goes through the rewriting that a client's query does.
-- Views whose names start with pg_our_ are helpers, and those with standard_ stand for information_schema.
-- DuckDB's ids are offset, so that none equals one that PostgreSQL has fixed.

CREATE VIEW pg_our_types AS FROM (VALUES {types}) AS types(oid, name, size, array_oid, spelled, duckdb_names);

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
SELECT id + 100000 AS oid, schema_oid + 100000 AS namespace, * FROM relations
WHERE (database_name = current_database() OR temporary) AND NOT starts_with(name, 'openivm_');

CREATE VIEW pg_our_columns AS
WITH columns AS (
    SELECT oid, c.*, regexp_replace(data_type, '\[\d*\]$', '') AS item, item <> data_type AS is_list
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
SELECT 1000000000 + oid * 100 + constraint_index AS own_oid, oid, namespace, c.*,
    CASE constraint_type WHEN 'PRIMARY KEY' THEN 'p' WHEN 'UNIQUE' THEN 'u' WHEN 'FOREIGN KEY' THEN 'f' ELSE 'c' END AS kind,
    [(n + 1)::SMALLINT FOR n IN constraint_column_indexes] AS keys
FROM duckdb_constraints() AS c JOIN pg_our_relations ON table_oid = id AND c.database_name = pg_our_relations.database_name
WHERE constraint_type <> 'NOT NULL';

-- A key's index has the key's id.
CREATE VIEW pg_our_indexes AS
SELECT own_oid, oid, namespace, constraint_name AS name, table_name, true AS is_unique, kind = 'p' AS is_primary, keys,
    constraint_column_names AS parts
FROM pg_our_constraints WHERE kind IN ('p', 'u')
UNION ALL
SELECT index_oid + 100000, oid, namespace, index_name, table_name, is_unique, false,
    [coalesce(list_position(names, trim(part, '"')), 0)::SMALLINT FOR part IN expressions::VARCHAR[]], expressions::VARCHAR[]
FROM duckdb_indexes() AS i JOIN pg_our_relations ON table_oid = id AND i.database_name = pg_our_relations.database_name
JOIN (SELECT oid, list(column_name ORDER BY column_index) AS names FROM pg_our_columns GROUP BY oid) USING (oid)
UNION ALL
SELECT 1500000000 + id * 100 + nth, oid, namespace, own.name, relation.name, own.is_unique, false,
    [list_position(names, part)::SMALLINT FOR part IN own.columns], own.columns
FROM (SELECT *, unnest(indexes) AS own, generate_subscripts(indexes, 1) AS nth FROM pg_our_relations) AS relation
JOIN (SELECT oid, list(column_name ORDER BY column_index) AS names FROM pg_our_columns GROUP BY oid) USING (oid);

CREATE VIEW pg_namespace AS
SELECT oid + 100000 AS oid, schema_name AS nspname, 10 AS nspowner, NULL::VARCHAR[] AS nspacl
FROM duckdb_schemas() WHERE database_name = current_database() AND NOT starts_with(schema_name, 'openivm_')
UNION ALL SELECT oid + 100000, 'pg_temp_1', 10, NULL FROM duckdb_schemas() WHERE database_name = 'temp'
UNION ALL SELECT 11, 'pg_catalog', 10, NULL;

CREATE VIEW pg_class AS
SELECT oid, name AS relname, namespace AS relnamespace, 0 AS reltype, 0 AS reloftype, 10 AS relowner,
    CASE kind WHEN 'i' THEN 403 WHEN 'v' THEN 0 ELSE 2 END AS relam, 0 AS reltablespace, 0 AS relpages,
    coalesce(row_count, -1)::FLOAT AS reltuples, 0 AS reltoastrelid, oid IN (SELECT oid FROM pg_our_indexes) AS relhasindex,
    false AS relisshared, if(temporary, 't', 'p') AS relpersistence, kind AS relkind, column_count::SMALLINT AS relnatts,
    (SELECT count(*) FROM pg_our_constraints AS c WHERE c.oid = relations.oid AND c.kind = 'c')::SMALLINT AS relchecks,
    false AS relhasrules, false AS relhastriggers, false AS relhassubclass, false AS relrowsecurity,
    false AS relforcerowsecurity, true AS relispopulated, 'd' AS relreplident, false AS relispartition,
    NULL::VARCHAR[] AS relacl, NULL::VARCHAR[] AS reloptions, NULL::VARCHAR AS relpartbound
FROM (SELECT oid, name, namespace, kind, temporary, row_count, column_count FROM pg_our_relations
      UNION ALL SELECT own_oid, name, namespace, 'i', false, NULL, len(keys) FROM pg_our_indexes) AS relations;

CREATE VIEW pg_our_enums AS
SELECT type_oid + 100000 AS oid, schema_oid + 100000 AS namespace, type_name AS name, labels
FROM duckdb_types() WHERE database_name = current_database() AND NOT internal AND logical_type = 'ENUM';

CREATE VIEW pg_enum AS
SELECT 0 AS oid, e.oid AS enumtypid, generate_subscripts(labels, 1) AS enumsortorder, unnest(labels) AS enumlabel FROM pg_our_enums AS e;

CREATE VIEW pg_type AS
SELECT oid::BIGINT AS oid, name AS typname, namespace AS typnamespace, 10 AS typowner, size::SMALLINT AS typlen, if(namespace = 11, 'b', 'e')::{char} AS typtype,
    if(item = 0, 'U', 'A') AS typcategory, true AS typisdefined, ','::{char} AS typdelim, 0 AS typrelid, item::BIGINT AS typelem,
    array_oid::BIGINT AS typarray, if(item = 0, name || 'in', 'pg_catalog.array_in') AS typinput, false AS typnotnull,
    0::BIGINT AS typbasetype, -1 AS typtypmod, 0 AS typndims, 0 AS typcollation, NULL::VARCHAR AS typdefault
FROM (SELECT oid, name, 11 AS namespace, size, 0 AS item, array_oid FROM pg_our_types
      UNION ALL SELECT array_oid, '_' || name, 11, -1, oid, 0 FROM pg_our_types
      UNION ALL SELECT oid, name, namespace, 4, 0, 0 FROM pg_our_enums);

CREATE VIEW pg_attribute AS
SELECT c.oid AS attrelid, column_name AS attname, type_oid::BIGINT AS atttypid, -1 AS attstattarget, typlen AS attlen,
    column_index::SMALLINT AS attnum, is_list::INTEGER AS attndims, modifier::INTEGER AS atttypmod, 'p' AS attstorage,
    '' AS attcompression, NOT is_nullable AS attnotnull, column_default IS NOT NULL AS atthasdef, '' AS attidentity,
    '' AS attgenerated, false AS attisdropped, true AS attislocal, 0 AS attinhcount, 0 AS attcollation,
    NULL::VARCHAR[] AS attacl, NULL::VARCHAR[] AS attoptions, NULL::VARCHAR[] AS attfdwoptions
FROM pg_our_columns AS c JOIN pg_type AS t ON t.oid = type_oid;

CREATE VIEW pg_attrdef AS
SELECT 0 AS oid, oid AS adrelid, column_index::SMALLINT AS adnum, column_default AS adbin FROM pg_our_columns WHERE column_default IS NOT NULL;

CREATE VIEW pg_index AS
SELECT own_oid AS indexrelid, oid AS indrelid, len(keys)::SMALLINT AS indnatts, len(keys)::SMALLINT AS indnkeyatts,
    is_unique AS indisunique, false AS indnullsnotdistinct, is_primary AS indisprimary, false AS indisexclusion,
    false AS indisclustered, true AS indisvalid, true AS indisready, false AS indisreplident, keys AS indkey,
    [0 FOR _ IN keys] AS indclass, [0::UTINYINT FOR _ IN keys] AS indoption, NULL::VARCHAR AS indexprs, NULL::VARCHAR AS indpred
FROM pg_our_indexes;

CREATE VIEW pg_constraint AS
SELECT c.own_oid AS oid, c.constraint_name AS conname, c.namespace AS connamespace, c.kind AS contype, false AS condeferrable,
    false AS condeferred, true AS convalidated, c.oid AS conrelid, 0 AS contypid,
    CASE WHEN c.kind IN ('p', 'u') THEN c.own_oid ELSE coalesce(target.own_oid, 0) END AS conindid, 0 AS conparentid,
    coalesce(target.oid, 0) AS confrelid, 'a' AS confupdtype, 'a' AS confdeltype, 's' AS confmatchtype, false AS connoinherit,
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
    true AS rolcanlogin, false AS rolreplication, -1 AS rolconnlimit, NULL::TIMESTAMPTZ AS rolvaliduntil, false AS rolbypassrls;

CREATE VIEW pg_settings AS
SELECT unnest(map_keys(own)) AS name, unnest(map_values(own)) AS setting
FROM (SELECT (getvariable('openivm_postgres')::STRUCT(settings MAP(VARCHAR, VARCHAR))).settings AS own)
UNION ALL SELECT name, value FROM duckdb_settings();

CREATE VIEW pg_am AS FROM (VALUES (2, 'heap', 't'), (403, 'btree', 'i')) AS methods(oid, amname, amtype);
CREATE VIEW pg_tablespace AS SELECT 1663 AS oid, 'pg_default' AS spcname;
CREATE VIEW pg_tables AS SELECT schema_name AS schemaname, name AS tablename, 'openivm' AS tableowner FROM pg_our_relations WHERE kind = 'r';
CREATE VIEW pg_views AS SELECT schema_name AS schemaname, name AS viewname, 'openivm' AS viewowner, query AS definition FROM pg_our_relations WHERE kind = 'v';
CREATE VIEW pg_matviews AS
SELECT schema_name AS schemaname, name AS matviewname, 'openivm' AS matviewowner, true AS ispopulated, query AS definition
FROM pg_our_relations WHERE kind = 'm';

-- Features that DuckDB does not have, or that are not shown.
CREATE VIEW pg_auth_members AS SELECT 0 AS roleid, 0 AS member LIMIT 0;
CREATE VIEW pg_collation AS SELECT 0 AS oid, '' AS collname, 0 AS collnamespace LIMIT 0;
CREATE VIEW pg_extension AS SELECT 0 AS oid, '' AS extname, 0 AS extnamespace, '' AS extversion LIMIT 0;
CREATE VIEW pg_inherits AS SELECT 0 AS inhrelid, 0 AS inhparent, 0 AS inhseqno, false AS inhdetachpending LIMIT 0;
CREATE VIEW pg_opclass AS SELECT 0 AS oid, '' AS opcname, true AS opcdefault LIMIT 0;
CREATE VIEW pg_proc AS SELECT 0 AS oid, '' AS proname, 0 AS pronamespace, '' AS prokind, 0 AS prorettype, false AS proretset LIMIT 0;
CREATE VIEW pg_range AS SELECT 0::BIGINT AS rngtypid, 0::BIGINT AS rngsubtype, 0::BIGINT AS rngmultitypid LIMIT 0;
CREATE VIEW pg_rewrite AS SELECT 0 AS oid, '' AS rulename, 0 AS ev_class LIMIT 0;

CREATE VIEW standard_schemata AS FROM system.information_schema.schemata WHERE catalog_name = current_database();
CREATE VIEW standard_tables AS
FROM system.information_schema.tables WHERE table_catalog <> 'openivm_postgres' AND NOT starts_with(table_name, 'openivm_');
CREATE VIEW standard_columns AS
FROM system.information_schema.columns WHERE table_catalog <> 'openivm_postgres' AND NOT starts_with(table_name, 'openivm_');

CREATE MACRO version() AS '{version}';
CREATE MACRO current_setting(wanted) AS (SELECT any_value(own.setting) FROM pg_settings AS own WHERE lower(own.name) = lower(wanted));
-- Drivers turn the JIT off this way, and there is none.
CREATE MACRO set_config(setting, given, is_local) AS if(setting = 'jit', given, error('set_config cannot change ' || setting || ': use SET'));
CREATE MACRO current_schemas(with_implicit) AS list_distinct([current_schema()]) || if(with_implicit, ['pg_catalog'], []);
CREATE MACRO array_upper(items, dimension) AS len(items);
CREATE MACRO standard_pg_expandarray(items) AS unnest([{x: item, n: place} FOR item, place IN items]);
CREATE MACRO format_type(wanted, modifier) AS
    (SELECT any_value(own.spelled || if(own.oid = 1700 AND modifier > 0, '(' || (modifier - 4) // 65536 || ',' || (modifier - 4) % 65536 || ')', '')
        || if(own.oid = wanted, '', '[]')) FROM pg_our_types AS own WHERE wanted IN (own.oid, own.array_oid));
CREATE MACRO to_regtype(wanted) AS (SELECT any_value(own.oid) FROM pg_our_types AS own WHERE lower(wanted) IN (own.name, own.spelled));
CREATE MACRO to_regclass(wanted) AS
    (SELECT min(own.oid) FROM (SELECT oid, schema_name, name FROM pg_our_relations
        UNION ALL VALUES (1259, 'pg_catalog', 'pg_class'), (2606, 'pg_catalog', 'pg_constraint'), (2615, 'pg_catalog', 'pg_namespace')) AS own
    WHERE lower(replace(wanted::VARCHAR, '"', '')) IN (lower(own.name), lower(own.schema_name || '.' || own.name), own.oid::VARCHAR));
CREATE MACRO pg_table_is_visible(wanted) AS wanted IN (
    SELECT own.oid FROM pg_class AS own JOIN pg_namespace AS place ON place.oid = own.relnamespace
    WHERE place.nspname IN (current_schema(), 'main', 'pg_temp_1'));
CREATE MACRO obj_description(wanted, catalog := NULL) AS
    (SELECT any_value(own.description) FROM pg_description AS own WHERE own.objoid = wanted AND own.objsubid = 0);
CREATE MACRO col_description(wanted, place) AS
    (SELECT any_value(own.description) FROM pg_description AS own WHERE own.objoid = wanted AND own.objsubid = place);
CREATE MACRO pg_get_viewdef(wanted, pretty := false) AS (SELECT any_value(own.query) FROM pg_our_relations AS own WHERE own.oid = wanted);
CREATE MACRO pg_get_constraintdef(wanted, pretty := false) AS
    (SELECT any_value(regexp_replace(own.constraint_text, '^([A-Z ]+?) ?\(', '\1 (')) FROM pg_our_constraints AS own WHERE own.own_oid = wanted);
CREATE MACRO pg_get_indexdef(wanted, place := 0, pretty := false) AS
    (SELECT if(place > 0, own.parts[place], 'CREATE ' || if(own.is_unique, 'UNIQUE ', '') || 'INDEX ' || own.name || ' ON ' || own.table_name
        || ' USING art (' || array_to_string(own.parts, ', ') || ')') FROM pg_our_indexes AS own WHERE own.own_oid = wanted);
CREATE MACRO pg_get_expr(expression, relation, pretty := false) AS expression;
CREATE MACRO pg_get_keywords() AS TABLE SELECT keyword_name AS word FROM duckdb_keywords();
CREATE MACRO pg_get_userbyid(wanted) AS 'openivm';
CREATE MACRO pg_encoding_to_char(encoding) AS 'UTF8';
CREATE MACRO pg_is_in_recovery() AS false;
CREATE MACRO pg_backend_pid() AS current_connection_id()::INTEGER;
CREATE MACRO pg_advisory_unlock_all() AS NULL::VARCHAR;
CREATE MACRO pg_table_size(wanted) AS NULL::BIGINT;
CREATE MACRO pg_total_relation_size(wanted) AS NULL::BIGINT;
CREATE MACRO pg_get_serial_sequence(relation, attribute) AS NULL::VARCHAR;
CREATE MACRO pg_get_ruledef(wanted, pretty := false) AS NULL::VARCHAR;
CREATE MACRO pg_get_function_result(wanted) AS NULL::VARCHAR;
CREATE MACRO pg_get_function_arguments(wanted) AS NULL::VARCHAR;
