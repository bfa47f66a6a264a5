// The franz-go clients of chaos.py. history.py describes what they print.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const pause = 5 * time.Millisecond

// The log has ended when a fetch has brought every partition's high watermark, which an open
// transaction would keep it from.
const partitions = 12

func main() {
	roles := map[string]func(topic string, options ...kgo.Opt){"produce": produce, "transact": transact, "read": read, "final": final}
	if len(os.Args) != 4 || roles[os.Args[1]] == nil {
		log.Fatal("usage: chaos produce|transact|read|final HOST:PORT,... TOPIC")
	}
	// Prompt retries, so that more of the run is spent writing.
	roles[os.Args[1]](os.Args[3], kgo.SeedBrokers(strings.Split(os.Args[2], ",")...), kgo.MetadataMinAge(200*time.Millisecond), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
}

func connect(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(options...)
	if err != nil {
		log.Fatal(err)
	}
	return client
}

func untilEndOfInput() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
			log.Fatal(err)
		}
	}()
	return ctx
}

func report(kind string, record *kgo.Record) {
	fmt.Printf("%s %d %d %s\n", kind, record.Partition, record.Offset, record.Value)
}

func produce(topic string, options ...kgo.Opt) {
	client, running := connect(options...), untilEndOfInput()
	for number := 0; running.Err() == nil; number++ {
		value := fmt.Appendf(nil, "franz-%d", number)
		client.Produce(context.Background(), &kgo.Record{Topic: topic, Key: value, Value: value}, func(record *kgo.Record, err error) {
			if err != nil {
				fmt.Printf("failed %s %v\n", value, err)
				return
			}
			report("acked", record)
		})
		time.Sleep(pause)
	}
	if err := client.Flush(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func read(topic string, options ...kgo.Opt) {
	group := []kgo.Opt{kgo.Rack("rack-1"), kgo.ConsumeTopics(topic), kgo.ConsumerGroup(topic), kgo.SessionTimeout(6 * time.Second), kgo.HeartbeatInterval(time.Second)}
	client, running := connect(append(options, group...)...), untilEndOfInput()
	for running.Err() == nil {
		fetches := client.PollFetches(running)
		fetches.EachError(func(_ string, _ int32, err error) { log.Print(err) })
		fetches.EachRecord(func(record *kgo.Record) { report("read", record) })
	}
}

func final(topic string, options ...kgo.Opt) {
	client, ended := connect(append(options, kgo.ConsumeTopics(topic), kgo.KeepControlRecords())...), map[int32]bool{}
	for len(ended) < partitions {
		client.PollFetches(context.Background()).EachPartition(func(fetched kgo.FetchTopicPartition) {
			for _, record := range fetched.Records {
				if !record.Attrs.IsControl() {
					report("final", record)
				}
				if record.Offset+1 == fetched.HighWatermark {
					ended[record.Partition] = true
				}
			}
		})
	}
}
