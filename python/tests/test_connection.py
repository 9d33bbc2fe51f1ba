import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openivm
import pytest

ENDLESS = "SELECT sum(hash(range)) FROM range(10000000000000)"


def test_each_style_of_parameter(con):
    assert con.execute("SELECT ?, ?", (1, "a")).fetchall() == [(1, "a")]
    assert con.execute("SELECT $2, $1, $2", [1, "a"]).fetchall() == [("a", 1, "a")]
    assert con.execute("CREATE TABLE t AS SELECT 5 AS n; SELECT n + $x, '$y' FROM t", {"x": 1}).fetchall() == [
        (6, "$y")
    ]
    with pytest.raises(openivm.ProgrammingError, match=r"no value was given for the parameter \$x"):
        con.execute("SELECT $x", {})
    with pytest.raises(openivm.ProgrammingError, match="must be a list or a dict, not str"):
        con.execute("SELECT ?", "a")


def test_ways_of_fetching_go_on_from_each_other(con):
    con.execute("SELECT range AS n FROM range(5000)")
    assert con.fetchone() == (0,)
    assert con.fetchmany(2047)[-1] == (2047,)
    assert next(iter(con)) == (2048,)
    assert con.arrow()["n"].to_pylist() == list(range(2049, 5000))
    assert con.fetchone() is None


def test_an_error_among_the_rows_leaves_the_connection_usable(con):
    with pytest.raises(openivm.Error, match="too far"):
        con.execute("SELECT if(range < 900000, range, error('too far')) FROM range(1000000)").fetchall()
    assert con.execute("SELECT 1").fetchall() == [(1,)]


def test_a_write_counts_its_rows(shop):
    assert shop.execute("UPDATE sales SET amount = 0 WHERE amount > ?", [1]).rowcount == 2
    assert shop.fetchall() == [(2,)]
    assert shop.execute("DELETE FROM sales WHERE amount = ? RETURNING region", [1]).fetchall() == [("east",)]


def test_executemany_commits_all_or_nothing(con):
    con.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, note VARCHAR)")
    assert con.executemany("INSERT INTO t VALUES (?, ?)", ((n, n % 2 and "odd") for n in range(1200))).rowcount == 1200
    with pytest.raises(openivm.IntegrityError):
        con.executemany("INSERT INTO t VALUES (?, ?)", [(n, None) for n in range(3000, 0, -1)])
    assert con.execute("SELECT count(*), max(note), min(note) FROM t").fetchall() == [(1200, "odd", "0")]


def test_executemany_takes_rows_that_refer_to_each_other(con):
    con.execute("CREATE TABLE t (id INT PRIMARY KEY, parent INT REFERENCES t (id))")
    con.execute("SELECT range, nullif(range, 0) - 1 FROM range(3)")
    assert con.executemany("INSERT INTO t VALUES (?, ?)", con).rowcount == 3
    assert con.executemany("SELECT ?", [[1]]).fetchall() == []


def test_a_transaction_is_its_cursors_own(shop):
    other = shop.cursor()
    shop.begin().execute("DELETE FROM sales")
    assert other.execute("SELECT count(*) FROM sales").fetchone() == (3,)
    shop.rollback().begin().execute("DELETE FROM sales WHERE amount = 1").commit()
    assert other.execute("SELECT count(*) FROM sales").fetchone() == (2,)


def test_leaving_the_block_closes_and_rolls_back(tmp_path):
    with openivm.connect(tmp_path / "a.db", config={"threads": 1, "openivm_refresh_mode": "full"}) as con:
        settings = "SELECT current_setting('threads'), current_setting('openivm_refresh_mode')"
        assert con.cursor().execute(settings).fetchall() == [(1, "full")]
        con.execute("CREATE TABLE t (n INT); BEGIN; INSERT INTO t VALUES (1)")
    with pytest.raises(openivm.ConnectionException, match="closed"):
        con.execute("SELECT 1")
    with openivm.connect(tmp_path / "a.db", read_only=True) as con:
        assert con.execute("FROM t").fetchall() == []
        with pytest.raises(openivm.Error, match="read-only"):
            con.execute("INSERT INTO t VALUES (1)")


@pytest.mark.parametrize(
    ("statement", "kind", "message"),
    [
        ("SELEC 1", openivm.ProgrammingError, "syntax error"),
        ("FROM nowhere", openivm.CatalogException, "nowhere"),
        ("SELECT 'a'::INT", openivm.DataError, "Could not convert"),
        ("DROP TABLE sales", openivm.DatabaseError, "by_region"),
        ("REFRESH MATERIALIZED VIEW by_regio", openivm.ProgrammingError, "did you mean by_region"),
    ],
)
def test_errors_have_a_class_and_our_message(shop, statement, kind, message):
    with pytest.raises(kind, match=message):
        shop.execute(statement).fetchall()


def test_a_warning_points_at_the_caller(con):
    with pytest.warns(openivm.Warning, match="random") as caught:
        con.execute("CREATE MATERIALIZED VIEW dice AS SELECT random() AS r")
    assert caught[0].filename == __file__


def test_ctrl_c_ends_a_query_while_other_threads_run(con):
    # A background job starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The timer's thread can only send the signal if the query has let go of the GIL.
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        con.execute(ENDLESS).fetchall()
    assert con.execute("SELECT 1").fetchall() == [(1,)]


def test_another_thread_can_interrupt(con):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(lambda: con.execute(ENDLESS).fetchall())
        while not running.done():
            con.interrupt()
    assert isinstance(running.exception(), openivm.InterruptException)


def test_threads_write_and_refresh_at_once(shop):
    def work(number):
        with shop.cursor() as cursor:
            cursor.execute("INSERT INTO sales VALUES ('east', ?)", [number]).refresh()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(20)))
    assert shop.execute("SELECT total FROM by_region WHERE region = 'east'").fetchall() == [(191,)]


def test_the_command_needs_nothing_from_the_environment():
    command = [Path(sys.executable).with_name("openivm"), "run", "--format", "csv", "-c"]
    assert subprocess.run([*command, "SELECT 42 AS n"], env={}, capture_output=True).stdout == b"n\n42\n"
    assert subprocess.run([*command, "SELEC"], env={}, capture_output=True).returncode == 1
