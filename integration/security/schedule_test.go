package security

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestAScheduleNeedsWriteOnItsTarget(t *testing.T) {
	t.Parallel()
	addr, ctx := cluster(t, 1, withACLs(nil)).Addr(), bounded(t)
	admin := client(t, addr, as("admin"))
	createTopics(t, admin, "due", "private")
	grant(t, admin, allow("*", kadm.OpAll).Topics("timers"))
	grant(t, admin, allow("alice", kadm.OpWrite).Topics("due"))
	alice, bob := client(t, addr, as("alice")), client(t, addr, as("bob"))

	toDue := map[string]*string{"schedule.target.topic": new("due")}
	_, err := kadm.NewClient(bob).CreateTopic(ctx, 1, 1, toDue, "timers")
	wantError(t, "creating a schedule", err, kerr.TopicAuthorizationFailed)
	must(kadm.NewClient(alice).CreateTopic(ctx, 1, 1, toDue, "timers"))
	toPrivate := []kadm.AlterConfig{{Name: "schedule.target.topic", Value: new(" private ")}}
	wantError(t, "changing the target",
		must(kadm.NewClient(alice).AlterTopicConfigs(ctx, toPrivate, "timers"))[0].Err, kerr.TopicAuthorizationFailed)
	wantError(t, "replacing the settings",
		must(kadm.NewClient(alice).AlterTopicConfigsState(ctx, toPrivate, "timers"))[0].Err, kerr.TopicAuthorizationFailed)

	schedule := func(c *kgo.Client, value string) error {
		headers := []kgo.RecordHeader{{Key: "deliver-after", Value: []byte("0")}}
		return c.ProduceSync(ctx, &kgo.Record{Topic: "timers", Value: []byte(value), Headers: headers}).FirstErr()
	}
	wantError(t, "writing to the schedule", schedule(bob, "bob's"), kerr.TopicAuthorizationFailed)
	check(t, schedule(alice, "alice's"))
	if got, err := consume(t, client(t, addr, as("admin"), kgo.ConsumeTopics("due"))); got != "alice's" {
		t.Fatalf("the first delivery is %q, %v", got, err)
	}
}

func TestANewTargetNeedsReadOnTheSchedule(t *testing.T) {
	t.Parallel()
	addr, ctx := cluster(t, 1, withACLs(nil)).Addr(), bounded(t)
	admin, alice := client(t, addr, as("admin")), kadm.NewClient(client(t, addr, as("alice")))
	must(kadm.NewClient(admin).CreateTopic(ctx, 1, 1, map[string]*string{"schedule.target.topic": new("due")}, "timers"))
	grant(t, admin, allow("alice", kadm.OpAlterConfigs).Topics("timers"))
	grant(t, admin, allow("alice", kadm.OpWrite).Topics("due", "hers"))

	to := func(target string) []kadm.AlterConfig {
		return []kadm.AlterConfig{{Name: "schedule.target.topic", Value: &target}}
	}
	wantError(t, "changing the target", must(alice.AlterTopicConfigs(ctx, to("hers"), "timers"))[0].Err, kerr.TopicAuthorizationFailed)
	wantError(t, "replacing the settings",
		must(alice.AlterTopicConfigsState(ctx, to("hers"), "timers"))[0].Err, kerr.TopicAuthorizationFailed)
	check(t, must(alice.AlterTopicConfigsState(ctx, to("due"), "timers"))[0].Err)
	grant(t, admin, allow("alice", kadm.OpRead).Topics("timers"))
	check(t, must(alice.AlterTopicConfigs(ctx, to("hers"), "timers"))[0].Err)
}
