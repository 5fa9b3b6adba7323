package main

import (
	"context"
	"log"
	"strings"

	"github.com/IBM/sarama"
)

func saramaProduce(_ context.Context, brokers []string, topic, codec string) error {
	config := sarama.NewConfig()
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Retry.Max = 600 // the default three run out before Kafka notices a dead broker
	if err := config.Producer.Compression.UnmarshalText([]byte(codec)); err != nil {
		return err
	}
	producer, err := sarama.NewAsyncProducer(brokers, config)
	if err != nil {
		return err
	}
	headers := []sarama.RecordHeader{{Key: []byte("origin"), Value: []byte("test")}}
	for key, value := range input() {
		select {
		case producer.Input() <- &sarama.ProducerMessage{Topic: topic, Key: sarama.StringEncoder(key), Value: sarama.StringEncoder(value), Headers: headers}:
		case err := <-producer.Errors():
			return err
		}
	}
	return producer.Close()
}

func saramaConsume(ctx context.Context, brokers []string, topics, group string) error {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	consumer, err := sarama.NewConsumerGroup(brokers, group, config)
	if err != nil {
		return err
	}
	for ctx.Err() == nil { // Consume returns at each rebalance
		if err := consumer.Consume(ctx, strings.Split(topics, ","), saramaHandler{}); err != nil {
			log.Print(err)
		}
	}
	return consumer.Close()
}

type saramaHandler struct{}

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		var headers []string
		for _, h := range m.Headers {
			headers = append(headers, string(h.Key)+"="+string(h.Value))
		}
		show(m.Topic, int(m.Partition), m.Offset, m.Key, m.Value, headers)
		session.MarkMessage(m, "")
	}
	return nil
}
