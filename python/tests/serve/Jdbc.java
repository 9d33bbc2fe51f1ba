import java.math.BigDecimal;
import java.sql.*;
import java.util.*;

/** The calls that BI tools make. test_clients.py checks what it prints. */
public class Jdbc {
    static void print(ResultSet rows, String... columns) throws SQLException {
        List<String> lines = new ArrayList<>();
        while (rows.next()) {
            List<String> values = new ArrayList<>();
            for (String column : columns) values.add(rows.getString(column));
            lines.add(String.join(" ", values));
        }
        System.out.println(String.join("; ", lines));
    }

    public static void main(String[] arguments) throws SQLException {
        Connection con = DriverManager.getConnection("jdbc:postgresql://127.0.0.1:" + arguments[0] + "/any", "openivm", "writer-secret");
        DatabaseMetaData meta = con.getMetaData();
        print(meta.getSchemas(), "TABLE_SCHEM");
        print(meta.getTables(null, con.getSchema(), "%", new String[] {"TABLE", "VIEW", "MATERIALIZED VIEW"}), "TABLE_NAME", "TABLE_TYPE");
        print(meta.getColumns(null, "public", "sales", "%"), "COLUMN_NAME", "TYPE_NAME", "COLUMN_SIZE", "IS_NULLABLE");
        print(meta.getPrimaryKeys(null, "public", "sales"), "COLUMN_NAME", "KEY_SEQ");
        print(meta.getImportedKeys(null, "public", "refunds"), "PKTABLE_NAME", "PKCOLUMN_NAME", "FKCOLUMN_NAME");
        print(meta.getIndexInfo(null, "public", "sales", false, true), "COLUMN_NAME", "NON_UNIQUE");
        meta.getFunctions(null, "public", "%");
        meta.getProcedures(null, "public", "%");
        meta.getTablePrivileges(null, "public", "sales");
        meta.getCatalogs();
        System.out.println(meta.getTypeInfo().next() + " " + meta.getSQLKeywords().contains("qualify") + " " + (meta.getMaxColumnNameLength() > 0));

        con.setTransactionIsolation(Connection.TRANSACTION_READ_COMMITTED);
        con.setAutoCommit(false);
        PreparedStatement insert = con.prepareStatement("INSERT INTO sales VALUES (?, ?, ?)");
        for (int id = 3; id < 13; id++) {
            insert.setInt(1, id);
            insert.setString(2, "south");
            insert.setBigDecimal(3, new BigDecimal("1.25"));
            insert.addBatch();
        }
        insert.executeBatch();
        con.commit();

        // From its sixth run on, the driver keeps a statement and asks for binary values.
        PreparedStatement sum = con.prepareStatement("SELECT count(*) AS n, sum(amount) AS total FROM sales WHERE region = ?");
        sum.setString(1, "south");
        for (int run = 0; run < 6; run++) sum.executeQuery();
        print(sum.executeQuery(), "n", "total");
        Statement streamed = con.createStatement();
        streamed.setFetchSize(3);
        ResultSet rows = streamed.executeQuery("SELECT id, amount FROM sales WHERE id > 2 ORDER BY id");
        rows.getMetaData().isNullable(1);
        rows.getMetaData().getColumnTypeName(2);
        sum.executeQuery();
        print(rows, "id", "amount");
        try {
            insert.executeUpdate();
        } catch (SQLException error) {
            System.out.println(error.getSQLState());
        }

        con.rollback();
        con.setAutoCommit(true);
        con.createStatement().execute("CREATE TABLE widened AS SELECT 7 AS n");
        PreparedStatement kept = con.prepareStatement("SELECT n FROM widened");
        for (int run = 0; run < 8; run++) kept.executeQuery();
        con.createStatement().execute("ALTER TABLE widened ALTER n TYPE BIGINT");
        rows = kept.executeQuery();
        rows.next();
        System.out.println(rows.getInt("n"));
    }
}
