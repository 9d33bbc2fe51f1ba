-- What wrote format_3.tar.gz, in an empty folder. Never write it again.
-- openivm run --db shop.db format_1.sql format_3.sql
-- The PostgreSQL had one table: CREATE TABLE stock (id INT PRIMARY KEY, price NUMERIC, tags TEXT[]), with two rows.
CREATE TABLE orders AS SELECT n AS id, n % 3 AS shop, n % 4 AS buyer, DATE '2030-01-01' + n::INTEGER AS day, n * 2 AS cents FROM range(20) AS r(n);
CREATE MATERIALIZED VIEW stamped AS SELECT shop, sum(cents) AS cents, now() AS built FROM orders GROUP BY shop;
CREATE MATERIALIZED VIEW buyers AS SELECT shop, count(DISTINCT buyer) AS buyers, count(DISTINCT day) AS days FROM orders GROUP BY shop;
CREATE MATERIALIZED VIEW weekly AS SELECT id, sum(cents) OVER (ORDER BY day RANGE INTERVAL 7 DAYS PRECEDING) AS week, lag(cents) OVER (ORDER BY day) AS before FROM orders;
CREATE TABLE clicks AS SELECT n % 5 AS page, n AS id FROM range(600000) AS r(n);
CREATE MATERIALIZED VIEW latest AS FROM clicks ORDER BY id DESC LIMIT 3;
CREATE TABLE ticks AS SELECT n % 5 AS kind, 0 AS n FROM range(600000) AS r(n);
CREATE MATERIALIZED VIEW flooded AS SELECT kind, sum(n) AS n FROM ticks GROUP BY kind;
UPDATE ticks SET n = 1;
REFRESH MATERIALIZED VIEW flooded;
UPDATE ticks SET n = 2;
REFRESH MATERIALIZED VIEW flooded;
ATTACH 'host=/run/fixture port=5599 user=app dbname=fixture' AS app (TYPE postgres_cdc);
CREATE MATERIALIZED VIEW worth AS SELECT sum(price) AS worth FROM app.stock;
PAUSE MATERIALIZED VIEW worth;
INSERT INTO orders VALUES (20, 1, 1, '2030-01-21', 99);
INSERT INTO clicks VALUES (1, 600000);
INSERT INTO ticks VALUES (1, 1);
