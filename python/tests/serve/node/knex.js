// Prints what Knex reads, as JSON.
const knex = require("knex")({ client: "pg", connection: process.argv[2], searchPath: ["public"] });

async function main() {
  await knex.schema.withSchema("public").createTable("stock", (table) => {
    table.integer("id").primary();
    table.string("item").notNullable().index();
    table.integer("n").defaultTo(0);
  });
  await knex.transaction(async (tx) => {
    await tx("stock").insert([{ id: 1, item: "nut" }, { id: 2, item: "bolt" }]);
    await tx("stock").insert({ id: 2, item: "screw" }).onConflict("id").merge(["item"]);
    await tx("stock").whereIn("id", [1, 2]).increment("n", 5);
  });
  const columns = await knex("stock").columnInfo();
  const read = {
    exists: [await knex.schema.hasTable("stock"), await knex.schema.hasTable("no"), await knex.schema.hasColumn("stock", "n")],
    columns: Object.entries(columns).map(([name, { type, nullable }]) => [name, type, nullable]),
    rows: await knex.withSchema("public").from("stock").orderBy("id").limit(1).offset(1),
    totals: await knex("totals").where("total", ">", 1.6),
  };
  console.log(JSON.stringify(read));
  await knex.destroy();
}

main();
