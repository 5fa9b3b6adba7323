package security

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/internal/health"
)

const rollingNodes = 3

// round is one row of a table in docs/security.md.
type round struct {
	set    settings
	remove []string
}

// documentedRounds returns the table under a heading.
func documentedRounds(t *testing.T, heading string) (rounds []round) {
	_, text, _ := strings.Cut(string(must(os.ReadFile("../../docs/security.md"))), "### "+heading+"\n")
	text, _, _ = strings.Cut(text, "\n#")
	quoted := regexp.MustCompile("`([^`=]+)=?([^`]*)`")
	for _, row := range regexp.MustCompile(`(?m)^\| \d \|(.*)\|(.*)\|$`).FindAllStringSubmatch(text, -1) {
		r := round{set: settings{}}
		for _, match := range quoted.FindAllStringSubmatch(row[1], -1) {
			r.set[match[1]] = match[2]
		}
		for _, match := range quoted.FindAllStringSubmatch(row[2], -1) {
			r.remove = append(r.remove, match[1])
		}
		rounds = append(rounds, r)
	}
	if len(rounds) < 2 {
		t.Fatalf("docs/security.md has %d rounds under %q", len(rounds), heading)
	}
	return rounds
}

// rolling is three nodes that are changed one at a time, while a client writes to each partition of a topic with acks=all.
type rolling struct {
	*brokertest.Cluster
	t *testing.T
	// admin may do everything.
	admin *kgo.Client
	load  *writeLoad
	// adapt puts the test's files, addresses and secrets into a documented value.
	adapt func(id int32, value string) string
}

func newRolling(t *testing.T, c *brokertest.Cluster, opts ...kgo.Opt) *rolling {
	r := &rolling{Cluster: c, t: t, admin: patientClient(t, c.Addrs(), opts...)}
	r.load = r.startLoad("orders", r.admin)
	return r
}

// patientClient knows every node, and tries again soon. By default kgo would take a node that stops just after accepting its
// connection for one with other security settings.
func patientClient(t *testing.T, addrs []string, opts ...kgo.Opt) *kgo.Client {
	return client(t, addrs[0], append(opts, kgo.SeedBrokers(addrs...), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }),
		kgo.AlwaysRetryEOF(), kgo.RequestRetries(10_000), kgo.RetryTimeout(patience))...)
}

// restart requires writes to be acknowledged while the node is down, and again once it is in sync.
func (r *rolling) restart(id int32, change round) {
	r.t.Helper()
	node := r.Node(id)
	node.Stop()
	r.load.awaitProgress()

	current := node.Config().Settings
	for name, value := range change.set {
		current[name] = r.adapt(id, value)
	}
	maps.DeleteFunc(current, func(name string, _ string) bool { return slices.Contains(change.remove, name) })
	node.Start()
	r.load.awaitProgress()
}

// roll takes every node through a round. The change must be reported as unfinished until the last node's last round.
func (r *rolling) roll(change round, isLast bool) {
	r.t.Helper()
	for id := int32(1); id <= rollingNodes; id++ {
		r.restart(id, change)
		r.expectUnfinished(!isLast || id < rollingNodes)
	}
}

func (r *rolling) expectUnfinished(want bool) {
	r.t.Helper()
	status := health.Cluster{HasController: true}
	for id := int32(1); id <= rollingNodes; id++ {
		var resp kmsg.Response
		eventually(r.t, "a broker's report", func(ctx context.Context) (err error) {
			resp, err = r.admin.Broker(int(id)).RetriableRequest(ctx, health.ReportRequest())
			return err
		})
		report := must(health.ReportIn(resp.(*kmsg.DescribeClusterResponse)))
		status.Brokers = append(status.Brokers, health.Broker{ID: id, Voter: true, State: health.Up, Report: report})
	}

	findings := status.Findings(time.Now())
	if got := slices.ContainsFunc(findings, func(f health.Finding) bool { return f.Kind == health.UnfinishedChange }); got != want {
		r.t.Fatalf("a change is reported as unfinished: %v, want %v: %v", got, want, findings)
	}
}

func eventually(t *testing.T, what string, try func(context.Context) error) {
	t.Helper()
	ctx := bounded(t)
	for err := try(ctx); err != nil; err = try(ctx) {
		if ctx.Err() != nil {
			t.Fatalf("%s: %v", what, err)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// writeLoad sends one record to each partition, again and again.
type writeLoad struct {
	t      *testing.T
	topic  string
	client *kgo.Client
	// written counts the rounds of records that have all been acknowledged.
	written atomic.Int64
	stop    func()
}

func (r *rolling) startLoad(topic string, producer *kgo.Client) *writeLoad {
	created, err := kadm.NewClient(r.admin).CreateTopic(bounded(r.t), rollingNodes, rollingNodes, nil, topic)
	check(r.t, errors.Join(err, created.Err))

	l := &writeLoad{t: r.t, topic: topic, client: producer}
	var stopping atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for ; !stopping.Load(); time.Sleep(20 * time.Millisecond) {
			if err := l.write(); err != nil {
				r.t.Errorf("write %d failed: %v", l.written.Load(), err)
				return
			}
		}
	})
	l.stop = func() {
		stopping.Store(true)
		running.Wait()
	}
	r.t.Cleanup(l.stop)
	l.awaitProgress()
	return l
}

// write also fails if a record is not stored right after the last, which shows a loss or a duplicate.
func (l *writeLoad) write() error {
	// The test's own context ends before the load is stopped.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(l.t.Context()), patience)
	defer cancel()
	var records []*kgo.Record
	for partition := range int32(rollingNodes) {
		records = append(records, &kgo.Record{Topic: l.topic, Partition: partition, Value: []byte("order")})
	}
	if err := l.client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return err
	}
	for _, record := range records {
		if record.Offset != l.written.Load() {
			return fmt.Errorf("partition %d stored it at offset %d", record.Partition, record.Offset)
		}
	}
	l.written.Add(1)
	return nil
}

// awaitProgress waits for a round of writes that begins after the call.
func (l *writeLoad) awaitProgress() {
	l.t.Helper()
	want := l.written.Load() + 2
	eventually(l.t, "writes", func(context.Context) error {
		if l.t.Failed() {
			l.t.FailNow()
		}
		if l.written.Load() < want {
			return errors.New("none is acknowledged")
		}
		return nil
	})
}
