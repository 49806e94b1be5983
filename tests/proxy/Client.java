import java.math.BigDecimal;
import java.sql.*;
import java.time.LocalDate;
import java.util.*;

/** Does what a BI tool does through pgJDBC, and prints a line for each step. Arguments: URL, user, password. */
public class Client {
    public static void main(String[] arguments) throws Exception {
        try (Connection connection = DriverManager.getConnection(arguments[0], arguments[1], arguments[2])) {
            DatabaseMetaData about = connection.getMetaData();
            System.out.println("schema=" + connection.getSchema());
            print("tables", about.getTables(null, "public", "%", new String[] {"TABLE"}), "TABLE_NAME");
            print("columns", about.getColumns(null, "public", "sales", "%"), "COLUMN_NAME", "TYPE_NAME", "COLUMN_SIZE");
            print("people", about.getColumns(null, "public", "people", "%"), "COLUMN_NAME");
            print("key", about.getPrimaryKeys(null, "public", "people"), "COLUMN_NAME", "KEY_SEQ");
            print("references", about.getImportedKeys(null, "public", "sales"), "FKCOLUMN_NAME", "PKTABLE_NAME");
            print("index", about.getIndexInfo(null, "public", "people", false, true), "COLUMN_NAME", "CARDINALITY");
            print("privileges", about.getTablePrivileges(null, "public", "people"), "GRANTEE", "PRIVILEGE");
            print("types", about.getTypeInfo(), "TYPE_NAME");
            print("functions", about.getFunctions(null, "public", "%"), "FUNCTION_NAME");
            print("procedures", about.getProcedures(null, "public", "%"), "PROCEDURE_NAME");

            connection.createStatement().execute("SET epsilon = 1000000000");
            connection.setAutoCommit(false);
            PreparedStatement query = connection.prepareStatement(
                "SELECT tier, count(*), sum(amount), round(avg(age), 1), sum(age) / count(*) AS whole"
                + " FROM sales JOIN people ON id = person"
                + " WHERE day >= ? AND day <= ? AND amount >= ? AND tier <> ? GROUP BY 1 ORDER BY 1");
            query.setFetchSize(1);
            query.setDate(1, java.sql.Date.valueOf("2024-01-01"));
            query.setObject(2, LocalDate.of(2024, 12, 31));
            query.setBigDecimal(3, new BigDecimal("0.00"));
            query.setString(4, "it's");
            // From the fifth run on, the driver prepares the statement and asks for binary results.
            for (int run = 0; run < 7; run++) {
                print("answer" + run, query.executeQuery(), "tier", "count", "sum", "round", "whole");
            }
            System.out.println("notice=" + query.getWarnings().getMessage());
            ResultSetMetaData shape = query.getMetaData();
            System.out.println("shape=" + shape.getColumnTypeName(2) + " " + shape.getColumnTypeName(3));
            try {
                connection.createStatement().executeQuery("SELECT * FROM sales");
            } catch (SQLException refusal) {
                System.out.println("refusal=" + refusal.getMessage().lines().findFirst().get());
                connection.rollback();
            }
            print("after", connection.createStatement().executeQuery("SELECT 7 / 2 AS half"), "half");
        }
    }

    static void print(String step, ResultSet rows, String... columns) throws SQLException {
        StringJoiner all = new StringJoiner(", ");
        while (rows.next()) {
            StringJoiner row = new StringJoiner(" ");
            for (String column : columns) row.add(rows.getString(column));
            all.add(row.toString());
        }
        System.out.println(step + "=" + all);
    }
}
