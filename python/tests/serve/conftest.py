import pytest


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def con(server):
    with server.connect() as connection:
        connection.execute("""
            CREATE TABLE sales (id INTEGER PRIMARY KEY, region TEXT NOT NULL DEFAULT 'east', amount DECIMAL(9, 2));
            INSERT INTO sales VALUES (1, 'east', 1.5), (2, 'west', 2)""")
        connection.execute("""CREATE MATERIALIZED VIEW totals REFRESH ON CHANGE AS
            SELECT region, sum(amount) AS total FROM sales GROUP BY region""")
        yield connection
