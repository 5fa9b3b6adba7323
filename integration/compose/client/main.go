//go:build compose

// Client writes or checks numbered records. It is a program so that it can run in a container.
//
//	client produce BROKERS FIRST END   writes the numbers from FIRST up to END
//	client consume BROKERS FIRST END   reads them back in a new group, and checks that each is at its own offset
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	topic      = "numbers"
	partitions = 6
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	if len(args) != 4 || (args[0] != "produce" && args[0] != "consume") {
		return errors.New("usage: client produce|consume BROKERS FIRST END")
	}
	first, firstErr := strconv.Atoi(args[2])
	end, endErr := strconv.Atoi(args[3])

	opts := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(args[1], ",")...),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(100 * time.Millisecond),
	}
	if args[0] == "consume" {
		opts = append(opts, kgo.ConsumeTopics(topic), kgo.ConsumerGroup(rand.Text()))
	}
	client, err := kgo.NewClient(opts...)
	if err := errors.Join(firstErr, endErr, err); err != nil {
		return err
	}
	defer client.Close()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if args[0] == "produce" {
		return produce(ctx, client, first, end)
	}
	return consume(ctx, client, first, end)
}

// produce writes the number n to partition n % partitions, so that its offset must be n / partitions. The topic takes the default
// replication factor, which must come to every broker of the cluster.
func produce(ctx context.Context, client *kgo.Client, first, end int) error {
	admin := kadm.NewClient(client)
	brokers, err := admin.ListBrokers(ctx)
	if err != nil {
		return err
	}
	created, err := admin.CreateTopic(ctx, partitions, -1, nil, topic)
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return err
	}
	if err == nil && int(created.ReplicationFactor) != len(brokers) {
		return fmt.Errorf("the topic has %d replicas, want %d", created.ReplicationFactor, len(brokers))
	}

	var records []*kgo.Record
	for n := first; n < end; n++ {
		records = append(records, &kgo.Record{Topic: topic, Partition: int32(n % partitions), Value: []byte(strconv.Itoa(n))})
	}
	return client.ProduceSync(ctx, records...).FirstErr()
}

// consume fails on a record that is not where produce put it, as after a loss or a duplicate. It commits, to try the coordinator too.
func consume(ctx context.Context, client *kgo.Client, first, end int) error {
	seen := map[int]bool{}
	for len(seen) < end-first {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("after %d of %d records: %w", len(seen), end-first, err)
		}
		for _, r := range fetches.Records() {
			want := int(r.Offset)*partitions + int(r.Partition)
			if string(r.Value) != strconv.Itoa(want) || want < first || want >= end {
				return fmt.Errorf("partition %d has %q at offset %d", r.Partition, r.Value, r.Offset)
			}
			seen[want] = true
		}
	}
	return client.CommitUncommittedOffsets(ctx)
}
