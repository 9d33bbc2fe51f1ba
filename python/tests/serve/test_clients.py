"""Real clients, unchanged."""

import asyncio
import subprocess
import threading
from decimal import Decimal
from pathlib import Path

import asyncpg
import pandas
import pytest
import sqlalchemy
from psycopg import errors
from psycopg.pq import TransactionStatus

ENDLESS = "SELECT sum(hash(range)) FROM range(10000000000000)"


def count(con):
    return con.execute("SELECT count(*) FROM sales").fetchone()[0]


def test_psql_lists_and_describes(server, con):
    con.execute(
        "CREATE VIEW plain AS FROM sales; CREATE INDEX by_amount ON sales (amount); COMMENT ON TABLE sales IS 'Sold'"
    )
    names = lambda command: [line.split("|")[1:3] for line in server.psql(command).splitlines()[2:-1]]  # noqa: E731
    assert names("\\d") == [["plain", "view"], ["sales", "table"], ["totals", "materialized view"]]
    assert (names("\\dt"), names("\\dm")) == ([["sales", "table"]], [["totals", "materialized view"]])
    described = server.psql("\\d sales")
    for line in [
        "id|integer||not null|",
        "region|text||not null|'east'",
        "amount|numeric(9,2)|||",
        "PRIMARY KEY, art (id)",
        '"by_amount" art (amount)',
    ]:
        assert line in described
    assert "SELECT region, sum(amount) AS total FROM sales" in server.psql("\\d+ totals")
    server.psql("CREATE UNIQUE INDEX by_total ON totals (total)")
    assert '"by_total" UNIQUE, art (total)' in server.psql("\\d totals")
    assert "|Sold" in server.psql("\\dt+ main.*")
    others = server.psql("\\l", "\\dn", "\\di", "\\dv", "\\du", "\\df", "\\d+ sales", "\\d+ plain", "\\conninfo")
    assert "ERROR" not in others and "shop|openivm|UTF8" in others and "by_amount|index|openivm|sales" in others


def test_psql_copies_and_shows_errors_and_notices(server, con):
    assert server.psql("\\copy sales FROM pstdin CSV HEADER", stdin='id,region,amount\n3,"a,b",\n') == "COPY 1\n"
    assert server.psql("\\copy (FROM sales WHERE id = 3) TO pstdout") == "3\ta,b\t\\N\n"
    assert server.psql("SELECT 'é'; SELECT nothing FROM sales").endswith(
        " " * len("LINE 1: SELECT 'é'; SELECT ") + "^\n"
    )
    assert "NOTICE:  totals" in server.psql("REFRESH MATERIALIZED VIEW totals")
    assert "QUERY PLAN\ntotals  AGGREGATE_GROUP" in server.psql("EXPLAIN MATERIALIZED VIEW totals")


@pytest.mark.parametrize(
    ("statement", "tag"),
    [
        ("INSERT INTO sales (id) VALUES (3), (4)", "INSERT 0 2"),
        ("WITH gone AS (SELECT 1 AS id) DELETE FROM sales WHERE id IN (FROM gone)", "DELETE 1"),
        ("UPDATE sales SET amount = 0 RETURNING id", "UPDATE 2"),
        ("WITH a AS (SELECT 1) FROM a", "SELECT 1"),
        ("CREATE OR REPLACE TEMP TABLE t (n INT)", "CREATE TABLE"),
        ("DROP MATERIALIZED VIEW totals", "DROP MATERIALIZED VIEW"),
    ],
)
def test_command_tags(con, statement, tag):
    assert con.execute(statement).statusmessage == tag


def test_errors_have_their_sqlstates(con):
    for statement, error in [
        ("SELEC 1", errors.SyntaxError),
        ("FROM nowhere", errors.UndefinedTable),
        ("SELECT nothing FROM sales", errors.UndefinedColumn),
        ("SELECT nothing()", errors.UndefinedFunction),
        ("CREATE TABLE sales (n INT)", errors.DuplicateTable),
        ("INSERT INTO sales (id) VALUES (1)", errors.UniqueViolation),
        ("INSERT INTO sales VALUES (3, NULL, 1)", errors.NotNullViolation),
        ("SELECT 'a'::INT", errors.InvalidTextRepresentation),
        ("BEGIN ISOLATION LEVEL SERIALIZABLE", errors.FeatureNotSupported),
        ("SET client_encoding = 'LATIN1'", errors.InvalidParameterValue),
    ]:
        with pytest.raises(error):
            con.execute(statement)


def test_transactions_follow_postgresql(con):
    con.execute("BEGIN; DELETE FROM sales")
    assert con.info.transaction_status == TransactionStatus.INTRANS
    with pytest.raises(errors.SyntaxError):
        con.execute("SELEC")
    with pytest.raises(errors.InFailedSqlTransaction):
        con.execute("SELECT 1")
    assert (con.execute("COMMIT").statusmessage, count(con)) == ("ROLLBACK", 2)
    with pytest.raises(errors.UniqueViolation):
        con.execute("INSERT INTO sales (id) VALUES (3); INSERT INTO sales (id) VALUES (1)")
    with pytest.raises(errors.UniqueViolation):
        con.cursor().executemany("INSERT INTO sales (id) VALUES (%s)", [[3], [4], [1]])
    with pytest.raises(errors.ReadOnlySqlTransaction):
        con.execute("BEGIN READ ONLY; DELETE FROM sales")
    assert count(con.execute("ROLLBACK").connection) == 2


def test_a_savepoint_never_undoes_the_wrong_writes(con):
    con.execute(
        "BEGIN; SAVEPOINT a; DELETE FROM sales; ROLLBACK TO a; "
        "DELETE FROM sales WHERE id = 1; SAVEPOINT b; RELEASE b; COMMIT"
    )
    assert count(con) == 1
    with pytest.raises(errors.FeatureNotSupported, match="cannot roll back to b"):
        con.execute("BEGIN; INSERT INTO sales (id) VALUES (5); SAVEPOINT b; DELETE FROM sales; ROLLBACK TO b")
    assert count(con.execute("COMMIT").connection) == 1


def test_settings_are_the_sessions_own(server, con):
    con.execute("SET TIME ZONE 'Asia/Tokyo'; SET application_name = 'it''s'; SET search_path TO \"$user\", public")
    assert (str(con.info.timezone), con.execute("SHOW application_name").fetchone(), count(con)) == (
        "Asia/Tokyo",
        ("it's",),
        2,
    )
    with server.connect(options="-c statement_timeout=5s") as other:
        assert other.execute("SELECT current_setting('TimeZone'), current_setting('statement_timeout')").fetchone() == (
            "UTC",
            "5000",
        )
    assert str(con.execute("BEGIN; SET LOCAL TimeZone = 'UTC'; COMMIT").connection.info.timezone) == "Asia/Tokyo"
    assert str(con.execute("BEGIN; SET TimeZone = 'UTC'; ROLLBACK").connection.info.timezone) == "Asia/Tokyo"
    assert str(con.execute("DISCARD ALL").connection.info.timezone) == "UTC"
    for reset in ("DISCARD ALL", "RESET search_path", "BEGIN; SET LOCAL search_path = main; COMMIT"):
        con.execute("BEGIN; ROLLBACK")
        con.execute(reset)
        assert con.execute("SELECT current_database()").fetchone() == ("shop",)


def test_parameters_without_a_type(con):
    assert con.execute(
        "SELECT id FROM sales WHERE region = ANY(%s) AND amount > %s", [["west", "x"], "1"]
    ).fetchall() == [(2,)]
    assert con.execute("SELECT 'we' IN %s, %s * 3600", [["west"], 24]).fetchone() == (False, 86400)
    assert con.execute("FROM (VALUES (%s::VARCHAR[], %s))", [["x"], None]).fetchone() == (["x"], None)
    con.execute("CREATE TABLE times (day DATE, seen TIMESTAMP)")
    con.execute("INSERT INTO times VALUES (%s, %s)", ["2020-01-01 +01", "2020-01-01 12:00:00-03:30"])
    assert con.execute("SELECT day || ', ' || seen FROM times").fetchone() == ("2020-01-01, 2020-01-01 12:00:00",)
    assert con.execute("SELECT %s, %s", ["{a}", None]).fetchall() == [("{a}", None)]


def test_cursors_stream_beside_other_statements(con):
    with con.transaction(), con.cursor("numbers") as numbers:
        numbers.execute("FROM range(%s)", [10_000])
        assert (numbers.fetchmany(2), count(con), len(numbers.fetchall())) == ([(0,), (1,)], 2, 9998)
    with con.transaction(), con.cursor("endless") as endless:
        assert endless.execute("FROM range(10000000000000)").fetchone() == (0,)


def test_a_cancel_request_ends_the_statement_only(con):
    threading.Timer(0.5, con.cancel_safe).start()
    with pytest.raises(errors.QueryCanceled, match="at the client's request"):
        con.execute(ENDLESS)
    assert count(con) == 2


def test_asyncpg(server, con):
    async def work():
        async with asyncpg.create_pool(server.url(), min_size=1) as pool:
            assert await pool.fetchval("SELECT amount FROM sales WHERE id = ANY($1) LIMIT $2", [2, 3], 1) == Decimal(2)
            assert await pool.fetchval("INSERT INTO sales (id) VALUES ($1) RETURNING region", 3) == "east"
            assert (
                await pool.fetchval("UPDATE sales SET amount = amount + $1 WHERE id = $2 RETURNING amount", 1, 2) == 3
            )
            assert await pool.fetchval("SELECT $1 || 'b'", "a") == "ab"
            assert (await pool.fetchrow("PRAGMA refresh_status('totals')"))["view_name"] == "totals"
            assert list((await pool.fetchrow("PIVOT sales ON region USING count(*) GROUP BY id")).keys()) == [
                "id",
                "east",
                "west",
            ]
            with pytest.raises(asyncpg.UniqueViolationError):
                await pool.executemany("INSERT INTO sales (id) VALUES ($1)", [[4], [1]])
            with pytest.raises(TimeoutError):
                await pool.fetch(ENDLESS, timeout=0.3)
            async with pool.acquire() as one, one.transaction():
                assert [row[0] async for row in one.cursor("SELECT id FROM sales ORDER BY id", prefetch=2)] == [1, 2, 3]

    asyncio.run(work())


def test_sqlalchemy_with_pandas(server, con):
    engine = sqlalchemy.create_engine(server.url().replace("postgresql:", "postgresql+psycopg:"))
    frame = pandas.DataFrame(
        {"n": [1, 2], "note": ["a", None], "x": [0.5, 1], "seen": pandas.to_datetime(["2024-01-01", None])}
    )
    for way in ("fail", "replace", "append"):
        frame.to_sql("notes", engine, if_exists=way)
    pandas.testing.assert_frame_equal(
        pandas.read_sql_table("notes", engine, columns=list(frame))[:2], frame, check_dtype=False
    )
    assert pandas.read_sql("SELECT total FROM totals ORDER BY 1", engine)["total"].tolist() == [1.5, 2]
    found = sqlalchemy.inspect(engine)
    assert (sorted(found.get_table_names()), found.get_materialized_view_names()) == (["notes", "sales"], ["totals"])
    assert [str(column["type"]) for column in found.get_columns("sales")] == ["INTEGER", "TEXT", "NUMERIC(9, 2)"]
    assert found.get_pk_constraint("sales")["constrained_columns"] == ["id"]
    assert [index["column_names"] for index in found.get_indexes("notes")] == [["index"]]
    engine.dispose()


def test_sqlalchemy_creates_its_tables_once(server):
    engine, tables = (
        sqlalchemy.create_engine(server.url().replace("postgresql:", "postgresql+psycopg:")),
        sqlalchemy.MetaData(),
    )
    key = sqlalchemy.Column("id", sqlalchemy.Integer, sqlalchemy.Sequence("ids"), primary_key=True)
    table = sqlalchemy.Table("t", tables, key, sqlalchemy.Column("size", sqlalchemy.Enum("S", "L", name="sizes")))
    for _ in range(2):
        tables.create_all(engine)
    with engine.begin() as con:
        assert con.execute(table.insert().returning(table), [{"size": "L"}, {"size": "S"}]).all() == [
            (1, "L"),
            (2, "S"),
        ]
    engine.dispose()


def test_information_schema_has_no_internals(con):
    assert con.execute("SELECT table_name FROM information_schema.tables ORDER BY 1").fetchall() == [
        ("sales",),
        ("totals",),
    ]


def test_jdbc(server, con):
    con.execute("CREATE TABLE refunds (sale INTEGER REFERENCES sales (id), tags VARCHAR[])")
    program = ["java", "-cp", "/usr/share/java/postgresql.jar", Path(__file__).with_name("Jdbc.java"), str(server.port)]
    ran = subprocess.run(program, capture_output=True, text=True)
    assert ran.stderr == ""
    assert ran.stdout.splitlines() == [
        "pg_catalog; public",
        "totals MATERIALIZED VIEW; refunds TABLE; sales TABLE",
        "id int4 10 NO; region text 2147483647 NO; amount numeric 9 YES",
        "id 1",
        "sales id sale",
        "id f",
        "true true true",
        "10 12.50",
        "3 1.25; 4 1.25; 5 1.25; 6 1.25; 7 1.25; 8 1.25; 9 1.25; 10 1.25; 11 1.25; 12 1.25",
        "23505",
        "7",
    ]


@pytest.mark.parametrize(
    ("change", "row"),
    [
        ("ALTER TABLE t RENAME a TO c", {"c": 7, "b": 8}),
        ("CREATE OR REPLACE TABLE t AS SELECT 8 AS b, 7 AS a", {"b": 8, "a": 7}),
        ("ALTER TABLE t ALTER a TYPE TEXT", {"a": "7", "b": 8}),
        ("CREATE TEMP TABLE t AS SELECT 1.5::DOUBLE AS a, 8 AS b", {"a": 1.5, "b": 8}),
    ],
)
@pytest.mark.parametrize("query", ["FROM t WHERE b = $1", "UPDATE t SET b = $1 RETURNING *"])
def test_asyncpg_prepares_again_when_the_columns_change(server, query, change, row):
    async def work():
        con = await asyncpg.connect(server.url())
        await con.execute("CREATE TABLE t AS SELECT 7 AS a, 8 AS b")
        kept = await con.prepare(query)
        await con.fetch(query, 8)
        await con.execute(change)
        with pytest.raises(asyncpg.InvalidCachedStatementError):
            await kept.fetch(8)
        assert dict(await con.fetchrow(query, 8)) == row

    asyncio.run(work())


def test_a_column_whose_type_follows_a_value_is_no_change_of_the_schema(server, con):
    async def work():
        other = await asyncpg.connect(server.url())
        async with other.transaction():
            for value in (Decimal(2), Decimal("2.5"), None):
                assert await other.fetchval("SELECT 2 * $1 AS n", value) == (value and 2 * value)
            numbers = await other.cursor("SELECT range, $1 + 1 AS n FROM range(10000000000000)", Decimal(1))
            assert tuple(await numbers.fetchrow()) == (0, 2)

    asyncio.run(work())
    for column in ("one", "two"):
        con.execute(f"CREATE OR REPLACE TABLE t AS SELECT 1 AS {column}")
        assert con.execute("FROM t", prepare=True).description[0].name == column
