import java.util.Map;
import java.util.TreeMap;

import kafka.server.KafkaConfig;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.coordinator.group.GroupConfig;
import org.apache.kafka.server.config.DynamicConfig;
import org.apache.kafka.storage.internals.log.LogConfig;

/** Prints a line for each of Kafka's settings: resource, name, whether it can be altered, and its default if it has one. */
public class Settings {
    public static void main(String[] args) {
        var broker = new TreeMap<>(KafkaConfig.configDef().configKeys());
        broker.putAll(DynamicConfig.Broker.configKeys());
        print("broker", broker);
        print("topic", LogConfig.configKeys());
        print("group", GroupConfig.CONFIG_DEF.configKeys());
    }

    static void print(String resource, Map<String, ConfigDef.ConfigKey> keys) {
        for (var key : new TreeMap<>(keys).values()) {
            boolean live = !resource.equals("broker") || !DynamicConfig.Broker.nonDynamicProps().contains(key.name);
            String value = key.hasDefault() && key.defaultValue != null ? "\t" + ConfigDef.convertToString(key.defaultValue, key.type) : "";
            System.out.println(resource + "\t" + key.name + "\t" + live + value);
        }
    }
}
