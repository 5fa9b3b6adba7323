package produce

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/schema"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

// A topic's records are checked against its schemas in up to three steps, all before the partition's gate:
//
//  1. While package batch validates the records anyway, their schema IDs are noted. That step holds one of the slots that all producers'
//     batches are decompressed in, so it neither waits nor decodes.
//  2. Each distinct ID is looked up.
//  3. If payloads are checked, or name their subjects, the records are walked again. That takes slots of its own, so that costly schemas
//     hold up no topic without them.

const (
	// schemaTimeout bounds one request's waits for the registry and for a slot.
	schemaTimeout = 5 * time.Second
	// maxSchemasPerBatch bounds the look-ups that one batch causes.
	maxSchemasPerBatch = 1024
	// Compressed batches that expand beyond largeBatchBytes are decoded one at a time, which bounds their memory.
	largeBatchBytes = 4 << 20

	schemaRefusalsLoggedEachMinute = 10
)

// Targets tells where the records of a schedule will go. They are checked for that topic as they enter the schedule, since their
// producer is gone by the time of their delivery.
type Targets interface {
	// TargetOf returns the name and settings of a schedule's target. The settings are nil if it does not exist, and the name is
	// empty if the schedule is not known yet.
	TargetOf(scheduleID [16]byte) (name string, cfg *config.Topic)
	// IsCancellation reports whether a record of a schedule is never delivered.
	IsCancellation(r batch.Record) bool
}

// Rights tells what a request's sender may know of.
type Rights interface {
	MayDescribe(topic string) bool
}

// SchemaStats counts what schema validation has done on this broker.
type SchemaStats struct {
	// Passed counts records, and the others count batches.
	Passed, Invalid, Unavailable int64
}

// schemaValidation is the Pipeline's state for all topics that validate.
type schemaValidation struct {
	slots, largeSlot             chan struct{}
	warnings                     zerolog.Logger
	passed, invalid, unavailable atomic.Int64
}

func newSchemaValidation(log zerolog.Logger) *schemaValidation {
	return &schemaValidation{
		slots: make(chan struct{}, runtime.GOMAXPROCS(0)), largeSlot: make(chan struct{}, 1),
		warnings: log.Sample(&zerolog.BurstSampler{Burst: schemaRefusalsLoggedEachMinute, Period: time.Minute}),
	}
}

// SchemaStats returns the counts since the broker started.
func (p *Pipeline) SchemaStats() SchemaStats {
	return SchemaStats{p.schemas.passed.Load(), p.schemas.invalid.Load(), p.schemas.unavailable.Load()}
}

// schemaAllowance bounds what all the batches of one request may spend on schemas. The zero value is unspent.
type schemaAllowance struct {
	deadline time.Time
	bytes    int
	budget   schema.Budget
}

// withDeadline starts the request's time for waiting at its first wait.
func (a *schemaAllowance) withDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	if a.deadline.IsZero() {
		a.deadline = time.Now().Add(schemaTimeout)
	}
	return context.WithDeadline(ctx, a.deadline)
}

// grant adds the work that so many more bytes of records may take.
func (a *schemaAllowance) grant(bytes int) {
	a.budget = max(a.budget, 0) + schema.NewBudget(a.bytes+bytes)
	if a.bytes > 0 {
		a.budget -= schema.NewBudget(a.bytes)
	}
	a.bytes += bytes
}

// schemaRule is what a topic demands of its keys, or of its values.
type schemaRule struct {
	topic    string
	part     schema.Part
	context  string
	strategy string
	payload  bool
	// exempt, unless nil, picks the records that the rule does not apply to.
	exempt func(batch.Record) bool

	// last is the schema of the latest record, which is nearly always that of the next.
	last *usedSchema
	used map[schema.ID]*usedSchema
}

// usedSchema is a schema that records of the batch name.
type usedSchema struct {
	rule        *schemaRule
	use         schema.Use
	firstRecord int32
	entry       *schema.Entry
	// fresh says that entry came from the registry during this check, so that a subject which it lacks is truly missing.
	fresh bool
}

func (r *schemaRule) needsPayload() bool { return r.payload || r.strategy != config.TopicNameStrategy }

// split returns the schema ID and the payload of the rule's part. applies is false if the record passes without them.
func (r *schemaRule) split(record *batch.Record) (id schema.ID, payload []byte, applies bool, err error) {
	data := record.Key
	if r.part == schema.Value {
		data = record.Value
	}
	if data == nil || r.exempt != nil && r.exempt(*record) {
		return id, nil, false, nil
	}
	id, payload, err = schema.Split(data, r.header(record))
	return id, payload, true, err
}

// header returns nil if the record has no schema header for the rule's part.
func (r *schemaRule) header(record *batch.Record) []byte {
	if record.Headers == nil {
		return nil
	}
	return r.part.HeaderIn(record.EachHeader)
}

func (r *schemaRule) find(id schema.ID) *usedSchema {
	if r.last == nil || r.last.use.ID != id {
		r.last = r.used[id]
	}
	return r.last
}

// refuse names the first record at fault (KIP-467). The rest are not looked at, since each could cost a look-up.
func (r *schemaRule) refuse(index int32, cause error) error {
	message := fmt.Sprintf("the %s fails the schema validation of topic %s: %v", r.part, r.topic, cause)
	return &batch.RecordsError{Code: kerr.InvalidRecord, Records: []batch.RecordError{{Index: index, Message: message}}}
}

// schemaCheck is the check of one batch.
type schemaCheck struct {
	*Pipeline
	allowance *schemaAllowance
	rules     []*schemaRule
	rights    Rights
	// withheld is the cause of a refusal that the sender may not be told. The log still has it.
	withheld error

	// These are the findings of the first step.
	used    []*usedSchema
	records int32
	bytes   int
	fault   error
}

// newSchemaCheck returns nil, and costs next to nothing, unless the topic or its target validates. A broker's own batch is not checked:
// a schedule's records were when they entered it, and dead letters go to no topic that validates.
func (p *Pipeline) newSchemaCheck(r *Request, part *part, cfg *config.Topic) (*schemaCheck, error) {
	if !cfg.ValidatesSchemas() && cfg.ScheduleTarget == "" || part.append.Origin != storage.Client {
		return nil, nil
	}
	id := part.partition.ID()
	rules := schemaRules(id.Topic, cfg, nil)
	if cfg.ScheduleTarget != "" {
		name, target := p.hooks.Targets.TargetOf(id.TopicID)
		if name == "" {
			return nil, kerr.NotLeaderForPartition // The replica has its role, and the schedules are about to follow.
		}
		if target != nil {
			rules = append(rules, schemaRules(name, target, p.hooks.Targets.IsCancellation)...)
		}
	}
	if len(rules) == 0 {
		return nil, nil
	}
	return &schemaCheck{Pipeline: p, allowance: &r.schemas, rules: rules, rights: r.Rights}, nil
}

func schemaRules(topic string, cfg *config.Topic, exempt func(batch.Record) bool) (rules []*schemaRule) {
	add := func(part schema.Part, strategy string) {
		rules = append(rules, &schemaRule{
			topic: topic, part: part, context: cfg.SchemaContext(), strategy: strategy, exempt: exempt,
			payload: cfg.SchemaValidationLevel == config.PayloadValidation,
		})
	}
	if cfg.KeySchemaValidation {
		add(schema.Key, cfg.KeySubjectNameStrategy)
	}
	if cfg.ValueSchemaValidation {
		add(schema.Value, cfg.ValueSubjectNameStrategy)
	}
	return rules
}

// note is the first step for one record.
func (c *schemaCheck) note(record batch.Record) {
	for _, rule := range c.rules {
		id, _, applies, err := rule.split(&record)
		switch {
		case c.fault != nil || !applies:
		case err != nil:
			c.fault = rule.refuse(c.records, err)
		case rule.find(id) != nil:
		case len(c.used) == maxSchemasPerBatch:
			c.fault = rule.refuse(c.records, fmt.Errorf("a batch may use %d schemas at most", maxSchemasPerBatch))
		default:
			if rule.used == nil {
				rule.used = map[schema.ID]*usedSchema{}
			}
			use := schema.Use{ID: id, Topic: rule.topic, Part: rule.part, Context: rule.context}
			rule.last = &usedSchema{rule: rule, use: use, firstRecord: c.records}
			rule.used[id], c.used = rule.last, append(c.used, rule.last)
		}
	}
	c.records++
	c.bytes += record.MaxSize()
}

// finish takes the other steps for a batch whose records have all been noted, and counts the outcome.
func (c *schemaCheck) finish(ctx context.Context, r *Request, b batch.Batch) error {
	err := c.fault
	if err == nil {
		err = c.check(ctx, b)
	}
	switch {
	case err == nil:
		c.schemas.passed.Add(int64(c.records))
		return nil
	case errors.Is(err, kerr.InvalidRecord):
		c.schemas.invalid.Add(1)
	default:
		c.schemas.unavailable.Add(1)
	}
	// Some clients pass on only the error's code.
	c.schemas.warnings.Warn().Str("client_id", fmt.Sprintf("%.200s", r.Sender.ID)).Str("principal", r.Sender.Principal).
		Str("host", r.Sender.Host).Err(err).AnErr("cause", c.withheld).Msg("schema validation refused a batch")
	return err
}

func (c *schemaCheck) check(ctx context.Context, b batch.Batch) error {
	needsPayload := false
	for _, used := range c.used {
		if err := c.lookUp(ctx, used); err != nil {
			return err
		}
		needsPayload = needsPayload || used.rule.needsPayload()
	}
	if !needsPayload {
		return nil
	}
	// Each further round has one more fresh entry, so the rounds end.
	for {
		c.allowance.grant(c.bytes)
		outdated, err := c.checkPayloads(ctx, b)
		if outdated == nil {
			return err
		}
		if err := c.ask(ctx, outdated, c.opts.Schemas.Refresh); err != nil {
			return err
		}
		outdated.fresh = true
	}
}

// lookUp is the second step for one ID.
func (c *schemaCheck) lookUp(ctx context.Context, used *usedSchema) error {
	used.entry = c.opts.Schemas.Known(used.use)
	if used.entry == nil {
		if err := c.ask(ctx, used, c.opts.Schemas.Get); err != nil {
			return err
		}
	}
	if used.rule.strategy != config.TopicNameStrategy {
		return nil
	}

	subject := used.rule.part.Subject(used.rule.topic)
	if used.entry.In(subject) {
		return nil
	}
	if err := c.ask(ctx, used, c.opts.Schemas.Refresh); err != nil || used.entry.In(subject) {
		return err
	}
	return used.rule.refuse(used.firstRecord, fmt.Errorf("schema %s is no version of the subject %s", used.use.ID, subject))
}

// ask sets the entry of a schema by one of the cache's calls that may wait.
func (c *schemaCheck) ask(ctx context.Context, used *usedSchema, call func(context.Context, schema.Use) (*schema.Entry, error)) error {
	ctx, cancel := c.allowance.withDeadline(ctx)
	defer cancel()
	entry, err := call(ctx, used.use)
	switch {
	case errors.Is(err, schema.ErrUnreachable):
		return protocol.Errorf(kerr.NotEnoughReplicas, "topic %s validates schemas, and %v", used.use.Topic, err)
	case errors.Is(err, schema.ErrNotFound):
		cause := fmt.Errorf("the registry has no schema %s in the context '%s'", used.use.ID, used.use.Context)
		return used.rule.refuse(used.firstRecord, cause)
	case err != nil:
		return used.rule.refuse(used.firstRecord, err)
	}
	used.entry = entry
	return nil
}
