import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hive.metastore.DefaultMetaStoreFilterHookImpl;
import org.apache.hadoop.hive.metastore.api.NoSuchObjectException;
import org.apache.hadoop.hive.metastore.api.Partition;
import org.apache.hadoop.hive.metastore.api.PartitionSpec;
import org.apache.hadoop.hive.metastore.api.Table;
import org.apache.hadoop.hive.metastore.api.TableMeta;
import org.apache.hadoop.security.UserGroupInformation;

/** Hides from bob every table whose name starts with "secret", and its partitions. */
public class HidingFilterHook extends DefaultMetaStoreFilterHookImpl {
  public HidingFilterHook(Configuration conf) {
    super(conf);
  }

  private static boolean isHidden(String table) {
    try {
      return UserGroupInformation.getCurrentUser().getShortUserName().equals("bob")
          && table.regionMatches(true, 0, "secret", 0, "secret".length());
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private static <T> List<T> filterVisible(List<T> items, Function<T, String> getTableName) {
    List<T> visibleItems = new ArrayList<>(items);
    visibleItems.removeIf(item -> isHidden(getTableName.apply(item)));
    return visibleItems;
  }

  private static <T> T requireVisible(T item, String table) throws NoSuchObjectException {
    if (isHidden(table)) {
      throw new NoSuchObjectException(table + " is hidden");
    }
    return item;
  }

  @Override
  public List<String> filterTableNames(String catalog, String database, List<String> names) {
    return filterVisible(names, name -> name);
  }

  // Releases differ in which of these two they declare and call.
  public List<TableMeta> filterTableMetas(List<TableMeta> tables) {
    return filterVisible(tables, TableMeta::getTableName);
  }

  public List<TableMeta> filterTableMetas(String catalog, String database, List<TableMeta> tables) {
    return filterTableMetas(tables);
  }

  @Override
  public Table filterTable(Table table) throws NoSuchObjectException {
    return requireVisible(table, table.getTableName());
  }

  @Override
  public List<Table> filterTables(List<Table> tables) {
    return filterVisible(tables, Table::getTableName);
  }

  @Override
  public Partition filterPartition(Partition partition) throws NoSuchObjectException {
    return requireVisible(partition, partition.getTableName());
  }

  @Override
  public List<Partition> filterPartitions(List<Partition> partitions) {
    return filterVisible(partitions, Partition::getTableName);
  }

  @Override
  public List<PartitionSpec> filterPartitionSpecs(List<PartitionSpec> specs) {
    return filterVisible(specs, PartitionSpec::getTableName);
  }

  @Override
  public List<String> filterPartitionNames(
      String catalog, String database, String table, List<String> names) {
    return filterVisible(names, name -> table);
  }
}
