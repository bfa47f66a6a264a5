import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.server.config.AbstractKafkaConfig;

/** Prints each of a Kafka broker's settings as KEY=DEFAULT, or as KEY if it has no default. */
public class BrokerDefaults {
    public static void main(String[] arguments) {
        for (var key : AbstractKafkaConfig.CONFIG_DEF.configKeys().values()) {
            String value = key.hasDefault() ? ConfigDef.convertToString(key.defaultValue, key.type) : null;
            System.out.println(value == null ? key.name : key.name + "=" + value);
        }
    }
}
