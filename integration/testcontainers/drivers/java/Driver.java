import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.testcontainers.containers.ContainerLaunchException;
import org.testcontainers.containers.GenericContainer;
import org.testcontainers.containers.Network;
import org.testcontainers.containers.output.ToStringConsumer;
import org.testcontainers.kafka.ConfluentKafkaContainer;
import org.testcontainers.kafka.KafkaContainer;
import org.testcontainers.utility.DockerImageName;

/** Starts containers with Java's three Kafka classes. The package comment in ../../doc.go describes the requests. */
public class Driver {
    private static final String TOPIC = "greetings";
    private static final String LISTENER = "kafka:19092";

    /** The three classes share no type that knows the address. */
    private record Broker(GenericContainer<?> container, Supplier<String> address) {}

    public static void main(String[] args) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            List<String> request = Arrays.asList(line.split("\t"));
            Broker broker = create(request);
            // The network is only made if a container uses it.
            try (Network network = Network.newNetwork(); GenericContainer<?> container = broker.container()) {
                if (request.contains("network")) {
                    container.withNetwork(network).withNetworkAliases("kafka");
                }
                request.stream().map(word -> word.split("=", 2)).filter(pair -> pair.length == 2)
                    .forEach(pair -> container.withEnv(pair[0], pair[1]));
                System.out.println(start(broker, request));
                input.readLine();
            }
            System.out.println("stopped");
        }
    }

    @SuppressWarnings("deprecation")
    private static Broker create(List<String> request) {
        DockerImageName image = DockerImageName.parse(request.get(0));
        boolean listener = request.contains("listener");
        if (request.contains("deprecated")) {
            var kafka = new org.testcontainers.containers.KafkaContainer(image.asCompatibleSubstituteFor("confluentinc/cp-kafka"));
            if (request.contains("kraft")) {
                kafka.withKraft();
            }
            return new Broker(listener ? kafka.withListener(() -> LISTENER) : kafka, kafka::getBootstrapServers);
        }
        if (request.contains("confluent")) {
            var kafka = new ConfluentKafkaContainer(image.asCompatibleSubstituteFor("confluentinc/cp-kafka"));
            return new Broker(listener ? kafka.withListener(LISTENER) : kafka, kafka::getBootstrapServers);
        }
        var kafka = new KafkaContainer(image.asCompatibleSubstituteFor("apache/kafka"));
        return new Broker(listener ? kafka.withListener(LISTENER) : kafka, kafka::getBootstrapServers);
    }

    private static String start(Broker broker, List<String> request) throws Exception {
        // The module waits out its time even for a container that has ended. The limit is shared by containers, so it is always set.
        boolean fails = request.contains("fails");
        broker.container().withStartupTimeout(Duration.ofSeconds(fails ? 10 : 60));
        var log = new ToStringConsumer();
        if (fails) {
            broker.container().withLogConsumer(log);
        }

        long begin = System.nanoTime();
        try {
            broker.container().start();
        } catch (ContainerLaunchException e) {
            return ("failed " + e + " " + e.getCause() + " " + log.toUtf8String()).replace('\n', ' ');
        }
        long started = System.nanoTime();
        long acknowledged = request.contains("empty") ? started : produceAndConsume(broker.address().get(), request.contains("sasl"));
        return "started " + broker.container().getContainerId() + " " + (started - begin) / 1e6 + " " + (acknowledged - begin) / 1e6;
    }

    /** Returns when the record was acknowledged. */
    private static long produceAndConsume(String address, boolean sasl) throws Exception {
        Map<String, Object> settings = new HashMap<>(Map.of("bootstrap.servers", address));
        if (sasl) {
            settings.putAll(Map.of("security.protocol", "SASL_PLAINTEXT", "sasl.mechanism", "PLAIN", "sasl.jaas.config",
                "org.apache.kafka.common.security.plain.PlainLoginModule required username=\"app\" password=\"app-secret\";"));
        }
        long acknowledged;
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            producer.send(new ProducerRecord<>(TOPIC, "hello")).get();
            acknowledged = System.nanoTime();
        }

        settings.putAll(Map.of("group.id", "readers", "auto.offset.reset", "earliest"));
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(TOPIC));
            ConsumerRecords<String, String> records = consumer.poll(Duration.ofMinutes(1));
            if (records.count() != 1 || !records.iterator().next().value().equals("hello")) {
                throw new IllegalStateException("read " + records.count() + " records, and not just the one written");
            }
            consumer.commitSync();
        }
        return acknowledged;
    }
}
