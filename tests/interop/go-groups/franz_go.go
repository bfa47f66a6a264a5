package main

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
)

type franzGo struct{}

func (franzGo) produce(address, topic string, records []record) {
	producer, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.DefaultProduceTopic(topic))
	must("connect", err)
	defer producer.Close()
	var batch []*kgo.Record
	for _, each := range records {
		batch = append(batch, kgo.KeySliceRecord(each.key, each.value))
	}
	must("produce", producer.ProduceSync(context.Background(), batch...).FirstErr())
}

func (franzGo) consume(ctx context.Context, address, topic, group string) {
	member, err := kgo.NewClient(
		kgo.SeedBrokers(address),
		kgo.ConsumeTopics(topic),
		kgo.ConsumerGroup(group),
		kgo.HeartbeatInterval(heartbeatInterval),
	)
	must("connect", err)
	defer member.Close()
	for {
		fetches := member.PollFetches(ctx)
		if ctx.Err() != nil {
			break
		}
		must("consume", fetches.Err())
		fetches.EachRecord(func(each *kgo.Record) {
			report(int(each.Partition), each.Offset, each.Key, each.Value)
		})
	}
	must("commit", member.CommitUncommittedOffsets(context.Background()))
}
