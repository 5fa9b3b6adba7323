import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;
import sun.misc.Signal;

/** A member of a share group: Worker BOOTSTRAP TOPIC GROUP. It prints each delivery's offset, count and verdict. */
public class Worker {
    public static void main(String[] args) {
        var stopping = new AtomicBoolean();
        Signal.handle(new Signal("TERM"), signal -> stopping.set(true));
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0], "group.id", args[2], "share.acknowledgement.mode", "explicit");
        try (var consumer = new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(args[1]));
            while (!stopping.get()) {
                for (var job : consumer.poll(Duration.ofMillis(200))) {
                    short count = job.deliveryCount().orElseThrow();
                    // Every job is released once, so that the test sees each of them delivered again.
                    var finalVerdict = job.value().equals("poison") ? AcknowledgeType.REJECT : AcknowledgeType.ACCEPT;
                    var verdict = count == 1 ? AcknowledgeType.RELEASE : finalVerdict;
                    consumer.acknowledge(job, verdict);
                    System.out.println(job.offset() + " " + count + " " + verdict.name().toLowerCase(Locale.ROOT));
                }
                consumer.commitSync().values().forEach(failure -> failure.ifPresent(e -> { throw e; }));
            }
        }
    }
}
