// Drives the broker at the given address with kafka-go, whose Conn and Reader send old request
// versions without looking at what the broker advertises.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
)

const (
	topic           = "kafka-go"
	recordsPerWrite = 20
)

// A scenario's steps run in order against one partition.
type scenario struct {
	context.Context
	address string
	written int64
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: kafka-go HOST:PORT")
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	s := &scenario{Context: ctx, address: os.Args[1]}
	s.createTopic()
	for _, codec := range []kafka.Compression{0, kafka.Gzip, kafka.Snappy, kafka.Lz4, kafka.Zstd} {
		s.write(codec, kafka.RequireAll)
	}
	s.write(0, kafka.RequireOne)
	s.write(0, kafka.RequireNone)
	s.readFrom(kafka.FirstOffset, 0)
	s.readFrom(33, 33) // Inside a compressed batch.
	s.readFromLastOffset()
	s.readPastTheEnd()
	s.writeThroughConn()
}

func must(what string, err error) {
	if err != nil {
		log.Fatalf("%s: %v", what, err)
	}
}

func expect[T comparable](what string, actual, expected T) {
	if actual != expected {
		log.Fatalf("%s: expected %v, got %v", what, expected, actual)
	}
}

func message(offset int64) kafka.Message {
	return kafka.Message{
		Key:     fmt.Appendf(nil, "key %d", offset),
		Value:   []byte(strings.Repeat(fmt.Sprintf("value %d ", offset), 10)),
		Headers: []kafka.Header{{Key: "origin", Value: []byte("kafka-go")}},
	}
}

func (s *scenario) nextMessages() []kafka.Message {
	messages := make([]kafka.Message, recordsPerWrite)
	for index := range messages {
		messages[index] = message(s.written)
		s.written++
	}
	return messages
}

func (s *scenario) createTopic() {
	conn, err := kafka.DialContext(s, "tcp", s.address)
	must("dial", err)
	defer conn.Close()
	config := kafka.TopicConfig{Topic: topic, NumPartitions: 1, ReplicationFactor: 1}
	must("create the topic", conn.CreateTopics(config))
	// Kafka answers CreateTopics before the partition has a leader; this call waits for one.
	must("close", s.dialLeader().Close())
}

func (s *scenario) dialLeader() *kafka.Conn {
	conn, err := kafka.DialLeader(s, "tcp", s.address, topic, 0)
	must("dial the leader", err)
	return conn
}

func (s *scenario) write(codec kafka.Compression, acks kafka.RequiredAcks) {
	writer := kafka.Writer{
		Addr:         kafka.TCP(s.address),
		Topic:        topic,
		Compression:  codec,
		RequiredAcks: acks,
		BatchSize:    recordsPerWrite,
	}
	what := fmt.Sprintf("write with codec %v and acks %v", codec, acks)
	must(what, writer.WriteMessages(s, s.nextMessages()...))
	must("close the writer", writer.Close())
}

func (s *scenario) reader(offset int64) *kafka.Reader {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers:               []string{s.address},
		Topic:                 topic,
		MaxWait:               500 * time.Millisecond,
		OffsetOutOfRangeError: true,
	})
	must("set the offset", reader.SetOffset(offset))
	return reader
}

func (s *scenario) expectRest(reader *kafka.Reader, first int64) {
	for offset := first; offset < s.written; offset++ {
		actual, err := reader.ReadMessage(s)
		must(fmt.Sprintf("read offset %d", offset), err)
		expected := message(offset)
		expect("offset", actual.Offset, offset)
		expect("key", string(actual.Key), string(expected.Key))
		expect("value", string(actual.Value), string(expected.Value))
		expect("headers", fmt.Sprint(actual.Headers), fmt.Sprint(expected.Headers))
	}
}

func (s *scenario) readFrom(start, first int64) {
	reader := s.reader(start)
	defer reader.Close()
	s.expectRest(reader, first)
}

func (s *scenario) readFromLastOffset() {
	reader := s.reader(kafka.LastOffset)
	defer reader.Close()
	// The reader finds the end only once it is read from, and has done so when it has fetched.
	for reader.Stats().Fetches == 0 {
		must("wait for the reader's first fetch", s.Err())
		brief, cancel := context.WithTimeout(s, 100*time.Millisecond)
		_, err := reader.ReadMessage(brief)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			log.Fatalf("reading at the end: expected to wait, got %v", err)
		}
	}
	end := s.written
	s.write(0, kafka.RequireAll)
	s.expectRest(reader, end)
}

func (s *scenario) readPastTheEnd() {
	reader := s.reader(s.written + 1)
	defer reader.Close()
	if _, err := reader.ReadMessage(s); !errors.Is(err, kafka.OffsetOutOfRange) {
		log.Fatalf("reading past the end: expected out of range, got %v", err)
	}

	// The reader checks the range itself, so ask the broker too.
	conn := s.dialLeader()
	defer conn.Close()
	_, err := conn.Seek(s.written+1, kafka.SeekAbsolute|kafka.SeekDontCheck)
	must("seek", err)
	if _, err := conn.ReadMessage(1 << 20); !errors.Is(err, kafka.OffsetOutOfRange) {
		log.Fatalf("fetching past the end: expected out of range, got %v", err)
	}
}

func (s *scenario) writeThroughConn() {
	conn := s.dialLeader()
	defer conn.Close()
	start := s.written
	_, err := conn.WriteMessages(s.nextMessages()...)
	must("write through a Conn", err)
	first, end, err := conn.ReadOffsets()
	must("read the offsets", err)
	expect("first offset", first, 0)
	expect("end offset", end, s.written)
	s.readFrom(start, start)
}
