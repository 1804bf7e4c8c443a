import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.lang.reflect.Field;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;

/** Accumulates the time spent in a metastore client. Hive's own timer counts whole milliseconds. */
public final class CallTimer implements InvocationHandler {
    private static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();

    private final Object hive;
    private final Field field;
    private final Object client;
    private final Object wrapper;
    private final AtomicLong elapsedNanos = new AtomicLong();
    private final Map<String, Long> waitingNanos = new ConcurrentHashMap<>();

    /** Installs this timer between a `ql.metadata.Hive` and its client. */
    public CallTimer(Object hive) throws ReflectiveOperationException {
        this.hive = hive;
        field = hive.getClass().getDeclaredField("metaStoreClient");
        field.setAccessible(true);
        client = field.get(hive);
        Class<?> type = field.getType();
        wrapper = Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, this);
        field.set(hive, wrapper);
    }

    /** Returns false if Hive has replaced its client, so that some calls were not timed. */
    public boolean uninstall() throws ReflectiveOperationException {
        if (field.get(hive) != wrapper) {
            return false;
        }
        field.set(hive, client);
        return true;
    }

    @Override
    public Object invoke(Object proxy, Method method, Object[] arguments) throws Throwable {
        // Hive calls this before each use of its client. It compares settings, and sends nothing.
        boolean isTimed = !method.getName().equals("isCompatibleWith");
        long startNanos = System.nanoTime();
        long startCpuNanos = THREADS.getCurrentThreadCpuTime();
        try {
            return method.invoke(client, arguments);
        } catch (InvocationTargetException error) {
            throw error.getCause();
        } finally {
            if (isTimed) {
                long cpuNanos = THREADS.getCurrentThreadCpuTime() - startCpuNanos;
                long durationNanos = System.nanoTime() - startNanos;
                elapsedNanos.addAndGet(durationNanos);
                waitingNanos.merge(method.getName(), durationNanos - cpuNanos, Long::sum);
            }
        }
    }

    public long getElapsedNanos() {
        return elapsedNanos.get();
    }

    /** For each method, the time in which its thread was not running. */
    public Map<String, Long> getWaitingNanos() {
        return waitingNanos;
    }
}
