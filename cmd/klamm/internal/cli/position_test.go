package cli

import (
	"context"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// sharedText is output that a test reads while the command runs.
type sharedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *sharedText) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *sharedText) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func (s *sharedText) await(t *testing.T, phrase string) {
	t.Helper()
	eventually(t, "the output has "+phrase, func() bool { return strings.Contains(s.String(), phrase) })
}

// background starts a command, and returns its standard error and a function that waits for its exit status.
func (sh shell) background(command string, in io.Reader, out io.Writer) (*sharedText, func() int) {
	ctx, cancel := context.WithTimeout(sh.t.Context(), patience)
	errors, done := new(sharedText), make(chan int, 1)
	env := Env{In: in, Out: out, Err: errors, Getenv: func(name string) string { return sh.variables[name] }}
	go func() { done <- Run(ctx, &cobra.Command{Use: "klamm"}, env, strings.Fields(command)) }()
	wait := sync.OnceValue(func() int { return <-done })
	sh.t.Cleanup(func() {
		cancel()
		wait()
	})
	return errors, wait
}

func (sh shell) remarks(command, out string, remarks ...string) {
	sh.t.Helper()
	r := sh.run(sh.t.Context(), command)
	if r.status != 0 || !strings.Contains(strings.Join(strings.Fields(r.out), " "), out) || len(remarks) == 0 && r.errors != "" {
		sh.t.Errorf("klamm %s gave %+v, want %q", command, r, out)
	}
	contains(sh.t, r.errors, remarks...)
}

func offsetOf(topic string, offset int64) kadm.Offsets {
	return kadm.Offsets{topic: {0: {Topic: topic, At: offset, LeaderEpoch: -1}}}
}

func (sh shell) deleteRecords(topic string, before int64) {
	deleted, err := kadm.NewClient(sh.client()).DeleteRecords(sh.t.Context(), offsetOf(topic, before))
	must(sh.t, err)
	must(sh.t, deleted.Error())
}

func TestPositionOutsideTheLogIsRemarkedOn(t *testing.T) {
	sh, _ := startShell(t)
	sh.fed("a\nb\nc\nd\n").ok("produce t")
	sh.deleteRecords("t", 2)
	const early, late = "is before the start of the log, so its start at 2 is used", "is past the end of the log, so its end at 4 is used"
	sh.remarks("consume t -e", "c d")
	sh.remarks("consume t -e --from 3", "d")
	sh.remarks("consume t -e --from 4", "")
	sh.remarks("consume t -e --from 0", "c d", "t-0: offset 0 "+early)
	sh.remarks("consume t -n 1 --from -3", "c", early)
	sh.remarks("consume t -e --from 5", "", "offset 5 "+late)
	sh.remarks("consume t -e --from 7d", "c d", "may have been deleted")
	sh.remarks("consume t -e --from 2999-01-01", "", "has not come yet")
	sh.remarks("group reset g -t t --to 99 -y --consumer", "t 0 - 4 0", late)
	sh.remarks("group reset g -t t --to 1 -y", "t 0 4 2 2", early)
	sh.fails("group reset g -t t --to 1M -y", "minutes or months")
	sh.remarks("consume t -e --from 1H30M", "c d", "may have been deleted")
	sh.fails("group reset g --to start -y --topic=", "--topic is empty")
	sh.fails("topic delete t --brokers=", "--brokers is empty")

	admin := kadm.NewClient(sh.client())
	must(t, admin.CommitAllOffsets(t.Context(), "behind", offsetOf("t", 1)))
	must(t, admin.CommitAllOffsets(t.Context(), "ahead", offsetOf("t", 50)))
	sh.remarks("consume t -g behind -e --from end", "c d", "the group's offset 1 "+early, "win over --from")

	var outputs [3]sharedText
	var waits []func() int
	for i, flags := range []string{"--from 100", "--from 100 -g fresh", "-g ahead"} {
		errors, wait := sh.background("consume t -n 1 "+flags, nil, &outputs[i])
		errors.await(t, late)
		waits = append(waits, wait)
	}
	sh.fed("new\n").ok("produce t")
	for i, wait := range waits {
		if status := wait(); status != 0 || outputs[i].String() != "new\n" {
			t.Errorf("consumer %d printed %q, and ended with %d", i, outputs[i].String(), status)
		}
	}
}

func TestPositionIsFoundOnceAPartitionHasALeader(t *testing.T) {
	t.Parallel()
	c := newTestCluster(t)
	c.StartNodes(1, 2, 3)
	sh := c.shell(1, 2)
	create := kmsg.NewPtrCreateTopicsRequest()
	create.Topics = []kmsg.CreateTopicsRequestTopic{{
		Topic: "t", NumPartitions: -1, ReplicationFactor: -1,
		ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{3}}, {Partition: 1, Replicas: []int32{1}}},
	}}
	c.awaitHealth(1, 2, 3)
	_, err := create.RequestWith(t.Context(), sh.client())
	must(t, err)
	sh.fed("a\nb\nc\n").ok("produce t -p 0")
	sh.deleteRecords("t", 2)
	must(t, kadm.NewClient(sh.client()).CommitAllOffsets(t.Context(), "ahead", offsetOf("t", 50)))
	c.Node(3).Stop()

	const early, late = " is before the start of the log, so its start at 2", " is past the end of the log, so its end at 3"
	cases := []struct {
		flags, remark, want string
		out                 sharedText
		errors              *sharedText
	}{
		{flags: "--from -5", remark: "t-0: position -5" + early, want: "live\nc\nnew\n"},
		{flags: "--from 100 -p 0", remark: "t-0: offset 100" + late, want: "new\n"},
		{flags: "--from -5 -g fresh", remark: "t-0: position -5" + early, want: "live\nc\nnew\n"},
		{flags: "-g ahead", remark: "t-0: the group's offset 50" + late, want: "live\nnew\n"},
	}
	sh.fed("live\n").ok("produce t -p 1")
	for i := range cases {
		test := &cases[i]
		test.errors, _ = sh.background("consume t "+test.flags, nil, &test.out)
		test.errors.await(t, "no leader for 1 partition, such as t-0")
		if strings.HasPrefix(test.want, "live") {
			test.out.await(t, "live")
		}
	}

	c.Node(3).Start()
	for i := range cases {
		cases[i].errors.await(t, cases[i].remark)
	}
	sh.fed("new\n").ok("produce t -p 0")
	for i := range cases {
		test := &cases[i]
		test.out.await(t, "new")
		if test.out.String() != test.want {
			t.Errorf("consume %s printed %q, want %q", test.flags, test.out.String(), test.want)
		}
	}
}

func TestLeadingZerosDoNotMakeANumberOctal(t *testing.T) {
	sh, _ := startShell(t)
	sh.shows("topic create t -p 012", "12 partitions")
	sh.fed(strings.Repeat("a\n", 11)).ok("produce t -p 010")
	sh.prints("consume t -e -p 00,09,010 -n 010 -f %p,", strings.Repeat("10,", 10))
	sh.fails("consume t -n 00", "--count must be at least 1")
}

func TestLogDumpRemarksOnAnOffsetOutsideTheLog(t *testing.T) {
	sh, c := startShell(t)
	sh.fed(strings.Repeat("a\n", 9)).ok("produce t")
	c.Node(1).Stop()
	dump := "log dump " + c.Node(1).DataDir() + "/t-0 --from "
	sh.remarks(dump+"8", `value="a"`)
	sh.remarks(dump+"00000000000000000010", "", "offset 10 is past its end; its last offset is 8")
	sh.fails(dump+"-1", "an offset of 0 or more")
}

func TestConsumeSaysWhenRetentionOvertakesIt(t *testing.T) {
	var remarks strings.Builder
	id := partitionID{"t", 0}
	c := &consumer{session: &session{app: &app{Env: Env{Err: &remarks}}}, nextOffsets: map[partitionID]int64{id: 5}}
	for _, f := range []struct{ logStart, offset int64 }{{0, 5}, {6, 9}, {20, 20}, {30, 21}, {30, 30}} {
		c.noteFetched(kgo.FetchTopicPartition{Topic: "t", FetchPartition: kgo.FetchPartition{
			LogStartOffset: f.logStart, Records: []*kgo.Record{{Offset: f.offset}},
		}})
	}
	// The gap from 6 to 8 is within the log, as after compaction.
	contains(t, remarks.String(), "t-0: offsets 10 to 19 were deleted", "t-0: offsets 22 to 29 were deleted")
	if strings.Count(remarks.String(), "\n") != 2 {
		t.Errorf("want two remarks:\n%s", &remarks)
	}
}

func TestConsumeFollowsItsTopic(t *testing.T) {
	sh, _ := startShell(t)
	sh.fed("old\n").ok("produce t")
	var out sharedText
	errors, wait := sh.background("consume t --from -1", nil, &out)
	out.await(t, "old")
	sh.ok("topic alter t -p 2")
	sh.fed("first\nsecond\n").ok("produce t -p 1")
	out.await(t, "old\nfirst\nsecond\n")
	sh.ok("topic delete t")
	sh.ok("topic create t")
	if wait() != 1 {
		t.Error("consume succeeded")
	}
	contains(t, errors.String(), `topic "t" was deleted`)
}
