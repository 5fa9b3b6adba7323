import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HexFormat;
import org.apache.avro.Schema;
import org.apache.avro.SchemaCompatibility;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.BinaryEncoder;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;
import org.apache.avro.util.RandomData;

/**
 * Judges the pairs of schemas in a file, which has a reader and a writer on each line. For each it prints the verdict, the writer's text,
 * why the reader failed on the writer's data or "read", and that data in hex. Tabs part the columns.
 */
public class AvroJudge {
    public static void main(String[] args) throws IOException {
        StringBuilder out = new StringBuilder();
        long seed = 0;
        for (String line : Files.readAllLines(Path.of(args[0]))) {
            String[] texts = line.split("\t");
            Schema reader = new Schema.Parser().parse(texts[0]);
            Schema writer = new Schema.Parser().parse(texts[1]);
            String outcome = "read";
            StringBuilder data = new StringBuilder();
            for (Object value : new RandomData(writer, 3, seed++)) {
                byte[] bytes = encode(writer, value);
                data.append('\t').append(HexFormat.of().formatHex(bytes));
                try {
                    new GenericDatumReader<Object>(writer, reader).read(null, DecoderFactory.get().binaryDecoder(bytes, null));
                } catch (IOException | RuntimeException e) {
                    outcome = e.toString().replaceAll("\\s+", " ");
                }
            }
            out.append(SchemaCompatibility.checkReaderWriterCompatibility(reader, writer).getType());
            out.append('\t').append(writer).append('\t').append(outcome).append(data).append('\n');
        }
        System.out.print(out);
    }

    private static byte[] encode(Schema schema, Object value) throws IOException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        BinaryEncoder encoder = EncoderFactory.get().directBinaryEncoder(bytes, null);
        new GenericDatumWriter<Object>(schema).write(value, encoder);
        return bytes.toByteArray();
    }
}
