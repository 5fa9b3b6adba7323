//go:build synctests

package sim

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/sim/history"
)

// fallBehind delays n's metadata for that long.
func (c *cluster) fallBehind(n *node, unannounced bool, d time.Duration) {
	rule := c.delayMetadata(n, unannounced)
	n.isolated = true
	c.wg.Go(func() {
		sleep(c.ctx, d)
		rule.Release()
	})
}

// create asks the node once for a topic on itself, and returns its ID and how long that took.
func (n *node) create(name string) ([16]byte, time.Duration) {
	n.c.t.Helper()
	began := time.Now()
	resp, err := ask[*kmsg.CreateTopicsResponse](n, 7, createRequest(name, nil, []*node{n}))
	n.c.must("create a topic", err)
	n.c.must("create a topic", kerr.ErrorForCode(resp.Topics[0].ErrorCode))
	return resp.Topics[0].TopicID, time.Since(began)
}

func TestNewTopicIsOnEveryBrokerWhenItIsAcknowledged(t *testing.T) {
	simulate(t, nil, func(c *cluster, _, _, _ *node) {
		for i := range 9 {
			name := fmt.Sprint("t", i)
			created, took := c.nodes[i%3].create(name)
			c.expect(took < 25*time.Millisecond, "the creation took %v", took)
			for _, n := range c.nodes {
				id, err := n.topicID(name)
				c.expect(err == nil && id == created, "%v knows %s as %x, not %x: %v", n, name, id, created, err)
			}
		}
	})
}

func TestHungBrokerDelaysAdminRequestsByOneSecondInAll(t *testing.T) {
	simulate(t, nil, func(c *cluster, _, _, _ *node) {
		a, hung, _ := c.controllerLast()
		hung.pause()
		var total time.Duration
		for i := range 10 {
			_, took := a.create(fmt.Sprint("t", i))
			total += took
		}
		c.expect(total >= time.Second && total < 1250*time.Millisecond, "ten creations took %v", total)

		c.heal()
		c.eventually("the hung broker is unfenced", func() error { return a.listsBrokers(3) })
		c.fallBehind(hung, false, 300*time.Millisecond)
		_, took := a.create("after")
		c.expect(took >= 300*time.Millisecond, "the broker is back, yet the creation took only %v", took)
	})
}

func TestBrokerThatIsBehindServesNoDeletedTopic(t *testing.T) {
	simulate(t, nil, func(c *cluster, _, _, _ *node) {
		a, z, _ := c.controllerLast()
		p := c.createPartition("t", nil, z)
		c.newProducer().write(p, keys(3)...)
		c.history = history.New()

		c.fallBehind(z, false, 2*time.Second)
		c.deleteTopic("t")
		created, _ := a.create("t")
		id, err := z.topicID("t")
		c.expect(err == nil && id == created, "%v knows the topic as %x, not %x: %v", z, id, created, err)
		_, err = z.latestOffset(p)
		c.expectError("the old leader's log end", err, kerr.NotLeaderForPartition)
	})
}

func TestBrokerThatStaysBehindHandsOverItsPartitions(t *testing.T) {
	simulate(t, nil, func(c *cluster, _, _, _ *node) {
		a, z, b := c.controllerLast()
		p := c.createPartition("t", nil, z, a, b)
		c.fallBehind(z, false, time.Minute)
		began := time.Now()
		a.create("missed")
		c.awaitLeader(p, a, b)
		c.newProducer().write(p, "key")
		c.expect(time.Since(began) < 3*time.Second, "writes went on after %v", time.Since(began))
	})
}

// expectPage needs a node that was started with http set to port 8092.
func (n *node) expectPage(path string, wantStatus int, wantText string) {
	c := n.c
	c.t.Helper()
	dial := func(ctx context.Context, _, addr string) (net.Conn, error) { return c.tester.Dial(ctx, addr) }
	client := http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	req, err := http.NewRequestWithContext(c.ctx, http.MethodGet, "http://"+n.name+":8092"+path, nil)
	c.must("make a request", err)
	resp, err := client.Do(req)
	c.must("get "+path, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	c.must("read "+path, err)
	c.expect(resp.StatusCode == wantStatus && strings.Contains(string(body), wantText), "%s gives %d: %s", path, resp.StatusCode, body)
}

func TestBrokerThatIsBehindShowsOnlyItsMetrics(t *testing.T) {
	simulate(t, nil, func(c *cluster, _, _, _ *node) {
		a, z, _ := c.controllerLast()
		z.stop()
		z.http = "0.0.0.0:8092"
		c.heal()
		rule := c.delayMetadata(z, false)
		a.create("missed")
		z.expectPage("/topics", http.StatusServiceUnavailable, "metadata is behind")
		time.Sleep(2 * time.Second)
		z.expectPage("/metrics", http.StatusOK, `klamm_sick{reason="metadata_behind"} 1`)
		rule.Release()
		c.heal()
		z.expectPage("/topics", http.StatusOK, "missed")
	})
}

// openUntilRuled lets everyone do anything to a resource that has no ACL.
func openUntilRuled() settings {
	return settings{
		"authorizer.class.name":          "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"allow.everyone.if.no.acl.found": "true",
	}
}

// allowOnlyReading takes every other right on the topic away, and the cluster's right to delete any topic.
func (c *cluster) allowOnlyReading(topic string) {
	c.t.Helper()
	req := &kmsg.CreateACLsRequest{}
	add := func(permission kmsg.ACLPermissionType, op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) {
		req.Creations = append(req.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: kind, ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
			Principal: "User:*", Host: "*", Operation: op, PermissionType: permission,
		})
	}
	add(kmsg.ACLPermissionTypeAllow, kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, topic)
	add(kmsg.ACLPermissionTypeAllow, kmsg.ACLOperationAll, kmsg.ACLResourceTypeCluster, "kafka-cluster")
	add(kmsg.ACLPermissionTypeDeny, kmsg.ACLOperationDelete, kmsg.ACLResourceTypeCluster, "kafka-cluster")
	administer(c, 3, req, func(resp *kmsg.CreateACLsResponse) error { return kerr.ErrorForCode(resp.Results[0].ErrorCode) })
}

func TestBrokerThatIsBehindHonoursNoRevokedRight(t *testing.T) {
	simulate(t, openUntilRuled(), func(c *cluster, _, _, _ *node) {
		_, z, _ := c.controllerLast()
		p := c.createPartition("t", nil, z)
		c.fallBehind(z, false, 2*time.Second)
		c.allowOnlyReading("t")
		c.expectError("a write", c.newWeakProducer().batch(p, "key").try(z), kerr.TopicAuthorizationFailed)
	})
}

func TestBrokerThatMissedARevocationDeletesNothing(t *testing.T) {
	simulate(t, openUntilRuled(), func(c *cluster, _, _, _ *node) {
		_, z, _ := c.controllerLast()
		c.newProducer().write(c.createPartition("t", nil, z), keys(3)...)
		c.fallBehind(z, true, 2*time.Second)
		c.allowOnlyReading("t")
		records := c.background(func() error {
			resp, err := askWithin[*kmsg.DeleteRecordsResponse](z, patience, 2, &kmsg.DeleteRecordsRequest{
				Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: "t", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 2}}}},
			})
			if err != nil {
				return err
			}
			return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
		})
		resp, err := askWithin[*kmsg.DeleteTopicsResponse](z, patience, 5, &kmsg.DeleteTopicsRequest{TopicNames: []string{"t"}})
		c.must("ask for the deletion", err)
		c.expectError("the deletion of the topic", kerr.ErrorForCode(resp.Topics[0].ErrorCode), kerr.TopicAuthorizationFailed)
		c.expectError("the deletion of records", <-records, kerr.TopicAuthorizationFailed)
	})
}

func TestScheduleLeaderThatIsBehindDeliversToTheNewTarget(t *testing.T) {
	simulate(t, nil, func(c *cluster, _, _, _ *node) {
		a, z, _ := c.controllerLast()
		old, target := c.createPartition("old", nil, a), c.createPartition("new", nil, a)
		schedule := c.createPartition("timers", settings{"schedule.target.topic": old.Topic}, z)
		c.timers = &timers{schedule: []partition{schedule}, target: []partition{target}}
		client := c.newClient("producer")
		defer client.Close()
		w := c.randomWrite("producer", c.timers.schedule)
		w.Due = time.Now().Add(time.Second)
		c.produce(client, w, func(err error) { t.Error(err) })
		c.must("flush", client.Flush(c.ctx))

		c.fallBehind(z, false, 2*time.Second)
		retargeted := settings{"schedule.target.topic": target.Topic}
		c.must("change the target", a.setConfig(kmsg.ConfigResourceTypeTopic, schedule.Topic, retargeted))
		a.awaitStable(target, 1)
		a.expectWatermark(old, 0)
	})
}

func TestLeaderThatMissedALongerRetentionDeletesNothing(t *testing.T) {
	for name, s := range map[string]struct{ before, after settings }{
		"retention":  {settings{"retention.ms": "5000"}, settings{"retention.ms": "-1"}},
		"compaction": {settings{"cleanup.policy": "compact", "min.compaction.lag.ms": "5000"}, settings{"cleanup.policy": "delete"}},
	} {
		t.Run(name, func(t *testing.T) {
			busy := settings{"log.retention.check.interval.ms": "1000", "log.roll.ms": "1000", "log.cleaner.min.cleanable.ratio": "0"}
			simulate(t, busy, func(c *cluster, _, _, _ *node) {
				a, z, _ := c.controllerLast()
				p := c.createPartition("t", s.before, z)
				first := c.newProducer().write(p, "key")
				c.newProducer().write(p, keys(3)...)
				c.configs["t"] = s.after // so the audit demands every record

				c.delayMetadata(z, true)
				z.isolated = true
				c.must("change the setting", a.setConfig(kmsg.ConfigResourceTypeTopic, "t", s.after))
				c.throughout(15*time.Second, "the first record stays", func() error { return unless(z.holds(first), "it is gone") })
			})
		})
	}
}

func TestLeaderThatMissedAShareGroupsSettingSkipsNothing(t *testing.T) {
	simulate(t, nil, func(c *cluster, _, _, _ *node) {
		a, z, _ := c.controllerLast()
		p := c.createPartition("t", nil, z)
		c.newProducer().write(p, keys(3)...)
		q := &queue{c.history.NewQueue("g", false, p), c, "g", []partition{p}}
		c.eventually("a member joins", func() error { return q.join(a, "member") })

		c.fallBehind(z, true, 2500*time.Millisecond)
		c.must("change the setting", q.resetToEarliest(a))
		members := c.newLoad()
		members.spawn("member", func(name string) { members.joinAndWork(q, name, a, z) })
		q.drain()
		members.stop()
	})
}

func TestCoordinatorThatMissedARecreationServesNoOldOffset(t *testing.T) {
	simulate(t, nil, func(c *cluster, _, _, _ *node) {
		a, _, _ := c.controllerLast()
		p, g := c.createPartition("t", nil, a), c.newGroup("g")
		z := g.mustCommit(p, 7)
		c.fallBehind(z, true, 4*time.Second)
		c.controller()
		c.deleteTopic("t")
		c.createPartition("t", nil, c.others(z)...)
		c.eventually("the coordinator answers", func() error {
			offset, err := g.fetch(z, p, false)
			c.expect(err != nil || offset == -1, "the group has the offset %d on the new topic", offset)
			return err
		})
	})
}

func TestDeletedTopicIsUnknownOnceBeforeItIsCreatedAgain(t *testing.T) {
	simulate(t, settings{"auto.create.topics.enable": "true"}, func(c *cluster, a, _, _ *node) {
		metadata := func(n *node) error {
			req := &kmsg.MetadataRequest{AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new("t")}}}
			resp, err := ask[*kmsg.MetadataResponse](n, 12, req)
			c.must("ask for metadata", err)
			return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
		}
		c.must("a new name", metadata(a))
		for _, n := range c.nodes {
			c.deleteTopic("t")
			c.expectError("the first answer", metadata(n), kerr.UnknownTopicOrPartition)
			c.must("the second answer", metadata(n))
		}
	})
}
