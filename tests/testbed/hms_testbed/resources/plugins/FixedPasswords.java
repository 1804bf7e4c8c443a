import javax.security.sasl.AuthenticationException;
import org.apache.hadoop.hive.metastore.MetaStorePasswdAuthenticationProvider;

/** A substitute for LDAP: each password is the user name followed by "-password". */
public class FixedPasswords implements MetaStorePasswdAuthenticationProvider {
  @Override
  public void authenticate(String user, String password) throws AuthenticationException {
    if (!password.equals(user + "-password")) {
      throw new AuthenticationException("Invalid credentials");
    }
  }
}
