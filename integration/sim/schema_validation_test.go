//go:build synctests

package sim

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/config"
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

func TestALaggingBrokerKnowsTheFirstSchemaOnceItIsAcknowledged(t *testing.T) {
	for name, unannounced := range map[string]bool{"announced": false, "unannounced": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, withRegistry(), func(c *cluster, _, _, _ *node) {
				lagging, other, controller := c.controllerLast()
				p := c.createPartition("t", settings{"confluent.key.schema.validation": "true"}, lagging)
				producer, r := c.newProducer(), &registrations{cluster: c, byID: map[int32]subjects.Schema{}}
				good := producer.batch(p, string(schema.AppendID(nil, 1))+"x")

				// The store is made by hand, since the controller might give it to the lagging broker to lead.
				held := c.delayMetadata(lagging, unannounced)
				created, err := ask[*kmsg.CreateTopicsResponse](controller, 7,
					createRequest(config.SchemasTopic, config.SchemaStoreSettings(), []*node{controller, other}))
				c.must("create the store", err)
				c.must("create the store", kerr.ErrorForCode(created.Topics[0].ErrorCode))
				c.must("register", r.register(c.ctx, r.via(controller), "t-key", newSchemaName(), true))
				first, _ := r.lastKept()

				read := c.background(func() error { return r.verify(c.ctx, r.via(lagging), first) })
				written := c.background(func() error { return good.try(lagging) })
				sleep(c.ctx, 100*time.Millisecond)
				held.Release()
				c.must("read the schema", <-read)
				c.must("write a record of the schema", <-written)
			})
		})
	}
}

func TestValidationKeepsToTheTopicsContext(t *testing.T) {
	simulate(t, withRegistry(), func(c *cluster, a, _, _ *node) {
		registry := c.newRegistrations().via(a)
		register := func(subject, text string) subjects.Schema {
			s, err := registry.Register(c.ctx, subjects.Schema{Subject: subject, Text: text}, false)
			c.must("register", err)
			return s
		}
		register("plain-key", `"int"`)
		register("named-key", `"int"`)
		register(":.other:unrelated", `"boolean"`)
		register(":.other:plain-key", `"string"`)
		register(":.other:named-key", `"string"`)

		// ID 1 is the subject's in the default context, and ID 2 in the other.
		for topic, own := range map[string]int32{"plain": 1, "named": 2} {
			validates := settings{"confluent.key.schema.validation": "true"}
			if topic == "named" {
				validates["confluent.schema.validation.context.name"] = ".other"
			}
			p := c.createPartition(topic, validates, a)
			send := func(id int32) error { return c.newWeakProducer().batch(p, string(schema.AppendID(nil, id))).try(a) }
			c.eventually("a schema of the topic's context passes", func() error { return send(own) })
			c.expectError("a schema of another context", send(3-own), kerr.InvalidRecord)
		}
	})
}
