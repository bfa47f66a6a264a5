// Writes a line and reads the topic's lines with kafka-go, over TLS and SCRAM.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl/scram"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: secure HOST:PORT TOPIC CA_FILE USER < PASSWORD")
	}
	address, topic := os.Args[1], os.Args[2]
	trust := &tls.Config{RootCAs: x509.NewCertPool()}
	trust.RootCAs.AppendCertsFromPEM(must(os.ReadFile(os.Args[3])))
	login := must(scram.Mechanism(scram.SHA512, os.Args[4], string(must(io.ReadAll(os.Stdin)))))
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	// The Writer and the Conn each have a handshake of their own.
	writer := &kafka.Writer{
		Addr: kafka.TCP(address), Topic: topic, RequiredAcks: kafka.RequireAll, BatchSize: 1,
		Transport: &kafka.Transport{TLS: trust, SASL: login},
	}
	must(0, writer.WriteMessages(ctx, kafka.Message{Value: []byte("kafka-go")}))
	dialer := &kafka.Dialer{TLS: trust, SASLMechanism: login}
	conn := must(dialer.DialLeader(ctx, "tcp", address, topic, 0))
	for range must(conn.ReadLastOffset()) {
		fmt.Println(string(must(conn.ReadMessage(1 << 20)).Value))
	}
}
