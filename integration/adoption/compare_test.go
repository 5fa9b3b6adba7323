//go:build parity

package adoption

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// facts is what clients can learn of a cluster, as lines of text.
type facts struct {
	*move
	admin *kadm.Client
	lines []string
	err   error
}

func (f *facts) add(words ...any) {
	f.lines = append(f.lines, strings.TrimSpace(fmt.Sprintln(words...)))
}

func (f *facts) check(errs ...error) { f.err = errors.Join(f.err, errors.Join(errs...)) }

func (m *move) tryDescribe() ([]string, error) {
	client := m.client()
	defer client.Close()
	f := &facts{move: m, admin: kadm.NewClient(client)}
	topics := []string{"again", "orders", "payments", "table", "trimmed", "unused"}
	for _, step := range []func([]string){f.addTopics, f.addRecords, f.addGroups, f.addSecurity} {
		step(topics)
		if f.err != nil {
			return nil, f.err
		}
	}
	slices.Sort(f.lines)
	return f.lines, nil
}

// describe waits until two looks agree, since brokers learn of changes one after another.
func (m *move) describe() (lines []string) {
	m.eventually(func() (err error) {
		previous := lines
		lines, err = m.tryDescribe()
		if err == nil && !slices.Equal(previous, lines) {
			err = errors.New("the cluster is still changing")
		}
		return err
	})
	m.Log(strings.Join(lines, "\n"))
	return lines
}

func (m *move) expectSame(want []string) {
	m.Helper()
	m.eventually(func() error {
		got, err := m.tryDescribe()
		if err == nil && !slices.Equal(got, want) {
			err = fmt.Errorf("got\n%s", strings.Join(got, "\n"))
		}
		return err
	})
}

func (f *facts) addTopics(topics []string) {
	metadata, err := f.admin.Metadata(f.ctx, append(topics, "__consumer_offsets", "__transaction_state")...)
	f.check(err, metadata.Topics.Error())
	f.add("cluster", metadata.Cluster)
	metadata.Topics.EachPartition(func(p kadm.PartitionDetail) {
		f.add("partition", p.Topic, metadata.Topics[p.Topic].ID, p.Partition, p.Replicas)
	})

	ofTopics, topicsErr := f.admin.DescribeTopicConfigs(f.ctx, topics...)
	ofCluster, clusterErr := f.admin.DescribeBrokerConfigs(f.ctx)
	f.check(topicsErr, clusterErr)
	for _, resource := range append(ofTopics, ofCluster...) {
		for _, c := range resource.Configs {
			if c.Source == kmsg.ConfigSourceDynamicTopicConfig || resource.Name == "" {
				f.add("setting", resource.Name, c.Key, c.MaybeValue())
			}
		}
	}
}

func (f *facts) addRecords(topics []string) {
	starts, startsErr := f.admin.ListStartOffsets(f.ctx, topics...)
	ends, endsErr := f.admin.ListEndOffsets(f.ctx, topics...)
	stable, stableErr := f.admin.ListCommittedOffsets(f.ctx, topics...)
	f.check(startsErr, endsErr, stableErr, starts.Error(), ends.Error(), stable.Error())
	if f.err != nil {
		return
	}
	starts.Each(func(start kadm.ListedOffset) {
		end, _ := ends.Lookup(start.Topic, start.Partition)
		lastStable, _ := stable.Lookup(start.Topic, start.Partition)
		f.add("offsets", start.Topic, start.Partition, start.Offset, lastStable.Offset, end.Offset)
		f.add("all", start.Topic, start.Partition, f.read(start, end.Offset, kgo.ReadUncommitted()))
		if start.Topic == "payments" {
			f.add("committed", start.Topic, f.read(start, lastStable.Offset, kgo.ReadCommitted()))
		}
	})
}

// read returns the count and a hash of a partition's records, with their offsets, epochs and producers.
func (f *facts) read(start kadm.ListedOffset, end int64, isolation kgo.IsolationLevel) string {
	client := f.client(kgo.KeepControlRecords(), kgo.FetchIsolationLevel(isolation),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{start.Topic: {start.Partition: kgo.NewOffset().AtStart()}}))
	defer client.Close()
	ctx, cancel := context.WithTimeout(f.ctx, 30*time.Second)
	defer cancel()

	hash, count := sha256.New(), 0
	for next := start.Offset; next < end && f.err == nil; {
		fetches := client.PollFetches(ctx)
		f.check(fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) {
			fmt.Fprintf(hash, "%d %d %d %d %x %x\n", r.Offset, r.LeaderEpoch, r.ProducerID, r.Timestamp.UnixMilli(), r.Key, r.Value)
			next, count = r.Offset+1, count+1
		})
	}
	return fmt.Sprintf("%d records %.6x", count, hash.Sum(nil))
}

func (f *facts) addGroups([]string) {
	for _, group := range f.groups() {
		offsets, err := f.admin.FetchOffsets(f.ctx, group)
		f.check(err, offsets.Error())
		offsets.Each(func(o kadm.OffsetResponse) { f.add("group", group, o.Topic, o.Partition, o.At, o.LeaderEpoch) })
	}

	transactions, err := f.admin.DescribeTransactions(f.ctx, "finished", "open")
	f.check(err)
	for _, t := range transactions {
		f.check(t.Err)
		f.add("transaction", t.TxnID, t.State, t.ProducerID, t.ProducerEpoch, t.Topics.Sorted())
	}
}

func (f *facts) addSecurity([]string) {
	users, usersErr := f.admin.DescribeUserSCRAMs(f.ctx)
	quotas, quotasErr := f.admin.DescribeClientQuotas(f.ctx, false, nil)
	acls, aclsErr := f.admin.DescribeACLs(f.ctx,
		kadm.NewACLs().AnyResource().ResourcePatternType(kadm.ACLPatternAny).Allow().AllowHosts().Operations(kadm.OpAny))
	f.check(usersErr, quotasErr, aclsErr)
	for _, user := range users {
		f.add("user", user.User, user.CredInfos)
	}
	for _, quota := range quotas {
		slices.SortFunc(quota.Entity, func(a, b kadm.ClientQuotaEntityComponent) int { return strings.Compare(a.Type, b.Type) })
		f.add("quota", quota.Entity, quota.Values)
	}
	for _, result := range acls {
		f.check(result.Err)
		f.add("acls", result.Described)
	}
}

// goOn has the applications carry on with Klamm where they were with Kafka.
func (m *move) goOn(open *kgo.Client) {
	client := m.client()
	defer client.Close()
	m.awaitISRs(client, len(m.cluster.Nodes))

	m.produce(open, "payments", 0, 1, 10)
	m.must(open.EndTransaction(m.ctx, kgo.TryCommit))
	m.eventually(func() error {
		stable, err := kadm.NewClient(client).ListCommittedOffsets(m.ctx, "payments")
		// Three transactions of four records and this one of three have a marker each.
		if got, _ := stable.Lookup("payments", 0); err == nil && got.Offset != 19 {
			err = fmt.Errorf("the last stable offset is %d, want 19", got.Offset)
		}
		return err
	})

	login := scram.Auth{User: "ann", Pass: password}.AsSha512Mechanism()
	ann := m.client(kgo.SeedBrokers(m.cluster.Node(1).SecureAddrs["SASL_PLAINTEXT"]), kgo.SASL(login), kgo.UnknownTopicRetries(0))
	defer ann.Close()
	m.produce(ann, "orders", 0, 7, 10)
	if err := ann.ProduceSync(m.ctx, &kgo.Record{Topic: "unused"}).FirstErr(); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		m.Errorf("got %v for a write that no ACL allows", err)
	}
	for _, group := range m.groups() {
		m.consumeAndCommit(group, 7)
	}
}

// checkBeforeTheMove expects klamm mirror check to read everything, and to find nothing lost but the share group.
func (m *move) checkBeforeTheMove() {
	m.eventually(func() error {
		out, _, err := m.klamm("mirror", "check", "--source", m.cluster.Node(1).Addr)
		exit, failed := errors.AsType[*exec.ExitError](err)
		switch lost := regexp.MustCompile(`(?m)^(lost|unknown) +\S+ +\S+`).FindAllString(out, -1); {
		case !m.hasShareGroups():
			return err
		case !failed || exit.ExitCode() != 2 || len(lost) != 1 || !strings.HasSuffix(lost[0], " workers"):
			return fmt.Errorf("got %q, want the share group and the exit status 2", lost)
		}
		return nil
	})
}
