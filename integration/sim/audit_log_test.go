//go:build synctests

package sim

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/admin/auditlog"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol/private"
)

func auditPartition() partition { return partition{Topic: systopic.AuditLog} }

// changeSetting makes a change that its number tells from all others in the audit log.
func (n *node) changeSetting(number int) error {
	req := setConfigRequest(kmsg.ConfigResourceTypeTopic, "t", settings{"max.message.bytes": fmt.Sprint(100_000 + number)})
	resp, err := ask[*kmsg.IncrementalAlterConfigsResponse](n, 1, req)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
}

// awaitAudited waits until the remarks of the events that match are as check wants them, oldest first.
func (c *cluster) awaitAudited(filter auditlog.Filter, check func(remarks []string) error) {
	client := c.newClient(c.clientName("auditor"), private.ClientOptions()...)
	defer client.Close()
	c.eventually("the audit log is complete", func() error {
		ctx, cancel := context.WithTimeout(c.ctx, 10*time.Second)
		defer cancel()
		var remarks []string
		reader, err := auditlog.Open(ctx, client, filter)
		for err == nil && !reader.Done() {
			var entries []auditlog.Entry
			entries, err = reader.Next(ctx, 1000)
			for _, e := range entries {
				remarks = slices.Insert(remarks, 0, e.Remarks())
			}
		}
		if err != nil {
			return err
		}
		return check(remarks)
	})
}

// awaitChanges waits until the audit log has the first count changes, each once and in order.
func (c *cluster) awaitChanges(count int) {
	var want []string
	for number := range count {
		want = append(want, fmt.Sprintf(`altered settings {"settings":["max.message.bytes=%d"]}`, 100_000+number))
	}
	c.awaitAudited(auditlog.Filter{Resource: "t"}, func(remarks []string) error {
		remarks = slices.DeleteFunc(remarks, func(remark string) bool { return !strings.HasPrefix(remark, "altered") })
		return unless(slices.Equal(remarks, want), "it has %q", remarks)
	})
}

func TestAuditLogHasEachChangeOnceThroughAFailover(t *testing.T) {
	audited := patientLeaders()
	audited["audit.enable"] = "true"
	simulate(t, audited, func(c *cluster, _, _, _ *node) {
		a, b, z := c.controllerLast()
		c.createPartition("t", nil, z)
		c.awaitISR(auditPartition(), a, b, z)
		c.moveLeader(auditPartition(), a, b, z)
		c.must("a change", z.changeSetting(0))
		c.awaitChanges(1)

		// The next event reaches the new leader but is not committed, so its writer has to send it again.
		stall := c.stallFollower(z)
		c.must("a change", z.changeSetting(1))
		time.Sleep(1500 * time.Millisecond)
		a.kill()
		c.awaitLeader(auditPartition(), b)
		c.must("a change", z.changeSetting(2))
		stall.Release()
		c.awaitChanges(3)

		a.start()
		c.awaitISR(auditPartition(), a, b, z)
		b.stop()
		c.awaitAudited(auditlog.Filter{Type: "lifecycle"}, func(remarks []string) error {
			return unless(len(remarks) == 5 && slices.Contains(remarks, "the broker stopped"), "it has %q", remarks)
		})
	})
}

func TestFullAuditQueueRefusesChangesAndLosesNone(t *testing.T) {
	lone := settings{"audit.enable": "true", "audit.queue.max.bytes": "4096", "offsets.topic.replication.factor": "1"}
	simulate(t, lone, func(c *cluster, _, _, _ *node) {
		holder := c.awaitLeader(auditPartition(), c.nodes...)
		asked := c.others(holder)[0]
		p := c.createPartition("t", nil, asked)
		holder.stop()
		c.eventually("the broker is known to be gone", func() error { return asked.listsBrokers(2) })

		made := 0
		err := asked.changeSetting(made)
		for ; err == nil && made < 20; err = asked.changeSetting(made) {
			made++
		}
		c.expectError("a change with a full queue", err, kerr.PolicyViolation)
		c.expect(made > 0, "no change was made while the queue had room")
		c.newProducer().write(p, "writes are not audited, and so go on")

		holder.start()
		c.awaitChanges(made)
		c.awaitAudited(auditlog.Filter{Type: "lifecycle"}, func(remarks []string) error {
			const gap = `the audit log's queue was full {"dropped_events":0,"refused_requests":1}`
			return unless(slices.Contains(remarks, gap), "it has %q", remarks)
		})
		described, err := ask[*kmsg.DescribeConfigsResponse](asked, 4, &kmsg.DescribeConfigsRequest{
			Resources: []kmsg.DescribeConfigsRequestResource{
				{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t", ConfigNames: []string{"max.message.bytes"}},
			},
		})
		c.must("describe the topic", err)
		value := *described.Resources[0].Configs[0].Value
		c.expect(value == fmt.Sprint(100_000+made-1), "the refused change was made: the setting is %s", value)

		c.must("a change after the outage", asked.changeSetting(made))
		c.awaitChanges(made + 1)
	})
}
