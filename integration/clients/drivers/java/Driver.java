import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import sun.misc.Signal;

/** The driver for the Java client, old and new. doc.go describes the command line; KEY=VALUE settings may follow. */
public class Driver {
    public static void main(String[] args) throws Exception {
        Map<String, Object> settings = new HashMap<>(Map.of("bootstrap.servers", args[1]));
        for (int i = 4; i < args.length; i++) {
            String[] pair = args[i].split("=");
            settings.put(pair[0], pair[1]);
        }
        if (System.getenv("LOGIN") != null) {
            settings.putAll(login(System.getenv("LOGIN").split(" ")));
        }
        if (args[0].equals("produce")) {
            settings.put("compression.type", args[3]);
            produce(settings, args[2]);
        } else {
            settings.put("group.id", args[3]);
            settings.put("auto.offset.reset", "earliest");
            consume(settings, List.of(args[2].split(",")));
        }
    }

    static Map<String, String> login(String[] login) {
        String module = login[0].equals("PLAIN") ? "plain.PlainLoginModule" : "scram.ScramLoginModule";
        String jaas = "org.apache.kafka.common.security.%s required username=\"%s\" password=\"%s\";".formatted(module, login[1], login[2]);
        return Map.of("security.protocol", "SASL_SSL", "sasl.mechanism", login[0], "sasl.jaas.config", jaas,
            "ssl.truststore.type", "PEM", "ssl.truststore.location", login[3]);
    }

    static void produce(Map<String, Object> settings, String topic) throws Exception {
        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            List<Future<?>> sent = new ArrayList<>();
            for (String line; (line = in.readLine()) != null; ) {
                String[] fields = line.split("\t");
                var record = new ProducerRecord<>(topic, fields[0], fields[1]);
                record.headers().add("origin", "test".getBytes());
                sent.add(producer.send(record));
            }
            for (Future<?> result : sent) {
                result.get();
            }
        }
    }

    static void consume(Map<String, Object> settings, List<String> topics) {
        var stopping = new AtomicBoolean();
        Signal.handle(new Signal("TERM"), signal -> stopping.set(true));
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(topics);
            while (!stopping.get()) {
                consumer.poll(Duration.ofMillis(200)).forEach(Driver::show);
            }
        }
    }

    static void show(ConsumerRecord<String, String> r) {
        var headers = new StringJoiner(",");
        r.headers().forEach(h -> headers.add(h.key() + "=" + new String(h.value())));
        System.out.println(String.join("\t", r.topic(), "" + r.partition(), "" + r.offset(), r.key(), r.value(), headers.toString()));
    }
}
