//go:build synctests

package sim

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/schema"
)

func TestValidationRefusesOnlyBadRecordsWhileTheRegistryFailsOver(t *testing.T) {
	simulate(t, withRegistry(), func(c *cluster, a, b, z *node) {
		r, producer := c.newRegistrations(), c.newProducer()
		validates := settings{"confluent.key.schema.validation": "true", "schema.validation.level": "payload"}
		// Each node leads one, so that the records go through brokers that lead the registry and that do not.
		partitions := c.createTopic("t", validates, []*node{a, b, z}, []*node{b, z, a}, []*node{z, a, b})

		for _, strike := range []func(*node){(*node).kill, (*node).pause} {
			c.eventually("a new schema is registered", func() error { return r.register(c.ctx, r.via(a), "t-key", newSchemaName(), true) })
			newest, _ := r.lastKept()
			key := string(schema.AppendID(nil, newest.ID)) + "x"
			struck := c.awaitLeader(schemasPartition(), c.nodes...)
			strike(struck)

			for _, p := range partitions {
				good, bad := producer.batch(p, key), c.newWeakProducer().batch(p, key+"too long")
				c.eventually("the good record is taken", func() error {
					err := good.try(c.awaitLeader(p, c.others(struck)...))
					if errors.Is(err, kerr.InvalidRecord) {
						t.Errorf("a record of a registered schema got %v", err)
					}
					return err
				})
				c.eventually("the bad record is refused", func() error {
					err := bad.try(c.awaitLeader(p, c.others(struck)...))
					if err == nil {
						t.Error("a bad record was taken")
					}
					return unless(errors.Is(err, kerr.InvalidRecord), "got %v", err)
				})
			}
			c.heal()
		}
	})
}
