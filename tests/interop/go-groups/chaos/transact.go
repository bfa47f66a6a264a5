package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// history.py expects this many of each transaction.
const recordsEach = 3

// transact writes one transaction after another, and aborts every fourth. After any error it goes on
// as a new producer with the same id.
func transact(topic string, options ...kgo.Opt) {
	options = append(options, kgo.TransactionalID(topic), kgo.TransactionTimeout(10*time.Second))
	client, running := connect(options...), untilEndOfInput()
	for number := 0; running.Err() == nil; number++ {
		if err := transactOnce(client, topic, number); err != nil {
			log.Print(err)
			client.Close()
			client = connect(options...)
		}
		time.Sleep(2 * pause)
	}
}

func transactOnce(client *kgo.Client, topic string, number int) error {
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	var records []*kgo.Record
	for index := range recordsEach {
		value := fmt.Appendf(nil, "%d-%d", number, index)
		records = append(records, &kgo.Record{Topic: topic, Key: value, Value: value})
	}
	if err := client.ProduceSync(context.Background(), records...).FirstErr(); err != nil {
		return err
	}
	if number%4 == 3 {
		return client.EndTransaction(context.Background(), kgo.TryAbort)
	}
	fmt.Println("committing", number)
	if err := client.EndTransaction(context.Background(), kgo.TryCommit); err != nil {
		return err
	}
	fmt.Println("committed", number)
	return nil
}
