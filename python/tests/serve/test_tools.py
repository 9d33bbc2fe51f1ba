"""The kinds of statements that dashboards, database browsers and drivers send."""

import pytest
from psycopg import errors


def rows(con, query, *values):
    return con.execute(query, values or None).fetchall()


def untyped(con, query, *values):
    result = con.pgconn.exec_params(query.encode(), [value and value.encode() for value in values])
    assert not result.error_message
    return result.get_value(0, 0).decode()


def test_public_is_the_default_schema(server, con):
    con.execute("""
        CREATE SCHEMA IF NOT EXISTS public; CREATE TYPE public.size AS ENUM ('S', 'L'); CREATE SEQUENCE public.ids;
        CREATE TABLE "public"."posts" (id INT DEFAULT nextval('public.ids'), public BOOL, size public.size,
            sale INT REFERENCES public.sales (id));
        CREATE INDEX by_id ON public.posts (id); INSERT INTO public.posts (public) VALUES (true);
        UPDATE shop.public.posts SET size = 'L'::public.size""")
    con.execute("CREATE MATERIALIZED VIEW public.shown AS SELECT public.posts.id FROM public.posts WHERE public")
    assert rows(con, "SELECT s.id, size FROM main.shown AS s, public.posts WHERE s.id = %s", 1) == [(1, "L")]
    assert rows(con, 'SELECT "public"."shown".* FROM "public"."shown"') == [(1,)]
    assert server.psql("COPY public.shown TO STDOUT") == "1\n"
    assert rows(con, "SELECT current_schema(), current_setting('search_path')") == [("public", "public")]
    with pytest.raises(errors.UndefinedColumn) as failure:
        con.execute("FROM public.posts SELECT nothing")
    assert failure.value.diag.statement_position == "26"
    con.execute("DROP MATERIALIZED VIEW public.shown; DROP TABLE IF EXISTS public.posts")


def test_other_things_called_public_keep_their_meaning(con):
    assert rows(con, "SELECT public.id FROM public.sales AS public ORDER BY public.id LIMIT 1") == [(1,)]
    query = "SELECT extract(year FROM public.a.day) FROM (SELECT {a: {day: DATE '2020-01-01'}} AS public)"
    assert rows(con, query) == [(2020,)]
    con.execute("CREATE SCHEMA public; CREATE TABLE public.sales AS SELECT 9 AS id")
    assert rows(con, "SELECT id FROM public.sales") == [(9,)]
    query = "SELECT table_schema FROM information_schema.tables WHERE table_name = 'sales' ORDER BY 1"
    assert rows(con, query) == [("main",), ("public",)]


def test_public_reaches_nothing_that_main_does_not(con):
    for statement in ("CREATE TABLE public.openivm_x (n INT)", "DROP TABLE public.openivm_views"):
        with pytest.raises(errors.InsufficientPrivilege):
            con.execute(statement)
    with pytest.raises(errors.InsufficientPrivilege):
        con.execute("FROM string_to_array((FROM query('SELECT 1')), ',')")


def test_the_catalog_answers_for_both_names_of_the_default_schema(con):
    for schema in ("public", "main"):
        query = "SELECT schemaname, tablename FROM pg_tables WHERE schemaname = %s"
        assert rows(con, query, schema) == [(schema, "sales")]
    query = "SELECT count(*) FROM duckdb_tables() WHERE schema_name = current_schema() AND table_name = 'sales'"
    assert rows(con, query) == [(1,)]


def test_the_database_is_found_under_the_name_in_the_connection_string(con):
    query = "SELECT datname FROM pg_database AS d WHERE d.datname = %s"
    assert [rows(con, query, name) for name in ("any", "shop", "other")] == [[("shop",)], [("shop",)], []]


def test_every_listed_table_and_column_can_be_queried(con):
    con.execute('CREATE SCHEMA "My data"; CREATE TABLE "My data"."order" ("A ""b" INT)')
    listed = rows(
        con,
        """SELECT format('SELECT %I FROM %I.%I', column_name, table_schema, table_name)
        FROM "information_schema"."columns" """,
    )
    assert [len(rows(con, query)) for (query,) in listed] == [0, 2, 2, 2, 2, 2]


def test_tables_on_the_search_path(con):
    con.execute("CREATE SCHEMA other; CREATE TABLE other.notes (n INT)")
    path = "string_to_array(current_setting('search_path'), ',')"
    query = f"""SELECT table_name FROM information_schema.tables WHERE table_schema IN (
        SELECT trim(entries[k]) FROM {path} entries, generate_series(array_lower({path}, 1), array_upper({path}, 1)) k)
        ORDER BY 1"""
    assert rows(con, query) == [("sales",), ("totals",)]
    con.execute("SET search_path = other, public")
    assert (rows(con, query), rows(con, "SHOW search_path")) == (
        [("notes",), ("sales",), ("totals",)],
        [("other, public",)],
    )


def test_columns_have_the_types_that_clients_are_sent(con):
    con.execute("CREATE TABLE t (a UTINYINT, b DECIMAL(9, 2), c TIMESTAMPTZ, d TEXT[], e STRUCT(n INT), f HUGEINT)")
    query = """SELECT data_type, udt_name, numeric_precision, udt_name::regtype::oid FROM information_schema.columns
        WHERE table_name = 't' ORDER BY ordinal_position"""
    columns = rows(con, query)
    assert [column[:3] for column in columns] == [
        ("smallint", "int2", 16),
        ("numeric", "numeric", 9),
        ("timestamp with time zone", "timestamptz", None),
        ("ARRAY", "_text", None),
        ("json", "json", None),
        ("numeric", "numeric", None),
    ]
    assert [column[3] for column in columns] == [column.type_code for column in con.execute("FROM t").description]


def test_a_materialized_view_is_listed_once(con):
    standard = "SELECT column_name FROM information_schema.columns WHERE table_name = 'totals'"
    added = "SELECT attname FROM pg_attribute JOIN pg_class ON oid = attrelid WHERE relkind = 'm'"
    for query in (standard, f"{standard} UNION ALL {added}"):
        assert sorted(rows(con, query)) == [("region",), ("total",)]


def test_keys_comments_statistics_and_privileges(server, con):
    con.execute("CREATE TABLE refunds (sale INT REFERENCES sales (id)); COMMENT ON COLUMN refunds.sale IS 'Which'")
    query = """SELECT own.column_name, target.table_name, target.column_name,
            col_description(CAST(format('%I.%I', own.table_schema, own.table_name) AS regclass), 1)
        FROM information_schema.referential_constraints
        JOIN information_schema.key_column_usage AS own USING (constraint_name)
        JOIN information_schema.key_column_usage AS target ON target.constraint_name = unique_constraint_name"""
    assert rows(con, query) == [("sale", "sales", "id", "Which")]
    assert rows(con, "SELECT confrelid::regclass FROM pg_constraint WHERE contype = ANY('{f}')") == [("sales",)]
    assert rows(con, "SELECT n_live_tup FROM pg_stat_user_tables WHERE relid = 'public.sales'::regclass") == [(2,)]
    query = "SELECT has_table_privilege('sales', 'select'), has_table_privilege(current_user, 'sales', 'insert')"
    with server.connect("reader") as reader:
        assert (rows(con, query), rows(reader, query)) == ([(True, True)], [(True, False)])
        query = "SELECT privilege_type FROM information_schema.role_table_grants WHERE table_name = 'sales'"
        assert (len(rows(con, query)), rows(reader, query)) == (5, [("SELECT",)])


def test_arrays_are_known_by_their_receive_function(con):
    query = """SELECT typelem::regtype FROM pg_type JOIN pg_proc ON pg_proc.oid = typreceive
        WHERE proname = 'array_recv' AND typname = '_int4'"""
    assert rows(con, query) == [("integer",)]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("format('%I.%I = %L, %L', 'a b', 'select', 'it''s', NULL)", """"a b"."select" = 'it''s', NULL"""),
        ("format('%2$s|%1$3s|%-3s|%%', 1, 2)", "2|  1|2  |%"),
        ("format('{} %s', 1)", "1 %s"),
        ("format('{:d}%', 5)", "5%"),
        ("quote_ident('plain') || quote_literal(1) || quote_nullable(NULL)", "plain'1'NULL"),
        ("""parse_ident('"A.b".C')""", ["A.b", "c"]),
        ("[array_lower([7], 1), array_upper([7, 8], 1), array_upper([], 1)]", [1, 2, None]),
        ("array_remove([1, NULL, 2], NULL)", [1, 2]),
        ("""to_char(TIMESTAMP '2025-06-01 13:05', 'Dy DD Mon YYYY "at" HH24:MI')""", "Sun 01 Jun 2025 at 13:05"),
        ("to_timestamp('2025-06-01 13:05:00.5', 'YYYY-MM-DD HH24:MI:SS.US')::TEXT", "2025-06-01 13:05:00.5+00"),
        ("to_date('01/06/2025', 'DD/MM/YYYY')::TEXT || to_timestamp(0)", "2025-06-011970-01-01 00:00:00+00"),
    ],
)
def test_functions(con, expression, value):
    assert rows(con, f"SELECT {expression}") == [(value,)]


def test_a_users_macro_wins(con):
    con.execute("CREATE MACRO quote_ident(name) AS 'mine'; CREATE MACRO to_char(a, b) AS b")
    assert rows(con, "SELECT quote_ident('A'), to_char(now(), 'YYYY')") == [("mine", "YYYY")]


def test_untyped_parameters_take_a_type_that_fits(con):
    con.execute("""CREATE TABLE e AS SELECT 7 AS n, '007' AS s, DATE '2025-06-01' AS day, [1] AS ns,
        TIMESTAMP '2025-06-01 12:00' AS seen, INTERVAL 1 DAY AS wait""")
    for expression, *values, result in [
        ("n + ($1)", "1", "8"),
        ("abs($1)", "-2.5", "2.5"),
        ("s || $1", "01", "00701"),
        ("day - $1", "2025-05-01", "31"),
        ("day - $1", "1", "2025-05-31"),
        ("seen - $1", "2025-06-01T10:00:00.000+02:00", "02:00:00"),
        ("seen - $1", "2 hours", "2025-06-01 10:00:00"),
        ("wait + $1", "P1DT2H0.5S", "2 days 02:00:00.5"),
        ("ns || $1", "{2}", "{1,2}"),
        ("(n, s) > ($1, $2)", "7", "006", "t"),
        ("n + $1 = 9 AND s = $2 AND ns && $3", "2", "007", "{1}", "t"),
    ]:
        assert untyped(con, f"SELECT {expression} FROM e", *values) == result


def test_times_as_postgresql_spells_them(con):
    noon = "'2025-06-01 12:00:00.000 +02:00'"
    con.execute("CREATE TABLE e (tz TIMESTAMPTZ, ts TIMESTAMP, note TEXT, wait INTERVAL, code TEXT)")
    con.execute(f"INSERT INTO e VALUES ({noon}, {noon}, {noon}, 'P1D', 'P1D')")
    query = f"""SELECT concat_ws('|', tz, ts, note, wait, code) FROM e
        WHERE tz = {noon} AND tz = TIMESTAMP WITH TIME ZONE {noon} AND tz = {noon}::timestamptz
        AND wait = INTERVAL 'P1D'"""
    assert rows(con, query) == [(f"2025-06-01 10:00:00+00|2025-06-01 12:00:00|{noon[1:-1]}|1 day|P1D",)]


def test_set_config_does_what_set_does(con):
    assert rows(con, "SELECT pg_catalog.set_config('TimeZone', 'Asia/Tokyo', false)") == [("Asia/Tokyo",)]
    con.execute("BEGIN; SELECT set_config('TimeZone', 'UTC', true); COMMIT")
    assert rows(con, "SHOW TimeZone") == [("Asia/Tokyo",)]
    with pytest.raises(errors.InsufficientPrivilege):
        con.execute("SELECT set_config('memory_limit', '1GB', false)")


def test_a_pool_resets_its_connections(server, con):
    con.execute("CREATE TEMP TABLE sales (n INT); CREATE TEMP VIEW v AS FROM sales")
    reset = "SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL; UNLISTEN news; DISCARD SEQUENCES; DISCARD TEMP"
    con.execute(reset)
    assert rows(con, "SELECT count(*) FROM sales") == [(2,)]
    with server.connect("reader") as reader:
        reader.execute(reset)
        with pytest.raises(errors.InvalidParameterValue):
            reader.execute("SET SESSION AUTHORIZATION openivm")
