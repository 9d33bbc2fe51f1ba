// Prints what Sequelize reads, as JSON.
const { DataTypes, Op, Sequelize } = require("sequelize");

async function main() {
  const db = new Sequelize(process.argv[2], { logging: false, timezone: "+02:00" });
  const columns = {
    id: { type: DataTypes.INTEGER, primaryKey: true },
    name: DataTypes.STRING,
    visits: DataTypes.INTEGER,
  };
  const Member = db.define("member", columns, { indexes: [{ fields: ["name"] }] });
  // The second time it finds the table and its index.
  await db.sync();
  await db.sync();
  await db.transaction((transaction) =>
    Member.bulkCreate([{ id: 1, name: "Ada", visits: 1 }, { id: 2, name: "Bo", visits: 1 }], { transaction }),
  );
  const member = await Member.create({ id: 3, name: "Cy", visits: 0 });
  await member.update({ visits: 4 });
  await Member.increment("visits", { by: 2, where: { id: 1 } });
  await Member.destroy({ where: { name: "Bo" } });
  await db.query("CREATE TABLE refunds (sale INTEGER REFERENCES sales (id))");
  const [catalog, where] = [db.getQueryInterface(), { createdAt: { [Op.lte]: new Date() } }];
  const described = await catalog.describeTable("sales");
  const read = {
    members: await Member.findAll({ attributes: ["name", "visits"], where, order: ["id"] }),
    tables: (await catalog.showAllTables()).sort(),
    columns: Object.entries(described).map(([name, { type, primaryKey }]) => [name, type, primaryKey]).sort(),
    indexes: (await catalog.showIndex("members")).map(({ fields, primary }) => [fields[0].attribute, primary]).sort(),
    references: (await catalog.getForeignKeyReferencesForTable("refunds")).map((key) => key.referencedTableName),
  };
  console.log(JSON.stringify(read));
  await db.close();
}

main();
