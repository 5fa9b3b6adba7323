package security

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker"
)

func TestEachChangeIsLoggedOnce(t *testing.T) {
	t.Parallel()
	b, log, err := startWithConfig(t, broker.Config{Settings: withACLs(settings{"offsets.topic.num.partitions": "1"})})
	check(t, err)
	ctx, raw := bounded(t), client(t, b.Addr(), as("admin"), kgo.AllowAutoTopicCreation(), kgo.ClientID("tool"))
	admin := kadm.NewClient(raw)
	seen := len(log.String())
	// logged checks the lines with a user that have come since its last call. Each must end in the wanted text.
	logged := func(want ...string) {
		t.Helper()
		text := log.String()
		var lines []string
		for line := range strings.Lines(text[seen:]) {
			if strings.Contains(line, `"user":`) {
				lines = append(lines, line)
			}
		}
		seen = len(text)
		if len(lines) != len(want) {
			t.Fatalf("got %q, want %q", lines, want)
		}
		for i, line := range lines {
			line = strings.ReplaceAll(line, `"`, "")
			if !strings.HasPrefix(line, "{level:info,user:User:admin,client:127.0.0.1:") || !strings.HasSuffix(line, want[i]+"}\n") {
				t.Errorf("got %s, want %s", line, want[i])
			}
		}
	}
	hour := []kadm.AlterConfig{{Name: "retention.ms", Value: new("3600000")}}
	offsets := kadm.Offsets{"orders": {0: {Topic: "orders", At: 1, LeaderEpoch: -1}}}

	must(admin.CreateTopic(ctx, 1, 1, map[string]*string{"segment.ms": new("60000")}, "orders"))
	logged("client_id:tool,topic:orders,settings:[segment.ms=60000],message:created a topic")
	check(t, errors.Join(produce(t, raw, "orders", "a"), produce(t, raw, "fresh", "a")))
	logged("topic:fresh,auto:true,message:created a topic")

	must(admin.CreateTopics(ctx, 1, 1, nil, "orders"))
	must(admin.ValidateCreateTopics(ctx, 1, 1, nil, "dry"))
	must(admin.ValidateAlterTopicConfigs(ctx, hour, "orders"))
	must(admin.DeleteTopics(ctx, "missing"))
	must(kadm.NewClient(client(t, b.Addr(), as("bob"))).DeleteTopics(ctx, "orders"))
	logged()

	must(admin.UpdatePartitions(ctx, 2, "orders"))
	logged("topic:orders,partitions:2,message:added partitions")
	must(admin.AlterTopicConfigs(ctx, append(hour, kadm.AlterConfig{Op: kadm.DeleteConfig, Name: "segment.ms"}), "orders"))
	logged("resource_type:TOPIC,resource:orders,settings:[retention.ms=3600000,segment.ms unset],message:altered settings")
	must(admin.AlterTopicConfigsState(ctx, hour, "orders"))
	logged("resource:orders,settings:[retention.ms=3600000],message:replaced all settings")
	must(admin.AlterPartitionAssignments(ctx, kadm.AlterPartitionAssignmentsReq{"orders": {0: {1}}}))
	logged("topic:orders,partition:0,replicas:[1],message:reassigned a partition")
	must(admin.DeleteRecords(ctx, offsets))
	logged("topic:orders,partition:0,before:1,message:deleted records")

	check(t, errors.Join(admin.CommitAllOffsets(ctx, "billing", offsets), admin.CommitAllOffsets(ctx, "billing", offsets)))
	logged("group:billing,offsets:[orders-0=1],message:set a group's offsets")
	must(admin.DeleteGroups(ctx, "billing"))
	logged("group:billing,message:deleted a group")
	check(t, admin.CommitAllOffsets(ctx, "payroll", offsets))
	must(admin.DeleteOffsets(ctx, "payroll", offsets.TopicsSet()))
	logged("set a group's offsets", "group:payroll,topic:orders,partition:0,message:deleted a group's offset")
	must((&kmsg.AlterShareGroupOffsetsRequest{GroupID: "jobs", Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{
		{Topic: "orders", Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{StartOffset: 1}}},
	}}).RequestWith(ctx, raw))
	must((&kmsg.DeleteShareGroupOffsetsRequest{GroupID: "jobs", Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: "orders"}}}).
		RequestWith(ctx, raw))
	logged("offset:1,message:set a share group's offset", "group:jobs,topic:orders,message:deleted a share group's offsets")

	const acl = "principal:User:bob,host:*,permission:ALLOW,operation:READ,resource_type:TOPIC,resource:orders,pattern:LITERAL"
	grant(t, raw, allow("bob", kadm.OpRead).Topics("orders"))
	must(admin.DeleteACLs(ctx, allow("bob", kadm.OpRead, kadm.OpAny).Topics("orders").AllowHosts()))
	logged(acl+",message:created an ACL", acl+",message:deleted an ACL")
	setPassword(t, raw, "carol", "carol-secret")
	must(admin.AlterUserSCRAMs(ctx, []kadm.DeleteSCRAM{{User: "carol", Mechanism: kadm.ScramSha256}}, nil))
	logged("client_id:tool,principal:User:carol,mechanism:SCRAM-SHA-256,message:set a user's password",
		"principal:User:carol,mechanism:SCRAM-SHA-256,message:deleted a user's credential")
	must(admin.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{
		{Entity: kadm.ClientQuotaEntity{{Type: "user"}}, Ops: []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 1e7}}},
	}))
	logged("entity:user=<default>,quotas:[producer_byte_rate=10000000],message:altered quotas")
	must(admin.DeleteTopics(ctx, "orders"))
	logged("message:deleted a topic")
}
