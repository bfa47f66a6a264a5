import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Takes ADDRESS TOPIC TRANSACTIONAL_ID. Each input line is `commit`, `abort` or `leave`, and then the
 * values of one transaction.
 */
public class Transactor {
    public static void main(String[] arguments) throws Exception {
        var text = new StringSerializer();
        Map<String, Object> settings =
            Map.of("bootstrap.servers", arguments[0], "transactional.id", arguments[2]);
        var producer = new KafkaProducer<>(settings, text, text);
        producer.initTransactions();
        for (String line : new BufferedReader(new InputStreamReader(System.in)).lines().toList()) {
            String[] words = line.split(" ");
            producer.beginTransaction();
            for (int index = 1; index < words.length; index++) {
                producer.send(new ProducerRecord<>(arguments[1], words[index])).get();
            }
            switch (words[0]) {
                case "commit" -> producer.commitTransaction();
                case "abort" -> producer.abortTransaction();
                default -> Runtime.getRuntime().halt(0);
            }
        }
        producer.close();
    }
}
