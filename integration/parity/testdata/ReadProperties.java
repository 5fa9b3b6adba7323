import java.io.IOException;
import java.io.StringReader;
import java.util.Properties;

/** Prints every text of up to four characters with its keys and values. Bars separate them, and N and R stand for line ends. */
public class ReadProperties {
    public static void main(String[] args) throws IOException {
        var out = new StringBuilder();
        read("", out);
        System.out.print(out);
    }

    static void read(String text, StringBuilder out) throws IOException {
        var properties = new Properties();
        properties.load(new StringReader(text));
        var line = new StringBuilder(text);
        properties.forEach((key, value) -> line.append("|" + key + "|" + value));
        out.append(line.toString().replace('\n', 'N').replace('\r', 'R')).append('\n');
        if (text.length() < 4) {
            for (char next : "a=: \\#\n\r".toCharArray()) {
                read(text + next, out);
            }
        }
    }
}
