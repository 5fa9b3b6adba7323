import java.util.Properties;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.processor.StateRestoreListener;

/** A Streams application that emits a running count of each value: Counts BOOTSTRAP INPUT OUTPUT STATE_DIR. */
public class Counts implements StateRestoreListener {
    public static void main(String[] args) {
        var settings = new Properties();
        settings.put("application.id", "counts");
        settings.put("bootstrap.servers", args[0]);
        settings.put("state.dir", args[3]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        settings.put("statestore.cache.max.bytes", 0); // With no cache, each input gives an output.
        settings.put("consumer.session.timeout.ms", 10_000); // A killed instance holds its tasks for this long.

        var builder = new StreamsBuilder();
        builder.<String, String>stream(args[1])
            .groupBy((key, value) -> value)
            .count(Materialized.as("totals"))
            .toStream()
            .mapValues(count -> count.toString())
            .to(args[2]);

        var streams = new KafkaStreams(builder.build(), settings);
        streams.setGlobalStateRestoreListener(new Counts());
        streams.setStateListener((now, before) -> {
            if (now == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        streams.start();
    }

    @Override
    public void onRestoreStart(TopicPartition changelog, String store, long from, long to) {}

    @Override
    public void onBatchRestored(TopicPartition changelog, String store, long offset, long records) {}

    @Override
    public void onRestoreEnd(TopicPartition changelog, String store, long records) {
        System.out.println("restored " + records);
    }
}
