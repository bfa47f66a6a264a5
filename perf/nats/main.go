// Publishes to NATS JetStream as fast as it acknowledges, and prints the messages a second.
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

var (
	address     = flag.String("address", "", "the server's HOST:PORT")
	streams     = flag.Int("streams", 12, "how many streams take the messages in turn")
	connections = flag.Int("connections", 4, "how many publishers")
	inFlight    = flag.Int("in-flight", 5, "unacknowledged messages of each publisher")
	size        = flag.Int("size", 100, "the bytes of a message")
	duration    = flag.Duration("duration", 6*time.Second, "how long to publish")
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func connect() jetstream.JetStream {
	return must(jetstream.New(must(nats.Connect("nats://" + *address))))
}

// publish keeps its window full until the deadline, and returns how many were acknowledged.
func publish(client jetstream.JetStream, subjects []string, turn int, deadline time.Time) uint64 {
	payload := make([]byte, *size)
	must(rand.Read(payload))
	var window []jetstream.PubAckFuture
	for acknowledged := uint64(0); ; acknowledged++ {
		for ; len(window) < *inFlight && time.Now().Before(deadline); turn++ {
			window = append(window, must(client.PublishAsync(subjects[turn%len(subjects)], payload)))
		}
		if len(window) == 0 {
			return acknowledged
		}
		select {
		case <-window[0].Ok():
			window = window[1:]
		case err := <-window[0].Err():
			log.Fatal(err)
		}
	}
}

func main() {
	flag.Parse()
	background, admin := context.Background(), connect()
	var subjects []string
	for index := range *streams {
		name := fmt.Sprintf("load-%d", index)
		must(admin.CreateStream(background, jetstream.StreamConfig{Name: name, Storage: jetstream.FileStorage}))
		subjects = append(subjects, name)
	}
	var clients []jetstream.JetStream
	for range *connections {
		clients = append(clients, connect())
	}

	var acknowledged atomic.Uint64
	var publishers sync.WaitGroup
	began := time.Now()
	for index, client := range clients {
		publishers.Go(func() { acknowledged.Add(publish(client, subjects, index, began.Add(*duration))) })
	}
	publishers.Wait()
	seconds := time.Since(began).Seconds()

	var stored uint64
	for _, name := range subjects {
		stored += must(admin.Stream(background, name)).CachedInfo().State.Msgs
		must(0, admin.DeleteStream(background, name))
	}
	if stored != acknowledged.Load() {
		log.Fatalf("the streams hold %d messages, and %d were acknowledged", stored, acknowledged.Load())
	}
	fmt.Println(float64(stored) / seconds)
}
