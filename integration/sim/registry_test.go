//go:build synctests

package sim

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/sim/history"
	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/storage/vfs"
)

const registryPort = 8081

func withRegistry() settings {
	return settings{"schema.registry.listen": fmt.Sprint("0.0.0.0:", registryPort)}
}

func schemasPartition() partition { return partition{Topic: config.SchemasTopic} }

// registrations is what the schema registry has acknowledged. No schema is registered twice, so each has an ID of its own.
type registrations struct {
	*cluster

	mu      sync.Mutex
	byID    map[int32]subjects.Schema
	kept    []subjects.Schema // These have been acknowledged, and nobody tries to delete them.
	removed []subjects.Schema // Their permanent deletion has been acknowledged.
}

func (c *cluster) newRegistrations() *registrations {
	r := &registrations{cluster: c, byID: map[int32]subjects.Schema{}}
	c.eventually("the registry takes every schema", func() error { return r.via(c.nodes[0]).SetLevel(c.ctx, "", "NONE") })
	return r
}

// via returns a client that calls one node, even one that is cut off from the others, and keeps no connection.
func (r *registrations) via(n *node) *subjects.Client {
	dial := func(ctx context.Context, _, addr string) (net.Conn, error) { return r.tester.Dial(ctx, addr) }
	client := &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}, Timeout: 8 * time.Second}
	return &subjects.Client{URL: fmt.Sprint("http://", n.name, ":", registryPort), HTTP: client}
}

func (r *registrations) report(kind history.Kind, format string, args ...any) {
	r.t.Errorf("finding: %v", history.Finding{Kind: kind, Detail: fmt.Sprintf(format, args...)})
}

// register adds a schema that is new. Unless it is to be kept, it is then deleted for good, so that its ID is in no record.
func (r *registrations) register(ctx context.Context, client *subjects.Client, subject, name string, keep bool) error {
	text := fmt.Sprintf(`{"type":"fixed","name":%q,"size":1}`, name)
	s, err := client.Register(ctx, subjects.Schema{Subject: subject, Text: text}, false)
	if err != nil {
		return err
	}
	r.mu.Lock()
	if other, given := r.byID[s.ID]; given {
		r.report(history.Duplicate, "the ID %d went to %s and to %s", s.ID, other.Text, s.Text)
	}
	r.byID[s.ID] = s
	if keep {
		r.kept = append(r.kept, s)
	}
	r.mu.Unlock()

	for _, permanent := range []bool{false, true} {
		if !keep && err == nil {
			err = client.DeleteVersion(ctx, subject, s.Version, permanent)
		}
	}
	if !keep && err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.removed = append(r.removed, s)
	}
	return err
}

// verify asks a node for a schema that was acknowledged before. The node may fail to answer, but must not answer wrongly.
func (r *registrations) verify(ctx context.Context, client *subjects.Client, want subjects.Schema) error {
	got, err := client.Version(ctx, want.Subject, want.Version)
	isGone := subjects.HasCode(err, subjects.SubjectNotFound, subjects.VersionNotFound)
	if isGone || err == nil && (got.ID != want.ID || got.Text != want.Text) {
		r.report(history.Lost, "version %d of %s was %s with ID %d, and is %+v (%v)",
			want.Version, want.Subject, want.Text, want.ID, got, err)
		return nil
	}
	return err
}

func newSchemaName() string { return fmt.Sprint("s", rand.Uint64()) }

// lastKept returns the newest acknowledged schema that must stay, and how many there are.
func (r *registrations) lastKept() (last subjects.Schema, count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.kept) > 0 {
		last = r.kept[len(r.kept)-1]
	}
	return last, len(r.kept)
}

// registrar races the other registrars for the versions of one subject, through any node, and reads back through any other.
func (l *load) registrar(every time.Duration, r *registrations) {
	l.spawn("registrar", func(name string) {
		var clients []*subjects.Client
		for _, n := range r.nodes {
			clients = append(clients, r.via(n))
		}
		anyNode := func() *subjects.Client { return clients[rand.IntN(len(clients))] }
		for l.pace(every) {
			schemaName := newSchemaName()
			if rand.IntN(2) == 0 {
				_ = r.register(l.ctx, anyNode(), "shared", schemaName, true)
			} else {
				_ = r.register(l.ctx, anyNode(), name+schemaName, schemaName, false)
			}
			if last, count := r.lastKept(); count > 0 {
				_ = r.verify(l.ctx, anyNode(), last)
			}
		}
	})
}

// check is for a healed cluster, whose registrars have stopped.
func (r *registrations) check() {
	r.t.Helper()
	client := r.via(r.nodes[0])
	r.eventually("the registry takes a schema", func() error { return r.register(r.ctx, client, "shared", newSchemaName(), true) })
	for _, s := range r.kept {
		r.eventually("the registry answers", func() error { return r.verify(r.ctx, client, s) })
	}
	for _, s := range r.removed {
		r.eventually("the registry answers", func() error {
			got, err := client.ByID(r.ctx, s.ID, "")
			if err == nil {
				r.report(history.Revived, "ID %d was deleted for good, and is %s", s.ID, got.Text)
			}
			return unless(err == nil || subjects.HasCode(err, subjects.SchemaNotFound), "%v", err)
		})
	}
	r.logf("registry: %d schemas kept, %d removed", len(r.kept), len(r.removed))
}

// awaitMore waits until the registrars have succeeded a few more times.
func (r *registrations) awaitMore() {
	r.t.Helper()
	_, before := r.lastKept()
	r.eventually("schemas are registered", func() error {
		_, now := r.lastKept()
		return unless(now >= before+3, "only %d", now-before)
	})
}

func TestRacingRegistrationsOutliveTheirLeaders(t *testing.T) {
	simulate(t, withRegistry(), func(c *cluster, _, _, _ *node) {
		r, l := c.newRegistrations(), c.newLoad()
		for range 3 {
			l.registrar(150*time.Millisecond, r)
		}
		for _, strike := range []func(*node){(*node).kill, (*node).isolate, (*node).pause} {
			r.awaitMore()
			leader := c.awaitLeader(schemasPartition(), c.nodes...)
			strike(leader)
			c.awaitLeader(schemasPartition(), c.others(leader)...)
			r.awaitMore()
			c.heal()
		}
		l.stop()
		r.check()
	})
}

func TestRegistryOnADeposedLeaderDeniesNoSchema(t *testing.T) {
	simulate(t, withRegistry(), func(c *cluster, _, _, _ *node) {
		r := c.newRegistrations()
		others := c.others(c.controller())
		next, deposed := others[0], others[1]
		c.moveLeader(schemasPartition(), append([]*node{deposed}, c.others(deposed)...)...)
		c.must("register", r.register(c.ctx, r.via(deposed), "shared", "before", true))
		c.reassign(schemasPartition(), append([]*node{next}, c.others(next)...)...)

		delay := c.delayMetadata(deposed, true)
		c.elect(schemasPartition(), preferredElection)
		c.must("register", r.register(c.ctx, r.via(next), "shared", "after", true))
		last, _ := r.lastKept()
		_ = r.verify(c.ctx, r.via(deposed), last) // It may fail to answer.

		delay.Release()
		c.heal()
		r.check()
	})
}

func TestRegistryForgetsTheConnectionsToALeaderThatLostItsPower(t *testing.T) {
	simulate(t, withRegistry(), func(c *cluster, a, b, d *node) {
		r := c.newRegistrations()
		c.moveLeader(schemasPartition(), a, b, d)
		for i := range 3 { // Each deletion leaves an idle connection.
			c.must("register and delete", r.register(c.ctx, r.via(b), fmt.Sprint("gone", i), newSchemaName(), false))
		}
		a.cutPower(vfs.LoseUnsynced())
		c.awaitLeader(schemasPartition(), b, d)
		a.moving = true
		c.heal()
		c.moveLeader(schemasPartition(), a, b, d)
		c.must("register", r.register(c.ctx, r.via(b), "shared", newSchemaName(), true))
	})
}

func TestCompactionFreesNoSchemaID(t *testing.T) {
	simulate(t, withRegistry(), func(c *cluster, a, _, _ *node) {
		r := c.newRegistrations()
		client := r.via(a)
		request := setConfigRequest(kmsg.ConfigResourceTypeTopic, config.SchemasTopic, eagerCompaction())
		c.eventually("the topic is compacted eagerly", func() error {
			_, err := ask[*kmsg.IncrementalAlterConfigsResponse](a, 1, request)
			return err
		})
		c.must("register", r.register(c.ctx, client, "kept", "first", true))
		c.must("register and delete", r.register(c.ctx, client, "gone", "highest", false))

		c.eventually("no replica has a trace of the subject", func() error {
			time.Sleep(400 * time.Millisecond)
			c.must("write, so that segments close", client.SetLevel(c.ctx, "", "NONE"))
			for _, n := range c.nodes {
				for _, b := range n.mustStored(schemasPartition()) {
					if bytes.Contains(b, []byte(`"gone"`)) {
						return fmt.Errorf("%v has one", n)
					}
				}
			}
			return nil
		})
		c.awaitLeader(schemasPartition(), c.nodes...).kill()
		c.heal()
		r.check()
	})
}
