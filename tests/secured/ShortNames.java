import java.io.IOException;
import org.apache.hadoop.security.authentication.util.KerberosName;

/**
 * Prints the short name that Hadoop derives from each principal, or "-" if it derives none. The
 * arguments are the auth_to_local rules, followed by the principals.
 */
public class ShortNames {
  public static void main(String[] arguments) {
    KerberosName.setRules(arguments[0]);
    for (int index = 1; index < arguments.length; index++) {
      try {
        System.out.println("result: " + new KerberosName(arguments[index]).getShortName());
      } catch (IOException | IllegalArgumentException error) {
        System.out.println("result: -");
      }
    }
  }
}
