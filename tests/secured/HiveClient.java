import java.security.PrivilegedExceptionAction;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.HiveMetaStoreClient;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.alias.CredentialProvider;
import org.apache.hadoop.security.alias.CredentialProviderFactory;
import org.apache.hadoop.security.token.Token;
import org.apache.hadoop.security.token.TokenIdentifier;

/**
 * Lists the partitions of sales.events with HiveMetaStoreClient, once for each login, and prints
 * their count. Each argument is either a setting (KEY=VALUE) or a login: "keytab PRINCIPAL FILE",
 * "token ENCODED_TOKEN" or "password USER PASSWORD".
 */
public class HiveClient {
  public static void main(String[] arguments) throws Exception {
    HiveConf baseConf = new HiveConf();
    baseConf.set("hive.metastore.connect.retries", "1");
    baseConf.set("hive.metastore.client.connect.retry.delay", "0s");
    for (String argument : arguments) {
      if (argument.matches("(?s)[\\w.]+=.*")) {
        baseConf.set(argument.split("=", 2)[0], argument.split("=", 2)[1]);
        continue;
      }
      HiveConf conf = new HiveConf(baseConf);
      PrivilegedExceptionAction<Integer> action = () -> countPartitions(conf);
      UserGroupInformation user = logIn(conf, argument.split(" ", 3));
      try {
        System.out.println("result: " + user.doAs(action));
      } catch (Exception error) {
        error.printStackTrace();
        System.out.println("result: failed");
      }
    }
    System.exit(0);
  }

  private static UserGroupInformation logIn(HiveConf conf, String[] login) throws Exception {
    if (login[0].equals("keytab")) {
      return UserGroupInformation.loginUserFromKeytabAndReturnUGI(login[1], login[2]);
    }
    UserGroupInformation user = UserGroupInformation.createRemoteUser("nobody");
    if (login[0].equals("token")) {
      Token<TokenIdentifier> token = new Token<>();
      token.decodeFromUrlString(login[1]);
      token.setService(new Text("metastore"));
      user.addToken(token);
      conf.set("hive.metastore.token.signature", "metastore");
    } else {
      conf.set("hive.metastore.client.auth.mode", "PLAIN");
      conf.set("hive.metastore.client.plain.username", login[1]);
      // Hive reads the password only from a credential provider.
      String storePath = System.getProperty("java.io.tmpdir") + "/" + System.nanoTime() + ".jceks";
      conf.set(CredentialProviderFactory.CREDENTIAL_PROVIDER_PATH, "localjceks://file" + storePath);
      CredentialProvider provider = CredentialProviderFactory.getProviders(conf).get(0);
      provider.createCredentialEntry(login[1], login[2].toCharArray());
      provider.flush();
    }
    return user;
  }

  private static int countPartitions(HiveConf conf) throws Exception {
    HiveMetaStoreClient client = new HiveMetaStoreClient(conf);
    try {
      // This request is larger than one SASL buffer.
      client.getDatabases("x".repeat(200_000));
      return client.listPartitions("sales", "events", (short) -1).size();
    } finally {
      client.close();
    }
  }
}
