package driver;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.support.Acknowledgment;
import sun.misc.Signal;

/**
 * The driver for Spring Boot. doc.go describes the command line. One more argument chooses the style:
 * "sync" or "async" for KafkaTemplate, "manual" or "auto" for how the listener's offsets are committed.
 */
@EnableAutoConfiguration
public class SpringDriver {
    public static void main(String[] args) throws Exception {
        String style = args[4];
        var app = new SpringApplication(SpringDriver.class);
        app.setDefaultProperties(Map.of(
            "spring.main.banner-mode", "off",
            "spring.kafka.bootstrap-servers", args[1],
            "spring.kafka.consumer.auto-offset-reset", "earliest",
            "spring.kafka.consumer.enable-auto-commit", style.equals("auto"),
            "spring.kafka.listener.ack-mode", style.equals("manual") ? "manual" : "batch",
            args[0].equals("produce") ? "spring.kafka.producer.compression-type" : "spring.kafka.consumer.group-id", args[3],
            "topics", args[2],
            "style", style));
        var context = app.run();
        if (args[0].equals("produce")) {
            try (context) {
                produce(context.getBean(KafkaTemplate.class), args[2], style.equals("sync"));
            }
        } else {
            Signal.handle(new Signal("TERM"), signal -> System.exit(0)); // Spring's shutdown hook closes the listener.
        }
    }

    static void produce(KafkaTemplate<String, String> template, String topic, boolean sync) throws Exception {
        var in = new BufferedReader(new InputStreamReader(System.in));
        List<CompletableFuture<?>> sent = new ArrayList<>();
        for (String line; (line = in.readLine()) != null; ) {
            String[] fields = line.split("\t");
            var record = new ProducerRecord<>(topic, fields[0], fields[1]);
            record.headers().add("origin", "test".getBytes());
            var result = template.send(record);
            if (sync) {
                result.get();
            }
            sent.add(result);
        }
        sent.forEach(CompletableFuture::join);
    }

    @KafkaListener(topics = "#{'${topics}'.split(',')}", autoStartup = "#{'${style}' == 'manual'}")
    public void acknowledged(ConsumerRecord<String, String> record, Acknowledgment ack) {
        show(record);
        ack.acknowledge();
    }

    @KafkaListener(topics = "#{'${topics}'.split(',')}", autoStartup = "#{'${style}' == 'auto'}")
    public void show(ConsumerRecord<String, String> r) {
        var headers = new StringJoiner(",");
        r.headers().forEach(h -> headers.add(h.key() + "=" + new String(h.value())));
        System.out.println(String.join("\t", r.topic(), "" + r.partition(), "" + r.offset(), r.key(), r.value(), headers.toString()));
    }
}
