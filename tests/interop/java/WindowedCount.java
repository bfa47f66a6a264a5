import java.time.Duration;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.StateRestoreListener;

/**
 * Takes ADDRESS INPUT OUTPUT STATE_DIRECTORY. It counts records of the form `WORD MILLISECONDS` by
 * word and minute, exactly once, and writes every count under the key WORD@MINUTE.
 */
public class WindowedCount implements StateRestoreListener {
    public static void main(String[] arguments) throws Exception {
        var counted = new AtomicLong();
        var builder = new StreamsBuilder();
        builder.stream(arguments[1], Consumed.<String, String>with(
                (record, time) -> Long.parseLong(record.value().toString().split(" ")[1])))
            .groupBy((key, value) -> value.split(" ")[0])
            .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofDays(1)))
            .count()
            .toStream()
            .map((key, count) -> {
                if (counted.incrementAndGet() % 100 == 0) {
                    System.out.println("counted " + counted);
                }
                return KeyValue.pair(key.key() + "@" + key.window().start() / 60_000, "" + count);
            })
            .to(arguments[2]);
        var settings = new Properties();
        settings.putAll(Map.of(
            "bootstrap.servers", arguments[0],
            "application.id", "windowed-count",
            "state.dir", arguments[3],
            "processing.guarantee", "exactly_once_v2",
            "default.key.serde", Serdes.StringSerde.class,
            "default.value.serde", Serdes.StringSerde.class,
            "statestore.cache.max.bytes", 0,
            "repartition.purge.interval.ms", 1000,
            // Its successor need not wait for its session to end.
            "main.consumer.group.instance.id", "only"));
        try (var streams = new KafkaStreams(builder.build(), settings)) {
            streams.setGlobalStateRestoreListener(new WindowedCount());
            streams.setUncaughtExceptionHandler(error -> StreamThreadExceptionResponse.REPLACE_THREAD);
            streams.start();
            System.in.readAllBytes();
        }
    }

    @Override
    public void onRestoreStart(TopicPartition partition, String store, long from, long to) {}

    @Override
    public void onBatchRestored(TopicPartition partition, String store, long end, long count) {}

    @Override
    public void onRestoreEnd(TopicPartition partition, String store, long count) {
        System.out.println("restored " + count);
    }
}
