import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.FutureTask;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * The consume command that groups.py describes, with settings as further KEY=VALUE arguments. It
 * reports its rebalances too. A topic that starts with ^ is a regular expression for the broker.
 */
public class GroupMember implements ConsumerRebalanceListener {
    public static void main(String[] arguments) {
        Map<String, Object> settings = new HashMap<>(Map.of(
            "bootstrap.servers", arguments[1],
            "group.id", arguments[3],
            "auto.offset.reset", "earliest"));
        for (String setting : List.of(arguments).subList(4, arguments.length)) {
            settings.put(setting.split("=", 2)[0], setting.split("=", 2)[1]);
        }
        var input = new FutureTask<>(System.in::readAllBytes);
        var reader = new Thread(input);
        reader.setDaemon(true);
        reader.start();
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, text, text)) {
            if (arguments[2].startsWith("^")) {
                consumer.subscribe(new SubscriptionPattern(arguments[2]), new GroupMember());
            } else {
                consumer.subscribe(List.of(arguments[2]), new GroupMember());
            }
            while (!input.isDone()) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    System.out.println("record " + record.partition() + " " + record.offset()
                        + " " + record.key() + " " + record.value());
                }
            }
        }
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        partitions.forEach(each -> System.out.println("assigned " + each.partition()));
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        partitions.forEach(each -> System.out.println("revoked " + each.partition()));
    }
}
