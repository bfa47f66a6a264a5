import java.io.IOException;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Sends numbered records until its input ends. history.py describes what it prints.
 *
 * <p>Arguments: SERVERS TOPIC NAME [KEY=VALUE]...
 */
public class CountingProducer {
    public static void main(String[] arguments) throws InterruptedException {
        var untilEndOfInput = new Thread(() -> {
            try {
                System.in.readAllBytes();
            } catch (IOException error) {
                throw new IllegalStateException(error);
            }
        });
        untilEndOfInput.start();
        Map<String, Object> settings = new HashMap<>(Map.of("bootstrap.servers", arguments[0]));
        for (String setting : Arrays.copyOfRange(arguments, 3, arguments.length)) {
            settings.put(setting.split("=")[0], setting.split("=")[1]);
        }
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (long number = 0; untilEndOfInput.isAlive(); number++) {
                String value = arguments[2] + "-" + number;
                producer.send(new ProducerRecord<>(arguments[1], value, value), (stored, error) -> System.out.println(
                        error == null
                                ? "acked " + stored.partition() + " " + stored.offset() + " " + value
                                : "failed " + value + " " + error));
                Thread.sleep(5);
            }
        }
    }
}
