// Driver starts containers with Go's Kafka module. The package comment in ../../doc.go describes the requests.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/modules/kafka"
	"github.com/testcontainers/testcontainers-go/network"
	"github.com/twmb/franz-go/pkg/kgo"
)

const topic = "greetings"

func main() {
	input := bufio.NewScanner(os.Stdin)
	for input.Scan() {
		if err := serve(context.Background(), strings.Split(input.Text(), "\t"), input); err != nil {
			log.Fatal(err)
		}
		fmt.Println("stopped")
	}
}

// serve answers one request, and keeps its container until the next line of input.
func serve(ctx context.Context, request []string, input *bufio.Scanner) (err error) {
	var options []testcontainers.ContainerCustomizer
	if slices.Contains(request, "cluster-id") {
		options = append(options, kafka.WithClusterID("test-cluster"))
	}
	if slices.Contains(request, "network") {
		shared, networkErr := network.New(ctx)
		if networkErr != nil {
			return networkErr
		}
		defer func() { err = errors.Join(err, shared.Remove(ctx)) }()
		options = append(options, network.WithNetwork([]string{"kafka"}, shared))
	}
	for _, word := range request {
		if name, value, isVariable := strings.Cut(word, "="); isVariable {
			options = append(options, testcontainers.WithEnv(map[string]string{name: value}))
		}
	}

	begin := time.Now()
	container, startErr := kafka.Run(ctx, request[0], options...)
	started := time.Now()
	if container == nil {
		return startErr
	}
	defer func() { err = errors.Join(err, container.Terminate(ctx)) }()

	if startErr != nil {
		defer input.Scan()
		return reportFailure(ctx, container, startErr)
	}
	acknowledged := started
	if !slices.Contains(request, "empty") {
		acknowledged, err = produceAndConsume(ctx, container)
		if err != nil {
			return err
		}
	}
	fmt.Println("started", container.GetContainerID(), started.Sub(begin).Seconds()*1000, acknowledged.Sub(begin).Seconds()*1000)
	input.Scan()
	return nil
}

func reportFailure(ctx context.Context, container *kafka.KafkaContainer, startErr error) error {
	stream, err := container.Logs(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	text, err := io.ReadAll(stream)
	fmt.Printf("failed %q %q\n", startErr, text)
	return err
}

func produceAndConsume(ctx context.Context, container *kafka.KafkaContainer) (acknowledged time.Time, err error) {
	brokers, err := container.Brokers(ctx)
	if err != nil {
		return time.Time{}, err
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.AllowAutoTopicCreation())
	if err != nil {
		return time.Time{}, err
	}
	defer client.Close()
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: []byte("hello")}).FirstErr(); err != nil {
		return time.Time{}, err
	}
	acknowledged = time.Now()
	return acknowledged, consume(ctx, brokers)
}

func consume(ctx context.Context, brokers []string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ConsumeTopics(topic), kgo.ConsumerGroup("readers"))
	if err != nil {
		return err
	}
	defer client.Close()
	fetches := client.PollFetches(ctx)
	if records := fetches.Records(); len(records) != 1 || string(records[0].Value) != "hello" {
		return fmt.Errorf("read %d records, and not just the one written: %v", len(records), fetches.Errors())
	}
	return client.CommitUncommittedOffsets(ctx)
}
