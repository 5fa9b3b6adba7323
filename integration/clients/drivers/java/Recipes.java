import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Three common uses of a consumer: Recipes NAME BOOTSTRAP TOPIC COUNT ARGUMENT. Each ends after COUNT records. */
public class Recipes {
    static final Duration POLL = Duration.ofMillis(100);

    public static void main(String[] args) throws Exception {
        String recipe = args[0], bootstrap = args[1], argument = args[4];
        int count = Integer.parseInt(args[3]);
        Map<String, Object> settings = new HashMap<>(Map.of(
            "bootstrap.servers", bootstrap, "group.id", recipe, "auto.offset.reset", "earliest", "enable.auto.commit", false));
        if (recipe.equals("pool")) {
            settings.put("max.poll.records", argument);
        }
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(args[2]));
            switch (recipe) {
                case "timeout" -> timeOutOrders(consumer, count, Long.parseLong(argument));
                case "pool" -> feedPool(consumer, count);
                case "forward" -> forward(consumer, count, bootstrap, argument);
                default -> throw new IllegalArgumentException(recipe);
            }
        }
    }

    /** Handles each order once it is timeoutMs old. A partition waits, paused, at its first order that is not due. */
    static void timeOutOrders(KafkaConsumer<String, String> consumer, int count, long timeoutMs) {
        Map<TopicPartition, Long> due = new HashMap<>();
        while (count > 0) {
            consumer.resume(consumer.paused().stream().filter(p -> due.get(p) <= System.currentTimeMillis()).toList());
            var records = consumer.poll(POLL);
            for (TopicPartition partition : records.partitions()) {
                for (var order : records.records(partition)) {
                    long now = System.currentTimeMillis();
                    if (now < order.timestamp() + timeoutMs) {
                        due.put(partition, order.timestamp() + timeoutMs);
                        consumer.pause(List.of(partition));
                        consumer.seek(partition, order.offset());
                        System.out.println("paused");
                        break;
                    }
                    System.out.println("expired " + order.value() + " " + now);
                    consumer.commitSync(Map.of(partition, new OffsetAndMetadata(order.offset() + 1)));
                    count--;
                }
            }
        }
    }

    /** Hands each poll to a pool of workers, and commits when all have finished. */
    static void feedPool(KafkaConsumer<String, String> consumer, int count) throws Exception {
        var pool = Executors.newFixedThreadPool(8);
        try {
            while (count > 0) {
                List<Callable<String>> jobs = new ArrayList<>();
                consumer.poll(POLL).forEach(record -> jobs.add(record::value));
                for (Future<String> result : pool.invokeAll(jobs)) {
                    System.out.println("done " + result.get());
                }
                consumer.commitSync();
                System.out.println("poll " + jobs.size());
                count -= jobs.size();
            }
        } finally {
            pool.shutdown();
        }
    }

    /** Copies a backlog to another topic, and commits only what has been acknowledged there. */
    static void forward(KafkaConsumer<String, String> consumer, int count, String bootstrap, String target) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", bootstrap);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            while (count > 0) {
                List<Future<?>> sent = new ArrayList<>();
                consumer.poll(POLL).forEach(r -> sent.add(producer.send(new ProducerRecord<>(target, r.key(), r.value()))));
                for (Future<?> result : sent) {
                    result.get();
                }
                consumer.commitSync();
                count -= sent.size();
            }
        }
    }
}
