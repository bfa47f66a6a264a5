import java.io.IOException;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Sends numbered records until its input ends. history.py describes what it prints. */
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
        // Short requests are given up and sent again, which is how a record could be doubled.
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", arguments[0], "request.timeout.ms", 2000, "delivery.timeout.ms", 40_000);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (long number = 0; untilEndOfInput.isAlive(); number++) {
                String value = "java-" + number;
                producer.send(new ProducerRecord<>(arguments[1], value, value), (stored, error) -> System.out.println(
                        error == null
                                ? "acked " + stored.partition() + " " + stored.offset() + " " + value
                                : "failed " + value + " " + error));
                Thread.sleep(5);
            }
        }
    }
}
