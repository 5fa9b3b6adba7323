import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.util.Arrays;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs Kafka's tools, unchanged, one after another in this JVM, which saves a start for each.
 * A line of input is a class and its arguments, separated by tabs. The tool's output follows, then "exit STATUS".
 */
public class Tools {
    static Integer status; // It is that of the first exit, since a tool may catch Exited and exit again.

    static class Exited extends Error {}

    static void printTo(PrintStream stream) {
        System.setOut(stream);
        System.setErr(stream);
    }

    public static void main(String[] args) throws Exception {
        PrintStream out = System.out;
        Exit.setExitProcedure((code, message) -> {
            if (status == null) {
                status = code;
            }
            printTo(new PrintStream(OutputStream.nullOutputStream())); // After a real exit it would print no more.
            throw new Exited();
        });
        var in = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = in.readLine()) != null; ) {
            String[] words = line.split("\t");
            status = null;
            printTo(out);
            try {
                Object arguments = Arrays.copyOfRange(words, 1, words.length);
                Class.forName(words[0]).getMethod("main", String[].class).invoke(null, arguments);
            } catch (InvocationTargetException e) {
                if (status == null) {
                    e.getCause().printStackTrace();
                    status = 1;
                }
            }
            out.println("\nexit " + (status == null ? 0 : status));
        }
    }
}
