package security

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/private"
)

func (f shareFixture) set(c *kgo.Client, name, value string) (errorCode int16) {
	req := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: "g",
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
	}}}
	return must(req.RequestWith(bounded(f.T), c)).Resources[0].ErrorCode
}

func TestDeadLettersAreNoWayAroundTheACLs(t *testing.T) {
	t.Parallel()
	f := newShareFixture(t)
	grant(t, f.admin, allow("alice", kadm.OpAlterConfigs, kadm.OpDescribe).Groups("g"))
	grant(t, f.admin, allow("alice", kadm.OpRead).Topics("open"))
	grant(t, f.admin, allow("alice", kadm.OpWrite).Topics("dlq.a", "dlq.b"))
	alice := client(t, f.addr, append(private.ClientOptions(), as("alice"))...)

	wantCode(t, "naming a topic without Write", f.set(alice, config.DeadLetterTopic, " dlq.other"), kerr.TopicAuthorizationFailed)
	wantCode(t, "naming her own", f.set(alice, config.DeadLetterTopic, "dlq.a"), nil)
	wantCode(t, "copying a hidden topic", f.set(alice, config.DeadLetterCopy, " TRUE"), kerr.TopicAuthorizationFailed)
	replace := kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: "g",
		Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: config.DeadLetterCopy, Value: new("true")}},
	}}}
	wantCode(t, "the same with AlterConfigs", must(replace.RequestWith(bounded(t), alice)).Resources[0].ErrorCode,
		kerr.TopicAuthorizationFailed)
	wantCode(t, "the administrator names a topic", f.set(f.admin, config.DeadLetterTopic, "dlq.hidden"), nil)
	wantCode(t, "the administrator copies", f.set(f.admin, config.DeadLetterCopy, "true"), nil)
	wantCode(t, "turning the copies her way", f.set(alice, config.DeadLetterTopic, "dlq.b"), kerr.TopicAuthorizationFailed)

	describe := private.DescribeShareLetters{Args: private.DescribeShareLettersArgs{Group: "g"}}
	got := must(describe.Send(bounded(t), alice))
	if got.Topic != "" || got.Obstacle != "" || !got.TopicHidden || len(got.Partitions) != 1 || got.Partitions[0].Topic != "open" {
		t.Errorf("she is shown %+v", got)
	}

	grant(t, f.admin, allow("alice", kadm.OpRead).Topics("secret"))
	wantCode(t, "turning them with Read on all", f.set(alice, config.DeadLetterTopic, "dlq.b"), nil)
}
