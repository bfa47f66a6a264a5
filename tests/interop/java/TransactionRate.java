import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Takes ADDRESS TOPIC PARTITIONS PRODUCERS MILLISECONDS. Each producer commits one transaction after
 * another, for twice that time. It prints their rate in the second half, once a reader of committed
 * records has got every record.
 */
public class TransactionRate {
    static final int RECORDS = 12, PARTITIONS_EACH = 3, RECORD_BYTES = 100;
    static final AtomicLong committed = new AtomicLong();
    static volatile boolean running = true;

    public static void main(String[] arguments) throws Exception {
        String address = arguments[0], topic = arguments[1];
        var partitions = IntStream.range(0, Integer.parseInt(arguments[2]))
            .mapToObj(index -> new TopicPartition(topic, index)).toList();
        var bytes = new ByteArrayDeserializer();
        Map<String, Object> settings =
            Map.of("bootstrap.servers", address, "isolation.level", "read_committed");
        var reader = new KafkaConsumer<>(settings, bytes, bytes);
        reader.assign(partitions);
        reader.endOffsets(partitions).forEach(reader::seek);

        var threads = Executors.newCachedThreadPool();
        var producers = IntStream.range(0, Integer.parseInt(arguments[3]))
            .mapToObj(index -> threads.submit((Callable<Void>) () -> produce(address, partitions, index)))
            .toList();
        threads.shutdown();
        Thread.sleep(Long.parseLong(arguments[4]));
        long before = committed.get(), started = System.nanoTime();
        Thread.sleep(Long.parseLong(arguments[4]));
        double rate = (committed.get() - before) * 1e9 / (System.nanoTime() - started);
        running = false;
        for (var producer : producers) {
            producer.get();
        }

        long read = 0, expected = committed.get() * RECORDS, deadline = System.nanoTime() + 60_000_000_000L;
        while (read < expected && System.nanoTime() < deadline) {
            read += reader.poll(Duration.ofMillis(100)).count();
        }
        reader.close();
        if (read != expected) {
            throw new IllegalStateException("read " + read + " records of " + expected);
        }
        System.out.println("rate " + rate);
    }

    static Void produce(String address, List<TopicPartition> partitions, int index) {
        var bytes = new ByteArraySerializer();
        Map<String, Object> settings =
            Map.of("bootstrap.servers", address, "transactional.id", "rate-" + index);
        try (var producer = new KafkaProducer<>(settings, bytes, bytes)) {
            producer.initTransactions();
            for (int first = index; running; first++) {
                producer.beginTransaction();
                for (int record = 0; record < RECORDS; record++) {
                    var to = partitions.get((first + record % PARTITIONS_EACH) % partitions.size());
                    producer.send(new ProducerRecord<>(to.topic(), to.partition(), null, new byte[RECORD_BYTES]));
                }
                // On one CPU the producer may otherwise send EndTxn ahead of the records.
                producer.flush();
                producer.commitTransaction();
                committed.incrementAndGet();
            }
        }
        return null;
    }
}
