import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetOutOfRangeException;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Drives a broker with the Java producer (idempotent, as by default) and an assigned consumer. */
public class ProduceAndConsume {
    static final String TOPIC = "java";
    static final List<String> CODECS = List.of("none", "gzip", "snappy", "lz4", "zstd");
    static final int RECORDS_PER_PARTITION = 500;
    static final long FIRST_TIMESTAMP_MS = System.currentTimeMillis() - 60_000;
    static final Duration PATIENCE = Duration.ofSeconds(60);

    public static void main(String[] arguments) throws Exception {
        String bootstrap = arguments[0];
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", bootstrap))) {
            admin.createTopics(List.of(new NewTopic(TOPIC, CODECS.size(), (short) 1))).all().get();
        }
        // A partition for each codec.
        List<TopicPartition> partitions = new ArrayList<>();
        for (String codec : CODECS) {
            partitions.add(new TopicPartition(TOPIC, partitions.size()));
            produce(bootstrap, codec, partitions.size() - 1);
        }
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", bootstrap,
            "auto.offset.reset", "none",
            // Small fetches, so that the fetch session sees many incremental requests.
            "max.partition.fetch.bytes", 4096);
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, text, text)) {
            readEverything(consumer, partitions);
            for (TopicPartition partition : partitions) {
                lookUpOffsets(consumer, partition);
            }
            seekPastTheEnd(consumer, partitions.get(0));
        }
    }

    static String key(long offset) {
        return offset % 7 == 0 ? null : "key " + offset;
    }

    static String value(int partition, long offset) {
        return offset % 11 == 0 ? null : ("value " + partition + " " + offset).repeat(10);
    }

    static long timestamp(long offset) {
        return FIRST_TIMESTAMP_MS + 10 * offset;
    }

    static void produce(String bootstrap, String codec, int partition) throws Exception {
        Map<String, Object> settings =
            Map.of("bootstrap.servers", bootstrap, "compression.type", codec, "batch.size", 4096);
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(settings, text, text)) {
            List<Future<RecordMetadata>> sent = new ArrayList<>();
            for (long offset = 0; offset < RECORDS_PER_PARTITION; offset++) {
                var record = new ProducerRecord<>(
                    TOPIC, partition, timestamp(offset), key(offset), value(partition, offset));
                record.headers().add("repeated", "first".getBytes(UTF_8)).add("repeated", null);
                sent.add(producer.send(record));
            }
            for (int offset = 0; offset < sent.size(); offset++) {
                expect(codec + " acknowledgement", sent.get(offset).get().offset(), (long) offset);
            }
        }
    }

    static void readEverything(KafkaConsumer<String, String> consumer, List<TopicPartition> all) {
        consumer.assign(all);
        consumer.seekToBeginning(all);
        long[] nextOffsets = new long[all.size()];
        int remaining = all.size() * RECORDS_PER_PARTITION;
        Instant deadline = Instant.now().plus(PATIENCE);
        while (remaining > 0 && Instant.now().isBefore(deadline)) {
            for (var record : consumer.poll(Duration.ofSeconds(1))) {
                checkRecord(record, nextOffsets[record.partition()]++);
                remaining--;
            }
        }
        expect("records not received", remaining, 0);
    }

    static void checkRecord(ConsumerRecord<String, String> record, long offset) {
        expect("offset", record.offset(), offset);
        expect("key", record.key(), key(offset));
        expect("value", record.value(), value(record.partition(), offset));
        expect("timestamp", record.timestamp(), timestamp(offset));
        expect("has a leader epoch", record.leaderEpoch().isPresent(), true);
        var headers = record.headers().toArray();
        expect("header count", headers.length, 2);
        expect("first header", new String(headers[0].value(), UTF_8), "first");
        expect("second header", headers[1].value(), null);
    }

    static void lookUpOffsets(KafkaConsumer<String, String> consumer, TopicPartition partition) {
        var only = List.of(partition);
        expect("first offset", consumer.beginningOffsets(only).get(partition), 0L);
        expect("end offset", consumer.endOffsets(only).get(partition), (long) RECORDS_PER_PARTITION);
        var found = consumer.offsetsForTimes(Map.of(partition, timestamp(123) - 1)).get(partition);
        expect("offset for a time", found.offset(), 123L);
        expect("time of that offset", found.timestamp(), timestamp(123));
        var tooLate = Map.of(partition, timestamp(RECORDS_PER_PARTITION));
        expect("offset for a later time", consumer.offsetsForTimes(tooLate).get(partition), null);

        consumer.assign(only);
        consumer.seek(partition, 123);
        checkRecord(consumer.poll(PATIENCE).records(partition).get(0), 123);
    }

    static void seekPastTheEnd(KafkaConsumer<String, String> consumer, TopicPartition partition) {
        consumer.assign(List.of(partition));
        consumer.seek(partition, RECORDS_PER_PARTITION + 1);
        try {
            consumer.poll(PATIENCE);
        } catch (OffsetOutOfRangeException expected) {
            return;
        }
        throw new AssertionError("an offset past the end was not out of range");
    }

    static void expect(String what, Object actual, Object expected) {
        if (!Objects.equals(actual, expected)) {
            throw new AssertionError(what + ": expected " + expected + ", got " + actual);
        }
    }
}
