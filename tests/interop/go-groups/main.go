// A producer or a group member on kafka-go, franz-go or sarama. groups.py describes the commands.
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"
)

// Members learn of a rebalance from a heartbeat.
const heartbeatInterval = 200 * time.Millisecond

type record struct{ key, value []byte }

type client interface {
	produce(address, topic string, records []record)
	// consume reports records until the context ends, then commits and leaves the group.
	consume(ctx context.Context, address, topic, group string)
}

var clients = map[string]client{"kafka-go": kafkaGo{}, "franz-go": franzGo{}, "sarama": saramaClient{}}

func main() {
	arguments := os.Args[1:]
	switch {
	case len(arguments) == 4 && clients[arguments[0]] != nil && arguments[1] == "produce":
		clients[arguments[0]].produce(arguments[2], arguments[3], readRecords())
	case len(arguments) == 5 && clients[arguments[0]] != nil && arguments[1] == "consume":
		clients[arguments[0]].consume(untilEndOfInput(), arguments[2], arguments[3], arguments[4])
	default:
		log.Fatal("usage: go-groups kafka-go|franz-go|sarama produce|consume HOST:PORT TOPIC [GROUP]")
	}
}

func must(what string, err error) {
	if err != nil {
		log.Fatalf("%s: %v", what, err)
	}
}

func readRecords() []record {
	var records []record
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		key, value, _ := strings.Cut(lines.Text(), " ")
		records = append(records, record{[]byte(key), []byte(value)})
	}
	must("read the input", lines.Err())
	return records
}

func untilEndOfInput() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		_, err := io.Copy(io.Discard, os.Stdin)
		must("read the input", err)
	}()
	return ctx
}

func report(partition int, offset int64, key, value []byte) {
	fmt.Printf("record %d %d %s %s\n", partition, offset, key, value)
}
