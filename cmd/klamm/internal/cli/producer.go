package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// cautiousBatchBytes is for a user who may not read the topic's limit. It is the Java client's batch.size.
	cautiousBatchBytes = 16 << 10
	// minBatchBytes is the least that kgo takes as a limit.
	minBatchBytes = 512
	// These are upper bounds on the bytes that the format adds to a batch of one record, and to each header.
	batchOverhead  = 128
	headerOverhead = 10
)

// producer leaves it to the broker to refuse a record for its size. kgo has one limit for filling batches and for refusing records,
// and applies it before compression. So a record that does not fit a batch goes alone, through a client with no such limit.
type producer struct {
	*session
	topic   string
	flags   produceFlags
	options []kgo.Opt
	// partitions is their number when the command began, and 0 if there was no such topic.
	partitions int32

	// open sets these at the first record, so that empty input creates no topic.
	batchBytes int
	batching   *kgo.Client
	// single is made for the first record that does not fit a batch.
	single *kgo.Client
}

// newProducer checks the flags and the topic before any input is read. A topic that does not exist may yet be created by open,
// but not for --keep-partitions, since it would not get the number of partitions that the input needs.
func (s *session) newProducer(ctx context.Context, topic string, f produceFlags) (*producer, error) {
	opts, err := f.clientOptions()
	if err != nil {
		return nil, err
	}
	p := &producer{session: s, topic: topic, flags: f, options: append(opts, kgo.DefaultProduceTopic(topic))}
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	err = p.checkTopic(ctx)
	mayCreate := errors.Is(err, kerr.UnknownTopicOrPartition) && !f.keepPartitions
	if err != nil && !mayCreate {
		return nil, err
	}
	return p, nil
}

func (p *producer) checkTopic(ctx context.Context) error {
	topics, err := p.describeTopics(ctx, p.topic)
	p.partitions = int32(len(topics[p.topic].Partitions))
	if err != nil || !p.flags.hasPartition {
		return err
	}
	return keepPartitions(topics, []int32{p.flags.partition})
}

// checkPartition refuses a record that --keep-partitions cannot place.
func (p *producer) checkPartition(r *kgo.Record) error {
	switch {
	case !p.flags.keepPartitions:
	case r.Partition < 0:
		return errors.New("it names no partition, which --keep-partitions needs")
	case r.Partition >= p.partitions:
		return fmt.Errorf("the record is from partition %d, and topic %q has only %s; add more with klamm topic alter --partitions",
			r.Partition, p.topic, plural(p.partitions, "partition"))
	}
	return nil
}

// open has the broker create the topic if it would, and then sizes batches by the topic's limit.
func (p *producer) open(ctx context.Context) (err error) {
	ctx, cancel := p.withTimeout(ctx)
	defer cancel()
	create := kmsg.NewPtrMetadataRequest()
	create.AllowAutoTopicCreation = true
	create.Topics = []kmsg.MetadataRequestTopic{{Topic: &p.topic}}
	if _, err := create.RequestWith(ctx, p.client); err != nil {
		return err
	}

	p.batchBytes = cautiousBatchBytes
	settings, _ := p.topicSettings(ctx, p.topic, true) // If it fails for a reason other than rights, producing will say why.
	for _, c := range settings {
		if limit, err := strconv.Atoi(c.Value); c.Name == "max.message.bytes" && err == nil {
			p.batchBytes = min(limit, maxInputBytes)
		}
	}
	p.batching, err = p.clientWithLimit(max(p.batchBytes, minBatchBytes))
	return err
}

func (p *producer) clientWithLimit(batchBytes int) (*kgo.Client, error) {
	return p.newClient(append(slices.Clone(p.options), kgo.ProducerBatchMaxBytes(int32(batchBytes)))...)
}

// fitsBatch errs towards no, which costs only speed. If the topic's limit is below the least that kgo takes, nothing fits.
func (p *producer) fitsBatch(r *kgo.Record) bool {
	size := batchOverhead + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += headerOverhead + len(h.Key) + len(h.Value)
	}
	return minBatchBytes <= p.batchBytes && size <= p.batchBytes
}

// produce keeps the records in order, and calls done once for each.
func (p *producer) produce(ctx context.Context, r *kgo.Record, done func(*kgo.Record, error)) {
	if p.batching == nil {
		if err := p.open(ctx); err != nil {
			done(r, err)
			return
		}
	}
	if p.fitsBatch(r) {
		p.batching.Produce(ctx, r, done)
	} else {
		done(r, p.produceAlone(ctx, r))
	}
}

// produceAlone sends one record after all the earlier ones are acknowledged, and waits for it.
func (p *producer) produceAlone(ctx context.Context, r *kgo.Record) (err error) {
	// The context ends if one of the earlier records fails, and this one must not overtake it.
	if err := errors.Join(p.flush(ctx), ctx.Err()); err != nil {
		return err
	}
	if p.single == nil {
		p.single, err = p.clientWithLimit(maxInputBytes + maxInputBytes/4) // Flags may add a key and headers to the input.
		if err != nil {
			return err
		}
	}

	// ProduceSync would go on waiting for a silent broker after the context has ended.
	outcome := make(chan error, 1)
	p.single.Produce(ctx, r, func(_ *kgo.Record, err error) { outcome <- err })
	if err := p.single.Flush(ctx); err != nil {
		return err
	}
	return <-outcome
}

func (p *producer) flush(ctx context.Context) error {
	if p.batching == nil {
		return nil
	}
	return p.batching.Flush(ctx)
}

func (p *producer) close() {
	for _, client := range []*kgo.Client{p.batching, p.single} {
		if client != nil {
			client.Close()
		}
	}
}
