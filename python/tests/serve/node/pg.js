// Prints what node-postgres reads, as JSON. It sends every parameter as text without a type.
const { Client } = require("pg");

async function main() {
  const client = new Client(process.argv[2]);
  await client.connect();
  const one = async (text, ...values) => (await client.query({ text, values, rowMode: "array" })).rows[0];
  const noon = new Date("2025-06-01T12:00:00Z");
  await client.query("CREATE TABLE visits (n INTEGER, seen TIMESTAMPTZ, tags TEXT[], raw BYTEA, doc JSON)");
  const insert = "INSERT INTO public.visits VALUES ($1, $2, $3, $4, $5) RETURNING *";
  const read = {
    inserted: await one(insert, 1, noon, ["a b", "c,d"], Buffer.from("hi"), { k: 1 }),
    counted: await one("UPDATE visits SET n = n + $1 WHERE tags && $2 RETURNING n", 2, ["c,d"]),
    later: await one("SELECT seen + $1, seen - $2 FROM visits", "PT1H", new Date("2025-06-01T10:00:00Z")),
    zipped: await one("SELECT * FROM unnest($1::int[], $2::text[])", [7], ["x"]),
    failed: await one("SELECT nothing FROM visits").catch((error) => error.code),
  };
  console.log(JSON.stringify(read));
  await client.end();
}

main();
