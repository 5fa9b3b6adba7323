import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** A Flink job that copies a topic exactly once: Copy BOOTSTRAP INPUT OUTPUT CHECKPOINT_DIR [CHECKPOINT_TO_RESTORE]. */
public class Copy {
    public static void main(String[] args) throws Exception {
        var settings = Configuration.fromMap(Map.of(
            "execution.checkpointing.interval", "2s",
            "execution.checkpointing.dir", "file://" + args[3],
            "execution.checkpointing.externalized-checkpoint-retention", "RETAIN_ON_CANCELLATION",
            "restart-strategy.type", "none", // An error from the broker ends the job.
            "jobmanager.bind-host", "127.0.0.1",
            "taskmanager.bind-host", "127.0.0.1",
            "rest.bind-address", "127.0.0.1"));
        if (args.length > 4) {
            settings.setString("execution.state-recovery.path", "file://" + args[4]);
        }
        var source = KafkaSource.<String>builder()
            .setBootstrapServers(args[0])
            .setTopics(args[1])
            .setGroupId("flink")
            .setValueOnlyDeserializer(new SimpleStringSchema())
            .build();
        var sink = KafkaSink.<String>builder()
            .setBootstrapServers(args[0])
            .setRecordSerializer(KafkaRecordSerializationSchema.builder()
                .setTopic(args[2])
                .setValueSerializationSchema(new SimpleStringSchema())
                .build())
            .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
            .setTransactionalIdPrefix("flink")
            .setProperty("transaction.timeout.ms", "900000") // Flink's default of an hour is above the broker's limit.
            .build();
        var env = StreamExecutionEnvironment.createLocalEnvironment(2, settings);
        env.fromSource(source, WatermarkStrategy.noWatermarks(), "input").sinkTo(sink);
        env.execute();
    }
}
