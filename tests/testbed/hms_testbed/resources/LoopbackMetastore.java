import java.lang.reflect.Field;
import java.net.InetAddress;
import java.net.InetSocketAddress;

/**
 * Starts the metastore on loopback. Hive 2.3 and 3.1 always bind the wildcard address, so this
 * replaces the JVM's cached wildcard address first.
 */
public class LoopbackMetastore {
  public static void main(String[] args) throws ReflectiveOperationException {
    Field providerField = InetAddress.class.getDeclaredField("impl");
    providerField.setAccessible(true);
    Object provider = providerField.get(null);
    Field wildcard = provider.getClass().getDeclaredField("anyLocalAddress");
    wildcard.setAccessible(true);
    wildcard.set(provider, InetAddress.getLoopbackAddress());
    if (!new InetSocketAddress(0).getAddress().isLoopbackAddress()) {
      throw new IllegalStateException("this JVM would let the metastore bind every interface");
    }
    Class.forName("org.apache.hadoop.hive.metastore.HiveMetaStore")
        .getMethod("main", String[].class)
        .invoke(null, (Object) args);
  }
}
