package produce

import (
	"context"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/producer"
)

// adminClientID is the client ID with which Kafka lets an operator write to an internal topic.
const adminClientID = "__admin_client"

// validateAll finds each batch's partition, and gives an error to the batches that may not be written.
func (p *Pipeline) validateAll(ctx context.Context, r *Request) {
	now := p.opts.Clock.Now()
	requestErr := r.checkTransactionalProducer()
	for i := range r.parts {
		part := &r.parts[i]
		part.err = requestErr
		if part.err == nil {
			part.err = p.validate(ctx, r, part, now)
		}
	}
}

// checkTransactionalProducer requires that all transactional batches are of one producer, which has named itself. The
// transactional ID is what was authorized, and what the coordinator will be asked about.
func (r *Request) checkTransactionalProducer() error {
	var first batch.Batch
	for i := range r.parts {
		b := r.parts[i].append.Batch
		hasHeader := len(b) >= batch.HeaderSize && b.Magic() == batch.Magic
		if !hasHeader || !b.Transactional() {
			continue
		}

		switch {
		case r.TransactionalID == nil:
			return protocol.Errorf(kerr.TransactionalIDAuthorizationFailed, "a transactional batch needs a transactional ID")
		case first == nil:
			first = b
		case b.ProducerID() != first.ProducerID() || b.ProducerEpoch() != first.ProducerEpoch():
			return protocol.Errorf(kerr.InvalidProducerIDMapping, "the request holds batches of more than one transactional producer")
		}
	}
	return nil
}

func (p *Pipeline) validate(ctx context.Context, r *Request, part *part, now time.Time) error {
	partition, err := p.opts.Replicas.Lookup(part.ref)
	if err != nil {
		return err
	}
	part.partition = partition

	if r.Acks < replica.AcksAll || r.Acks > 1 {
		return kerr.InvalidRequiredAcks
	}
	topic := partition.ID().Topic
	if systopic.Is(topic) && !r.mayWriteSystemTopic(topic) {
		return protocol.Errorf(kerr.InvalidTopicException, "clients cannot write to the internal topic %s", topic)
	}

	if partition.Config().SchemaRegistryStore {
		return protocol.Errorf(kerr.InvalidTopicException, "only Klamm's schema registry writes to the topic %s", topic)
	}
	// This comes before the producer is looked at, since the log of a mirror knows only another cluster's producers.
	if err := partition.MirrorRefusal(); err != nil {
		return err
	}

	err = p.validateBatch(ctx, r, part, now)
	if err != nil && !batch.IsEnvelopeError(err) {
		// As in Kafka, the reply gives the log's start unless the bytes were not even one batch.
		part.logStart = partition.LogStart()
	}
	return err
}

// mayWriteSystemTopic makes no exception for an operator in the case of the audit log, whose events nobody may forge.
func (r *Request) mayWriteSystemTopic(topic string) bool {
	if topic == systopic.AuditLog {
		return r.FromBroker
	}
	return r.Sender.ID == adminClientID
}

// validateBatch checks the records. If it passes them, part.append is ready for the log.
func (p *Pipeline) validateBatch(ctx context.Context, r *Request, part *part, now time.Time) error {
	cfg := part.partition.Config()
	rules := topicRules(cfg, r.Version, now)
	if r.FromBroker && hasBrokerProducerID(part.append.Batch) {
		part.append.Origin = storage.Internal
		rules = withoutLimits(rules)
	}

	schemas, err := p.newSchemaCheck(r, part, cfg)
	if err != nil {
		return err
	}
	if schemas != nil {
		rules.Visit = schemas.note
	}
	valid, err := r.allowance.Validate(part.append.Batch, rules)
	if err == nil && schemas != nil {
		err = schemas.finish(ctx, r, valid)
	}
	if err != nil {
		return err
	}
	part.append.Batch = valid

	part.receipt, err = p.hooks.Validator.Check(part.partition.ID(), cfg, &part.append, r.Sender, now)
	if err != nil || part.append.Origin != storage.Client {
		return err
	}

	part.refundProducer, err = p.chargeNewProducer(part.partition, r.Sender, valid)
	return err
}

// hasBrokerProducerID reports whether the batch has one of the producer IDs that are kept for Appender's callers. The wire
// has no other place to say that a broker made the batch.
func hasBrokerProducerID(b batch.Batch) bool {
	return len(b) >= batch.HeaderSize && producer.IsNumbered(b.ProducerID())
}

// topicRules returns what a topic's settings demand of a batch.
func topicRules(cfg *config.Topic, version int16, now time.Time) batch.Rules {
	rules := batch.Rules{
		ProduceVersion: version,
		MaxBytes:       cfg.MaxMessageBytes,
		MaxRecordBytes: cfg.MaxDecompressedMessageBytes,
		Compacted:      cfg.Compact,
		LogAppendTime:  cfg.LogAppendTime,
		NowMs:          now.UnixMilli(),
		BeforeMaxMs:    cfg.MessageTimestampBeforeMaxMs,
		AfterMaxMs:     cfg.MessageTimestampAfterMaxMs,
		Recompress:     cfg.CompressionType != "producer",
	}
	switch cfg.CompressionType {
	case "gzip":
		rules.Codec, rules.Level = batch.Gzip, cfg.CompressionGzipLevel
	case "snappy":
		rules.Codec = batch.Snappy
	case "lz4":
		rules.Codec, rules.Level = batch.LZ4, cfg.CompressionLZ4Level
	case "zstd":
		rules.Codec, rules.Level = batch.Zstd, cfg.CompressionZstdLevel
	}
	return rules
}

// withoutLimits keeps only the rules that say how a batch is stored. The records of a broker's own batch were judged when
// a client first wrote them, and that client is no longer there to hear of a refusal.
func withoutLimits(rules batch.Rules) batch.Rules {
	rules.MaxBytes, rules.MaxRecordBytes = math.MaxInt32, 0
	rules.BeforeMaxMs, rules.AfterMaxMs = -1, -1
	rules.Compacted = false
	return rules
}
