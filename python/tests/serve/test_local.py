"""Commands and Python find the server that holds their file. Most of their tests also run through one."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import openivm
import psycopg
import pytest

ENDLESS = "SELECT sum(hash(range)) FROM range(10000000000000)"


def test_relative_paths_mean_the_clients_folder(server, con, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("client"))
    Path("in.csv").write_text("id,region,amount\n3,north,4\n")
    (server.folder / "in.csv").write_text("id,region,amount\n9,servers,9\n")
    with openivm.connect(server.db) as local:
        local.execute("INSERT INTO sales FROM read_csv(?)", ["in.csv"])
        local.execute("COPY (SELECT id, region FROM sales ORDER BY id) TO 'out.csv'")
        local.execute("COPY sales TO 'parts' (FORMAT parquet, PARTITION_BY region)")
        assert local.execute("SELECT count(DISTINCT region) FROM 'parts/*/*.parquet'").fetchall() == [(3,)]
        with pytest.raises(openivm.Error, match="--allow-path"):
            local.execute("CREATE MATERIALIZED VIEW kept AS FROM 'in.csv'")
    assert Path("out.csv").read_text() == "id,region\n1,east\n2,west\n3,north\n"
    assert not list(server.folder.glob("shop.db.serve.d/files/*/*"))


@pytest.fixture
def local(serve, tmp_path_factory, monkeypatch):
    """In another folder than its server, which has a file of the same name."""
    server = serve("--allow-path", ".")
    (server.folder / "a.csv").write_text("n\n100\n")
    monkeypatch.chdir(tmp_path_factory.mktemp("client"))
    Path("a.csv").write_text("n\n1\n")
    with openivm.connect(server.db) as connection:
        connection.execute("CREATE TABLE t AS SELECT range AS n, range % 2 AS append FROM range(4)")
        yield connection, server


def test_each_spelling_of_a_path_is_the_clients_and_no_other_string_is(local):
    con, server = local
    for source in ["a.csv", '"a.csv"', "query_table('a.csv')", "(SELECT max::INT FROM (SUMMARIZE 'a.csv'))"]:
        assert con.execute(f"FROM {source}").fetchall() == [(1,)], source
    con.execute("CREATE MACRO price_delta(x) AS x; COPY t TO 'day=1 10:30.csv'")
    assert con.execute("""WITH "a.csv" AS (SELECT price_delta('EUR')) FROM "a.csv" """).fetchall() == [("EUR",)]
    assert Path("day=1 10:30.csv").exists()
    with openivm.connect(server.db, read_only=True) as reader:
        reader.execute("COPY t TO 'read.csv'")
    assert Path("read.csv").exists()


def test_a_folder_is_overwritten_only_when_asked(local):
    con, _ = local
    con.execute("COPY t TO 'parts' (PARTITION_BY append)")
    with pytest.raises(openivm.Error, match="not empty"):
        con.execute("COPY t TO 'parts' (PARTITION_BY (append), OVERWRITE false)")
    con.execute("COPY (FROM t WHERE n = 2) TO 'parts' (PARTITION_BY append, OVERWRITE)")
    assert con.execute("SELECT n FROM 'parts/*/*.csv'").fetchall() == [(2,)]


def test_a_failure_with_a_file_loses_nothing(local, command):
    con, server = local
    for failing, complaint in [("COPY t FROM 'none.csv'", "No files found"), ("COPY t TO 'no/t.csv'", "cannot write")]:
        con.execute("BEGIN; DELETE FROM t")
        with pytest.raises(openivm.Error, match=complaint):
            con.execute(failing)
        with suppress(openivm.Error):
            con.execute("COMMIT")
        assert con.execute("SELECT count(*) FROM t").fetchall() == [(4,)]
    limited = """trap '' XFSZ; ulimit -f 100; exec "$0" "$1" "COPY (FROM range(1000000)) TO 'a.csv'" """
    assert subprocess.run(["sh", "-c", limited, command, server.db], capture_output=True).returncode == 1
    assert [path.read_text() for path in Path().iterdir()] == ["n\n1\n"]


def test_no_client_reaches_anothers_files_or_settings(local):
    con, server = local
    con.execute(
        "SET default_order = 'desc'; SET GLOBAL default_collation = 'nocase'; PRAGMA default_null_order = 'first'"
    )
    query = "SELECT list(x ORDER BY x), 'a' = 'A' FROM (VALUES (1), (2), (NULL)) AS t(x)"
    assert con.execute(query).fetchall() == [([None, 2, 1], True)]
    files = f"{server.db}.serve.d/files/**/*"
    with server.connect("reader") as reader:
        assert reader.execute(query).fetchall() == [([1, 2, None], False)]
        for statement in [f'FROM "{files}".csv', f"SUMMARIZE '{files}.csv'", f"DESC '{files}.csv'"]:
            with pytest.raises(psycopg.errors.InsufficientPrivilege, match="a client of openivm serve cannot"):
                reader.execute(statement)


def test_public_is_no_temporary_schema(con):
    con.execute("CREATE TEMP TABLE sales (id INT)")
    assert con.execute("DELETE FROM public.sales").rowcount == 2


@pytest.mark.parametrize("write", ["DELETE FROM sales", "SELECT nextval('numbers')", "REFRESH ALL", "CHECKPOINT"])
def test_read_only_gives_a_readers_rights(server, con, write):
    con.execute("CREATE SEQUENCE numbers")
    with openivm.connect(server.db, read_only=True) as reader:
        with pytest.raises(openivm.Error, match="read-only"):
            reader.execute(write).fetchall()
        assert reader.execute("SELECT count(*) FROM sales").fetchall() == [(2,)]


@pytest.mark.skipif(os.getuid() != 0, reason="only root can run a command as another user")
@pytest.mark.parametrize(
    ("mode", "reads", "writes"), [(0o600, False, False), (0o644, True, False), (0o666, True, True)]
)
def test_the_files_permissions_say_who_may_connect(serve, tmp_path, mode, reads, writes):
    openivm.connect(tmp_path / "shop.db").execute("CREATE TABLE t (n INT)").close()
    (tmp_path / "shop.db").chmod(mode)
    sockets = serve().folder / "shop.db.serve.d"

    def connects(name):
        script = "import os, socket; os.setgroups([]); os.setgid(65534); os.setuid(65534); "
        script += f"socket.socket(socket.AF_UNIX).connect('{name}')"
        return subprocess.run([sys.executable, "-c", script], capture_output=True, cwd=sockets).returncode == 0

    assert [connects(name) for name in ("read", "write", "operate")] == [reads, writes, False]


def test_ctrl_c_cancels_in_the_server(server, con, command):
    arguments = [command, "--db", server.db, "-c", f"BEGIN; DELETE FROM sales; SELECT 'begun'; {ENDLESS}"]
    shell = subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True)
    while "begun" not in shell.stdout.readline():
        pass
    shell.send_signal(signal.SIGINT)
    shell.communicate(timeout=60)
    assert shell.returncode == 130
    assert con.execute("SET lock_timeout = '20s'").execute("UPDATE sales SET amount = 0").rowcount == 2
    with openivm.connect(server.db) as local:
        threading.Timer(0.3, local.interrupt).start()
        with pytest.raises(openivm.Error, match=r"(?i)interrupt"):
            local.execute(ENDLESS).fetchall()
        assert local.execute("SELECT 1").fetchall() == [(1,)]


def test_a_server_that_stops_is_named_and_its_socket_is_ignored(server, con):
    local = openivm.connect(server.db).execute("BEGIN; DELETE FROM sales")
    threading.Timer(0.3, server.process.kill).start()
    with pytest.raises(openivm.OperationalError, match=r"the server that holds .*shop.db has stopped"):
        local.execute(ENDLESS).fetchall()
    server.process.wait()
    assert (server.folder / "shop.db.serve.d" / "write").exists()
    with openivm.connect(server.db) as direct:
        assert direct.execute("SELECT count(*) FROM sales").fetchall() == [(2,)]


def test_a_server_without_its_socket_or_of_another_release_is_named(server):
    for name in ("operate", "write"):
        (server.folder / "shop.db.serve.d" / name).unlink()
    silent = server.command("-c", "SELECT 1")
    assert silent.returncode == 75 and "whose local socket does not answer" in silent.stderr

    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(server.folder / "shop.db.serve.d" / "write"))
        other.listen()

        def greet():
            with other.accept()[0] as client:
                client.sendall(b"\xacopenivm 99.0")
                client.recv(999)

        threading.Thread(target=greet).start()
        assert "is openivm 99.0, and this is openivm" in server.command("-c", "SELECT 1").stderr


def test_metrics_tell_the_state_and_no_value(serve):
    server = serve("--metrics", "127.0.0.1:0")
    logged = next(line for line in server.log.read_text().splitlines() if "serving metrics" in line)
    address = json.loads(logged)["address"]

    def get(path):
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}{path}").read()

    with server.connect() as con, openivm.connect(server.db):
        con.execute("CREATE TABLE t (n TEXT); INSERT INTO t VALUES ('1')")
        con.execute("""CREATE MATERIALIZED VIEW "a""b" AS SELECT sum(n::INT) FROM t""")
        con.execute("INSERT INTO t VALUES ('private'), ('2')")
        assert "private" in server.command("refresh", "--all").stdout + server.command("refresh", "--all").stderr
        shown = con.execute("SHOW MATERIALIZED VIEWS").fetchone()
        text = get("/metrics").decode()
    series = dict(line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    view = {name.split("{")[0]: float(value) for name, value in series.items() if name.startswith("openivm_view_")}
    assert (view["openivm_view_pending_rows"], view["openivm_view_failures"]) == (2, 2)
    assert view["openivm_view_lag_seconds"] > 0 and "private" not in text
    assert series['openivm_connections{kind="postgres"}'] == "1"
    assert shown[-2].total_seconds() > 0 and "private" in shown[-1]
    assert get("/health") == b"ok\n"
    with pytest.raises(urllib.error.HTTPError, match="404"):
        get("/")
