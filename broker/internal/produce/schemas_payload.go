package produce

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/schema"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// errOutdated says that a remembered schema lacks a record's subject, which the registry may have added since.
var errOutdated = errors.New("the schema has to be looked up again")

// checkPayloads is the third step of a schemaCheck. It asks the registry nothing while it holds a slot, and instead returns the schema
// about which it would have to.
func (c *schemaCheck) checkPayloads(ctx context.Context, b batch.Batch) (outdated *usedSchema, err error) {
	if b.Codec() != batch.None && c.bytes > largeBatchBytes {
		if err := c.takeSlot(ctx, c.schemas.largeSlot); err != nil {
			return nil, err
		}
		defer func() { <-c.schemas.largeSlot }()
	}
	if err := c.takeSlot(ctx, c.schemas.slots); err != nil {
		return nil, err
	}
	defer func() { <-c.schemas.slots }()

	var index int32
	err = b.Each(func(record batch.Record) error {
		for _, rule := range c.rules {
			id, payload, applies, _ := rule.split(&record) // The first step has passed this record.
			if !applies || !rule.needsPayload() {
				continue
			}
			used := rule.find(id)
			if err := c.checkPayload(used, rule.header(&record), payload); err != nil {
				if errors.Is(err, errOutdated) {
					outdated = used
				}
				return rule.refuse(index, err)
			}
		}
		index++
		return nil
	})
	return outdated, err
}

func (c *schemaCheck) takeSlot(ctx context.Context, slots chan struct{}) error {
	select {
	case slots <- struct{}{}:
		return nil
	default:
	}
	ctx, cancel := c.allowance.withDeadline(ctx)
	defer cancel()
	select {
	case slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return protocol.Errorf(kerr.NotEnoughReplicas, "the broker is busy checking other records against their schemas")
	}
}

func (c *schemaCheck) checkPayload(used *usedSchema, header, payload []byte) error {
	rule, entry := used.rule, used.entry
	if entry.Err != nil {
		return c.maybeWithhold(used, fmt.Errorf("schema %s cannot be parsed: %w", used.use.ID, entry.Err))
	}
	if err := entry.Schema.CheckHeader(header); err != nil {
		return err
	}
	if rule.strategy != config.TopicNameStrategy {
		if err := used.checkRecordName(entry.Schema.RecordName(payload)); err != nil {
			return err
		}
	}
	if !rule.payload {
		return nil
	}
	if err := entry.Schema.Check(payload, &c.allowance.budget); err != nil {
		return c.maybeWithhold(used, fmt.Errorf("it does not fit schema %s: %w", used.use.ID, err))
	}
	return nil
}

// maybeWithhold replaces a cause that may name the schema's fields, unless the sender could fetch the schema. Write on the topic does not
// show that: the subject may be named after the record, and the schema may refer to others.
func (c *schemaCheck) maybeWithhold(used *usedSchema, cause error) error {
	if c.rights == nil || used.entry.VisibleTo(c.rights.MayDescribe) {
		return cause
	}
	c.withheld = cause
	return fmt.Errorf("it does not pass schema %s, and to be told why %w", used.use.ID, schema.ErrForbidden)
}

// checkRecordName does not say the name, since the producer may have no right to the schema that it has pointed at.
func (u *usedSchema) checkRecordName(name string) error {
	subject := name
	if u.rule.strategy == config.TopicRecordNameStrategy {
		subject = u.rule.topic + "-" + name
	}
	switch {
	case name != "" && u.entry.In(subject):
		return nil
	case name != "" && !u.fresh:
		return errOutdated
	}
	return fmt.Errorf("schema %s is no version of the subject that its record's name gives", u.use.ID)
}
