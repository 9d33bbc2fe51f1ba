"""Counts one-row inserts a second from Python's threads, under a view on commit. Prints a Markdown table."""

import itertools
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openivm

SECONDS = 3
THREADS = (1, 8, 32)
ROWS = 2_000_000
TABLES = f"""
    CREATE TABLE customers (customer BIGINT PRIMARY KEY, region BIGINT);
    CREATE TABLE products (product BIGINT PRIMARY KEY, category TEXT);
    CREATE TABLE sales (id BIGINT PRIMARY KEY, store BIGINT, customer BIGINT, product BIGINT, amount BIGINT);
    INSERT INTO customers SELECT n, n % 25 FROM range(100000) AS r(n);
    INSERT INTO products SELECT n, 'c' || n % 40 FROM range(100000) AS r(n);
    INSERT INTO sales SELECT n, n % 997, n * 7919 % 100000, n * 104729 % 100000, n % 9973 FROM range({ROWS}) AS r(n)"""
VIEWS = {
    "No view": None,
    "A sum": "SELECT store, sum(amount) AS total FROM sales GROUP BY store",
    "A sum over a join": """SELECT region, category, sum(amount) AS total
        FROM sales JOIN customers USING (customer) JOIN products USING (product) GROUP BY ALL""",
}
IDS = itertools.count(ROWS)


def keep_inserting(con: openivm.Connection) -> int:
    done, end = 0, time.perf_counter() + SECONDS
    with con.cursor() as own:
        while time.perf_counter() < end:
            n = next(IDS)
            own.execute("INSERT INTO sales VALUES (?, ?, ?, ?, 5)", [n, n % 997, n * 7919 % 100_000, n % 100_000])
            done += 1
    return done


def inserts_per_second(con: openivm.Connection, threads: int) -> float:
    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(keep_inserting, [con] * threads)) / SECONDS


def main() -> None:
    print(f"| Threads | {' | '.join(map(str, THREADS))} |\n|---|{'---:|' * len(THREADS)}")
    with tempfile.TemporaryDirectory() as folder, openivm.connect(Path(folder) / "shop.db") as con:
        con.execute(TABLES)
        for name, query in VIEWS.items():
            if query:
                con.execute(f"CREATE OR REPLACE MATERIALIZED VIEW totals REFRESH ON COMMIT AS {query}")
            rates = [f"{inserts_per_second(con, threads):.0f}" for threads in THREADS]
            if query and set(con.execute("FROM totals").fetchall()) != set(con.execute(query).fetchall()):
                raise SystemExit(f"{name}: the view differs from its query")
            print(f"| {name} | {' | '.join(rates)} |")


if __name__ == "__main__":
    main()
