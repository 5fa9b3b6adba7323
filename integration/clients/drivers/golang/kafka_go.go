package main

import (
	"context"
	"log"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
)

func kafkaGoProduce(ctx context.Context, brokers []string, topic, codec string) error {
	writer := &kafka.Writer{
		Addr:         kafka.TCP(brokers...),
		Topic:        topic,
		Balancer:     &kafka.Hash{},
		RequiredAcks: kafka.RequireAll,
		MaxAttempts:  60, // The default ten run out before Kafka notices a dead broker.
		BatchTimeout: 10 * time.Millisecond,
		Async:        true,
		Completion: func(_ []kafka.Message, err error) {
			if err != nil {
				log.Fatal(err)
			}
		},
	}
	if err := writer.Compression.UnmarshalText([]byte(codec)); err != nil {
		return err
	}

	headers := []kafka.Header{{Key: "origin", Value: []byte("test")}}
	for key, value := range inputRecords() {
		if err := writer.WriteMessages(ctx, kafka.Message{Key: []byte(key), Value: []byte(value), Headers: headers}); err != nil {
			return err
		}
	}
	return writer.Close()
}

// kafkaGoConsume reads until SIGTERM. Errors are only logged, since the tests kill brokers and expect the client to carry on.
func kafkaGoConsume(ctx context.Context, brokers []string, topics, group string) error {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers:        brokers,
		GroupID:        group,
		GroupTopics:    strings.Split(topics, ","),
		CommitInterval: time.Second,
		MaxWait:        time.Second, // Close waits for the fetch in flight.
		ErrorLogger:    log.Default(),
	})

	for {
		m, err := reader.ReadMessage(ctx)
		if ctx.Err() != nil {
			return reader.Close()
		}
		if err != nil {
			log.Print(err)
			continue
		}
		var headers []string
		for _, h := range m.Headers {
			headers = append(headers, h.Key+"="+string(h.Value))
		}
		printRecord(m.Topic, m.Partition, m.Offset, m.Key, m.Value, headers)
	}
}
