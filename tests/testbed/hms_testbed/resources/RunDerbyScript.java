import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.sql.Statement;

/** Runs the NUL-separated statements on standard input as one transaction on a Derby database. */
public class RunDerbyScript {
  private static final String CLEAN_SHUTDOWN_STATE = "08006";

  public static void main(String[] args) throws Exception {
    String url = args[0];
    String script = new String(System.in.readAllBytes(), StandardCharsets.UTF_8);
    try (Connection connection = DriverManager.getConnection(url + ";create=true");
        Statement statement = connection.createStatement()) {
      connection.setAutoCommit(false);
      for (String sql : script.split("\0")) {
        try {
          statement.execute(sql);
        } catch (SQLException failure) {
          connection.rollback();
          throw new SQLException("statement failed: " + sql, failure);
        }
      }
      connection.commit();
    } finally {
      shutDown(url);
    }
  }

  private static void shutDown(String url) throws SQLException {
    try {
      DriverManager.getConnection(url + ";shutdown=true");
    } catch (SQLException shutdownError) {
      if (!CLEAN_SHUTDOWN_STATE.equals(shutdownError.getSQLState())) {
        throw shutdownError;
      }
    }
  }
}
