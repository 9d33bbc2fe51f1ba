"""Runs the queries of queries.json over t.parquet, and writes each one's value for each part of t to answers.json.

A query has the columns `part` and `v`, and reads the table `awkward`. Where it fails, it runs on each part by itself.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

job = json.loads(Path("queries.json").read_text())
settings = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    **job["settings"],
}
spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
spark.sparkContext.setLogLevel("OFF")
# Java's own objects spare each query a job and a socket: Spark works out a local table while it plans.
session = spark._jsparkSession
table = session.sql("SELECT * FROM parquet.`t.parquet` ORDER BY id")
rows = table.collectAsList()
session.createDataFrame(rows, table.schema()).createTempView("whole")
for size in {size for _, size in job["queries"]}:
    for part in range(rows.size() // size):
        own = rows.subList(part * size, (part + 1) * size)
        session.createDataFrame(own, table.schema()).createTempView(f"part_{size}_{part}")

TIME = "yyyy-MM-dd HH:mm:ss.SSSSSS"
OPTIONS = f"map('timeZone', 'UTC', 'timestampFormat', '{TIME}Z', 'timestampNTZFormat', '{TIME}')"


def values(query: str, name: str) -> list[Any]:
    text = f"SELECT hex(to_json(named_struct('part', part, 'v', v), {OPTIONS})) FROM ({query.replace('awkward', name)})"
    found = session.sql(text).collectAsList().toString().strip("[]").split("], [")
    return [json.loads(bytes.fromhex(row)) for row in found if row]


def answer(case: tuple[str, int]) -> list[Any]:
    query, size = case
    try:
        return values(query, "whole")
    except Exception as error:
        if type(error).__name__ in ("AnalysisException", "ParseException"):
            return [{"invalid": str(error)[:300]}]
    found = []
    for part in range(rows.size() // size):
        try:
            found += values(query, f"part_{size}_{part}")
        except Exception:
            found.append({"part": part, "error": True})
    return found


with ThreadPoolExecutor(2) as pool:
    Path("answers.json").write_text(json.dumps(list(pool.map(answer, job["queries"]))))
spark.stop()
