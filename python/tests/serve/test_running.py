"""The server outlives its clients' faults, and its own."""

import random
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg import errors

ENDLESS = "SELECT sum(hash(range)) FROM range(10000000000000)"


def last_words(raw):
    raw.setblocking(True)
    raw.shutdown(socket.SHUT_WR)
    words = b""
    try:
        while more := raw.recv(65536):
            words += more
    except ConnectionResetError:
        pass
    return words


def logged_in_socket(server):
    con = server.connect()
    return con, socket.fromfd(con.fileno(), socket.AF_INET, socket.SOCK_STREAM)


def test_each_limit_has_its_refusal(serve):
    server = serve("--max-connections", "2", "--statement-timeout", "1s", "--idle-timeout", "500ms")
    with server.connect() as con:
        con.execute("SET statement_timeout = 0; CREATE TABLE t (n INT)")
        idle = server.connect().execute("BEGIN; INSERT INTO t VALUES (1)").connection
        with pytest.raises(psycopg.OperationalError, match="too many connections: the limit is 2"):
            server.connect()
        with pytest.raises(errors.QueryCanceled, match="longer than 1s"):
            con.execute(ENDLESS)
        with pytest.raises(errors.IdleInTransactionSessionTimeout):
            idle.execute("COMMIT")
        assert con.execute("DELETE FROM t").rowcount == 0
        _other, raw = logged_in_socket(server)
        raw.sendall(b"Q" + struct.pack("!I", 1 << 29))
        assert b"longer than the limit of 67108864" in last_words(raw)


@pytest.mark.parametrize("last", ["SELECT 1", ENDLESS])
def test_a_client_that_vanishes_frees_the_write_lock(server, con, last):
    psql = subprocess.Popen(["psql", "-X", server.url()], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    psql.stdin.write(f"BEGIN; DELETE FROM sales; {last};\n")
    psql.stdin.flush()
    assert [psql.stdout.readline() for _ in range(2)] == ["BEGIN\n", "DELETE 2\n"]
    psql.kill()
    psql.communicate()
    assert con.execute("SET lock_timeout = '20s'").execute("UPDATE sales SET amount = 0").rowcount == 2


def test_malformed_messages_end_only_their_connection(server, con):
    chance = random.Random(1)
    for _ in range(60):
        body = bytes(chance.choices(b"\0\0\0\0\1\xffSP$1", k=chance.randrange(20)))
        message = struct.pack("!I", len(body) + chance.choice([4, 4, 4, 0, 9])) + body
        with socket.create_connection(("127.0.0.1", server.port)) as raw:
            raw.sendall(message)
            assert last_words(raw)[:1] in (b"E", b"")
        _other, raw = logged_in_socket(server)
        raw.sendall(bytes([chance.choice(b"QPBDECSdcfp?")]) + message + b"S\0\0\0\4")
        last_words(raw)
    assert con.execute("SELECT count(*) FROM sales").fetchone() == (2,)


def test_it_opens_the_database_again_after_a_fatal_error(serve):
    server = serve("--cmd", "SET debug_checkpoint_abort = 'before_header'")
    other = server.connect().execute("CREATE TABLE t AS SELECT 1 AS n").connection
    with pytest.raises(errors.CrashShutdown):
        server.connect().execute("CHECKPOINT")
    with server.connect() as con:
        assert con.execute("FROM t").fetchall() == [(1,)]
    with pytest.raises(psycopg.OperationalError, match="opens its database again"):
        other.execute("FROM t")


def test_sigterm_lets_transactions_end_and_checkpoints(server, con):
    idle = server.connect()
    con.execute("BEGIN; DELETE FROM sales WHERE id = 1")
    server.process.terminate()
    server.until(lambda: "shutting down" in server.log.read_text())
    con.execute("COMMIT")
    with pytest.raises(errors.AdminShutdown):
        idle.execute("SELECT 1")
    assert server.process.wait() == 0
    assert [path.name for path in server.folder.glob("shop.db*")] == ["shop.db"]
    assert server.command("run", "--format", "csv", "-c", "SELECT id FROM sales").stdout == "id\n2\n"


def test_every_acknowledged_write_survives_a_kill(serve, server, con):
    acknowledged = []

    def write(con, first):
        with pytest.raises(psycopg.OperationalError):
            for n in range(first, first + 100_000):
                con.execute("INSERT INTO sales VALUES (%s, %s, 1)", [n, f"region {n % 7}"])
                acknowledged.append(n)

    for kill in range(1, 4):
        with ThreadPoolExecutor() as pool:
            writers = [pool.submit(write, server.connect(), (2 * kill + own) * 100_000) for own in range(2)]
            server.until(lambda: len(acknowledged) > 40 * kill)  # noqa: B023
            server.process.kill()
            server.process.wait()
        assert [writer.result() for writer in writers] == [None, None]
        assert server.command("verify").returncode == 0
        server = serve()
    with server.connect() as con:
        assert {n for (n,) in con.execute("SELECT id FROM sales")} >= set(acknowledged)
        server.until(
            lambda: con.execute("SELECT sum(total) = (SELECT sum(amount) FROM sales) FROM totals").fetchone()[0]
        )


def test_verify_fails_once_the_system_tables_are_dropped(server, con):
    server.process.terminate()
    server.process.wait()
    server.command("run", "-c", "DROP SCHEMA openivm_internal CASCADE")
    verified = server.command("verify")
    assert (verified.returncode, "views of shop are damaged" in verified.stderr) == (1, True)
