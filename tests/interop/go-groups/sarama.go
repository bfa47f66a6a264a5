package main

import (
	"context"

	"github.com/IBM/sarama"
)

type saramaClient struct{}

func (saramaClient) produce(address, topic string, records []record) {
	producer, err := sarama.NewSyncProducer([]string{address}, nil)
	must("connect", err)
	var messages []*sarama.ProducerMessage
	for _, each := range records {
		key, value := sarama.ByteEncoder(each.key), sarama.ByteEncoder(each.value)
		messages = append(messages, &sarama.ProducerMessage{Topic: topic, Key: key, Value: value})
	}
	must("produce", producer.SendMessages(messages))
	must("close", producer.Close())
}

func (s saramaClient) consume(ctx context.Context, address, topic, group string) {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Group.Heartbeat.Interval = heartbeatInterval
	member, err := sarama.NewConsumerGroup([]string{address}, group, config)
	must("connect", err)
	for {
		err := member.Consume(ctx, []string{topic}, s) // It returns at each rebalance.
		if ctx.Err() != nil {
			break
		}
		must("consume", err)
	}
	must("close", member.Close())
}

func (saramaClient) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaClient) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (saramaClient) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		session.MarkMessage(message, "")
		report(int(message.Partition), message.Offset, message.Key, message.Value)
	}
	return nil
}
