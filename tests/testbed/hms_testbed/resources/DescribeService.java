import java.lang.reflect.Method;
import java.lang.reflect.ParameterizedType;
import java.lang.reflect.Type;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;
import org.apache.thrift.TEnum;
import org.apache.thrift.TFieldIdEnum;
import org.apache.thrift.TUnion;

/** Prints the metastore service's methods, and every struct that they reference, as JSON. */
public class DescribeService {
  private static final String SERVICE_INTERFACE =
      "org.apache.hadoop.hive.metastore.api.ThriftHiveMetastore$Iface";

  private static final Map<Class<?>, String> SCALARS =
      Map.ofEntries(
          Map.entry(boolean.class, "bool"), Map.entry(Boolean.class, "bool"),
          Map.entry(byte.class, "byte"), Map.entry(Byte.class, "byte"),
          Map.entry(short.class, "i16"), Map.entry(Short.class, "i16"),
          Map.entry(int.class, "i32"), Map.entry(Integer.class, "i32"),
          Map.entry(long.class, "i64"), Map.entry(Long.class, "i64"),
          Map.entry(double.class, "double"), Map.entry(Double.class, "double"),
          Map.entry(ByteBuffer.class, "binary"), Map.entry(byte[].class, "binary"),
          Map.entry(String.class, "string"));

  private static final Map<String, String> structs = new TreeMap<>();

  public static void main(String[] args) throws ReflectiveOperationException {
    Map<String, String> methods = new TreeMap<>();
    for (Method method : Class.forName(SERVICE_INTERFACE).getMethods()) {
      methods.put(method.getName(), describeMethod(method));
    }
    System.out.printf(
        "{\"methods\":%s,\"structs\":%s}%n",
        formatJsonObject(methods), formatJsonObject(structs));
  }

  private static String describeMethod(Method method) throws ReflectiveOperationException {
    String prefix =
        method.getDeclaringClass().getEnclosingClass().getName() + "$" + method.getName();
    // Thrift generates no result struct for a oneway method.
    boolean oneway = DescribeService.class.getClassLoader()
        .getResource(prefix.replace('.', '/') + "_result.class") == null;
    return String.format(
        "{\"oneway\":%b,\"args\":%s,\"result\":%s}",
        oneway,
        describeFields(Class.forName(prefix + "_args")),
        oneway ? "[]" : describeFields(Class.forName(prefix + "_result")));
  }

  private static String describeFields(Class<?> struct) throws ReflectiveOperationException {
    List<TFieldIdEnum> fields = new ArrayList<>();
    for (Object field : ((Map<?, ?>) struct.getField("metaDataMap").get(null)).keySet()) {
      fields.add((TFieldIdEnum) field);
    }
    fields.sort(Comparator.comparingInt(TFieldIdEnum::getThriftFieldId));
    List<String> descriptions = new ArrayList<>();
    for (TFieldIdEnum field : fields) {
      descriptions.add(
          String.format(
              "{\"id\":%d,\"name\":\"%s\",\"type\":\"%s\"}",
              field.getThriftFieldId(),
              field.getFieldName(),
              formatThriftType(getJavaType(struct, field.getFieldName()))));
    }
    return "[" + String.join(",", descriptions) + "]";
  }

  /** The metadata omits the class of a struct that is declared after its use; Java's types do not. */
  private static Type getJavaType(Class<?> struct, String field)
      throws ReflectiveOperationException {
    if (TUnion.class.isAssignableFrom(struct)) {
      String getter = "get" + Character.toUpperCase(field.charAt(0)) + field.substring(1);
      return struct.getMethod(getter).getGenericReturnType();
    }
    return struct.getDeclaredField(field).getGenericType();
  }

  private static String formatThriftType(Type type) throws ReflectiveOperationException {
    if (type instanceof ParameterizedType container) {
      List<String> elements = new ArrayList<>();
      for (Type element : container.getActualTypeArguments()) {
        elements.add(formatThriftType(element));
      }
      String kind = ((Class<?>) container.getRawType()).getSimpleName().toLowerCase(Locale.ROOT);
      return kind + "<" + String.join(",", elements) + ">";
    }
    Class<?> typeClass = (Class<?>) type;
    if (SCALARS.containsKey(typeClass)) {
      return SCALARS.get(typeClass);
    }
    if (TEnum.class.isAssignableFrom(typeClass)) {
      return "i32";
    }
    String name = typeClass.getSimpleName();
    // The placeholder ends the recursion for structs that contain themselves.
    if (structs.putIfAbsent(name, "[]") == null) {
      structs.put(name, describeFields(typeClass));
    }
    return name;
  }

  private static String formatJsonObject(Map<String, String> members) {
    return members.entrySet().stream()
        .map(member -> "\"" + member.getKey() + "\":" + member.getValue())
        .collect(Collectors.joining(",", "{", "}"));
  }
}
