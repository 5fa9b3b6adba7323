package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log"
	"os"
	"strings"
	"sync"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"
)

// saramaConfig turns TLS and SASL on if $LOGIN holds a mechanism, a user, a password and the path of an authority's certificate.
func saramaConfig() *sarama.Config {
	config := sarama.NewConfig()
	login := strings.Fields(os.Getenv("LOGIN"))
	if len(login) == 0 {
		return config
	}
	mechanism, user, password, authorityPath := login[0], login[1], login[2], login[3]

	authority, err := os.ReadFile(authorityPath)
	if err != nil {
		log.Fatal(err)
	}
	config.Net.TLS.Enable = true
	config.Net.TLS.Config = &tls.Config{RootCAs: x509.NewCertPool()}
	config.Net.TLS.Config.RootCAs.AppendCertsFromPEM(authority)

	hashes := map[string]scram.HashGeneratorFcn{"SCRAM-SHA-256": scram.SHA256, "SCRAM-SHA-512": scram.SHA512}
	sasl := &config.Net.SASL
	sasl.Enable = true
	sasl.Mechanism = sarama.SASLMechanism(mechanism)
	sasl.User, sasl.Password = user, password
	sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &saramaSCRAM{hash: hashes[mechanism]} }
	return config
}

// saramaSCRAM is the SCRAM client that sarama leaves to its users.
type saramaSCRAM struct {
	*scram.ClientConversation
	hash scram.HashGeneratorFcn
}

func (s *saramaSCRAM) Begin(user, password, authorizationID string) error {
	client, err := s.hash.NewClient(user, password, authorizationID)
	if err == nil {
		s.ClientConversation = client.NewConversation()
	}
	return err
}

func saramaProduce(_ context.Context, brokers []string, topic, codec string) error {
	config := saramaConfig()
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Producer.Retry.Max = 600 // The default three run out before Kafka notices a dead broker.
	if err := config.Producer.Compression.UnmarshalText([]byte(codec)); err != nil {
		return err
	}

	producer, err := sarama.NewAsyncProducer(brokers, config)
	if err != nil {
		return err
	}
	headers := []sarama.RecordHeader{{Key: []byte("origin"), Value: []byte("test")}}
	var unacknowledged sync.WaitGroup
	go func() {
		for range producer.Successes() {
			unacknowledged.Done()
		}
	}()

	go func() {
		for err := range producer.Errors() {
			log.Fatal(err)
		}
	}()

	for key, value := range inputRecords() {
		unacknowledged.Add(1)
		producer.Input() <- &sarama.ProducerMessage{
			Topic: topic, Key: sarama.StringEncoder(key), Value: sarama.StringEncoder(value), Headers: headers,
		}
	}
	unacknowledged.Wait() // Close would give up a batch that is being retried.
	return producer.Close()
}

func saramaConsume(ctx context.Context, brokers []string, topics, group string) error {
	config := saramaConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	consumer, err := sarama.NewConsumerGroup(brokers, group, config)
	if err != nil {
		return err
	}
	for ctx.Err() == nil { // Consume returns at each rebalance.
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
		printRecord(m.Topic, int(m.Partition), m.Offset, m.Key, m.Value, headers)
		session.MarkMessage(m, "")
	}
	return nil
}
