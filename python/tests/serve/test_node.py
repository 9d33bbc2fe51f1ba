"""The clients for Node.js, unchanged. `.ci/run` installs them."""

import json
import os
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
MODULES = os.environ.get("OPENIVM_TEST_NODE_MODULES", HERE.parents[2] / "target/test-node/node_modules")


def run(script, server):
    command, env = ["node", HERE / "node" / script, server.url()], os.environ | {"NODE_PATH": str(MODULES)}
    ran = subprocess.run(command, capture_output=True, text=True, env=env, timeout=120)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


def test_node_postgres(server):
    assert run("pg.js", server) == {
        "inserted": [1, "2025-06-01T12:00:00.000Z", ["a b", "c,d"], {"type": "Buffer", "data": [104, 105]}, {"k": 1}],
        "counted": [3],
        "later": ["2025-06-01T13:00:00.000Z", {"hours": 2}],
        "zipped": [7, "x"],
        "failed": "42703",
    }


def test_knex(server, con):
    assert run("knex.js", server) == {
        "exists": [True, False, True],
        "columns": [["id", "integer", False], ["item", "text", False], ["n", "integer", True]],
        "rows": [{"id": 2, "item": "screw", "n": 5}],
        "totals": [{"region": "west", "total": "2.00"}],
    }


def test_sequelize(server, con):
    assert run("sequelize.js", server) == {
        "members": [{"name": "Ada", "visits": 3}, {"name": "Cy", "visits": 4}],
        "tables": ["members", "refunds", "sales"],
        "columns": [["amount", "NUMERIC", False], ["id", "INTEGER", True], ["region", "TEXT", False]],
        "indexes": [["id", True], ["name", False]],
        "references": ["sales"],
    }
