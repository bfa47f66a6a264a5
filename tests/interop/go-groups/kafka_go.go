package main

import (
	"context"
	"time"

	"github.com/segmentio/kafka-go"
)

type kafkaGo struct{}

func (kafkaGo) produce(address, topic string, records []record) {
	writer := kafka.Writer{
		Addr:         kafka.TCP(address),
		Topic:        topic,
		Balancer:     &kafka.Hash{},
		RequiredAcks: kafka.RequireAll,
		BatchTimeout: 10 * time.Millisecond,
	}
	var messages []kafka.Message
	for _, each := range records {
		messages = append(messages, kafka.Message{Key: each.key, Value: each.value})
	}
	must("produce", writer.WriteMessages(context.Background(), messages...))
	must("close", writer.Close())
}

func (kafkaGo) consume(ctx context.Context, address, topic, group string) {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers:           []string{address},
		Topic:             topic,
		GroupID:           group,
		HeartbeatInterval: heartbeatInterval,
		MaxWait:           500 * time.Millisecond,
		JoinGroupBackoff:  heartbeatInterval,
	})
	for {
		message, err := reader.ReadMessage(ctx) // It commits before it returns.
		if ctx.Err() != nil {
			break
		}
		must("consume", err)
		report(message.Partition, message.Offset, message.Key, message.Value)
	}
	must("close", reader.Close())
}
