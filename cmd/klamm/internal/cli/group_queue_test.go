package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/protocol"
)

func TestCreatingAndAlteringGroups(t *testing.T) {
	sh, _ := startShell(t)
	sh.fed("a\n").ok("produce jobs")
	sh.fails("group create w", "add --share")
	sh.fails("group create w --share --from 2h", "want start or end")
	sh.fails("group create w --share --set share.retry.backoff.ms=soon", "share.retry.backoff.ms")
	sh.prints("group list --json", "[]\n")
	sh.prints("group create w --share --from START", "Created share group w.\n")
	sh.fails("group create w --share", "--if-not-exists")
	sh.ok("group create w --share --if-not-exists")
	sh.shows("group describe w", "Type share", "share.auto.offset.reset earliest group", "Dead letters none")
	sh.remarks("group alter w --set errors.deadletterqueue.topic.name=dlq.w --unset share.auto.offset.reset",
		"Altered group w.", "the dead-letter topic dlq.w does not exist")
	sh.shows("group describe w --all", "share.auto.offset.reset latest default", "errors.deadletterqueue.topic.name dlq.w group")

	sh.fails("group reset new --to start -t jobs -y", "--consumer or --share")
	sh.fed("y\n").onTerminal().fails("group reset new --to start -t jobs", "nothing was changed")
	sh.fed(" S\r\n").onTerminal().ok("group reset asked --to start -t jobs")
	sh.fed("consumer\n").onTerminal().ok("group reset billing --to start -t jobs")
	sh.ok("group reset told --to start -t jobs -y --share")
	sh.shows("group list", "asked share", "billing classic", "told share")
	sh.fails("group reset told --to start -y --consumer", "name of a share group")
	sh.fails("group create billing --share --if-not-exists", "name of a classic group")
	sh.ok("group alter billing --set consumer.session.timeout.ms=50000")
	sh.shows("group describe billing", "consumer.session.timeout.ms 50000 group")
	sh.fails("group redrive billing --to jobs", "only a share group")
	sh.fails("group redrive told --to jobs", "has no errors.deadletterqueue.topic.name")
}

// works has a member of a group take count records of jobs, and acknowledge each as its value says. Any other stays locked.
func (sh shell) works(t *testing.T, group string, count int) *kgo.Client {
	client := sh.client(kgo.ShareGroup(group), kgo.ConsumeTopics("jobs"), kgo.FetchMaxWait(50*time.Millisecond))
	records := client.PollFetches(t.Context()).Records()
	if len(records) != count {
		t.Fatalf("got %d records, want %d", len(records), count)
	}
	for _, r := range records {
		verb, _, _ := strings.Cut(string(r.Value), "-")
		if status, known := map[string]kgo.AckStatus{"reject": kgo.AckReject, "release": kgo.AckRelease}[verb]; known {
			r.Ack(status)
		}
	}
	must(t, client.FlushAcks(t.Context()))
	return client
}

func TestDeadLettersAreShownAndRedrivenOnce(t *testing.T) {
	sh, _ := startShell(t)
	sh.ok("topic create dlq.jobs --set errors.deadletterqueue.group.enable=true")
	sh.ok("topic create again bare-again")
	var records []*kgo.Record
	for _, value := range []string{"reject-1", "reject-2", "release", "hold"} {
		headers := []kgo.RecordHeader{{Key: "h", Value: []byte(value)}}
		records = append(records, &kgo.Record{Topic: "jobs", Key: []byte("k"), Value: []byte(value), Headers: headers})
	}
	sh.ok("topic create jobs")
	must(t, sh.client().ProduceSync(t.Context(), records...).FirstErr())

	const create = " --share --from start --set share.retry.backoff.ms=60000 --set errors.deadletterqueue.topic.name=dlq.jobs"
	sh.ok("group create copies" + create + " --set errors.deadletterqueue.copy.record.enable=true")
	sh.ok("group create bare" + create)
	for _, name := range []string{"copies", "bare"} {
		sh.works(t, name, len(records))
		eventually(t, "the letters are written", func() bool { return decoded[group](sh, "group describe "+name).Queue.Unwritten == 0 })
	}
	sh.shows("group describe copies", "Available 0", "Locked 1", "Waiting 1", "Dead 2", "Dead letters dlq.jobs", "jobs 0 0 1 1 2")

	deleted, err := kadm.NewClient(sh.client()).DeleteRecords(t.Context(), kadm.Offsets{"jobs": {0: {Topic: "jobs", At: 1}}})
	must(t, err)
	must(t, deleted.Error())
	sh.fails("group redrive copies --to dlq.jobs", "the dead-letter topic itself")
	sh.fails("group redrive copies --to nowhere", `there is no topic "nowhere"`)
	sh.prints("group redrive copies --to again --dry-run", "Would redrive 2 records from dlq.jobs to again.\n")
	sh.prints("group redrive copies --to again", "Redrove 2 records from dlq.jobs to again.\n")
	sh.prints("group redrive copies --to again", "Redrove 0 records from dlq.jobs to again.\n")
	sh.prints("consume again --from start -e", "reject-1\nreject-2\n")

	// A run that died before its commit has left a copy in an open transaction, which the next one must abort.
	dying := sh.client(kgo.TransactionalID("bare.redrive"))
	must(t, dying.BeginTransaction())
	must(t, dying.ProduceSync(t.Context(), &kgo.Record{Topic: "bare-again", Value: []byte("reject-2")}).FirstErr())
	sh.remarks("group redrive bare --to bare-again", "Redrove 1 record from dlq.jobs to bare-again. Skipped 1.", "offset 0 of jobs-0")
	reader := sh.client(kgo.ConsumeTopics("bare-again"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	got := reader.PollFetches(t.Context()).Records()
	if len(got) != 1 || string(got[0].Key) != "k" || len(got[0].Headers) != 1 || string(got[0].Headers[0].Value) != "reject-2" {
		t.Errorf("the original came back as %+v", got)
	}
}

func TestWaitingLettersOutlastAResetAndADeletion(t *testing.T) {
	sh, _ := startShell(t)
	sh.fed("reject\n").ok("produce jobs")
	sh.ok("group create w --share --from start --set errors.deadletterqueue.topic.name=dlq.w")
	sh.works(t, "w", 1).Close()
	const refusal = "of the group's dead letters are not written yet"
	sh.fails("group delete w", refusal)
	sh.fails("group reset w --to end -y", refusal)
	forget := kmsg.DeleteShareGroupOffsetsRequest{GroupID: "w", Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: "jobs"}}}
	resp, err := forget.RequestWith(t.Context(), sh.client())
	must(t, err)
	contains(t, stringOrEmpty(resp.ErrorMessage), refusal)

	sh.ok("topic create dlq.w --set errors.deadletterqueue.group.enable=true")
	eventually(t, "the letter is written", func() bool { return decoded[group](sh, "group describe w").Queue.Unwritten == 0 })
	sh.ok("group delete w")
	sh.prints("group redrive w --from dlq.w --to jobs", "Redrove 1 record from dlq.w to jobs.\n")
}

func TestAnUpgradeRaisesShareVersionEvenIfTheFormatIsRaised(t *testing.T) {
	sh, _ := startShell(t)
	const safeDowngrade, alter = 2, "group alter w --set errors.deadletterqueue.topic.name=dlq.w"
	resp, err := (&kmsg.UpdateFeaturesRequest{FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{
		{Feature: "share.version", MaxVersionLevel: 1, UpgradeType: safeDowngrade},
	}}).RequestWith(t.Context(), sh.client())
	must(t, err)
	must(t, responseError(resp.ErrorCode, resp.ErrorMessage))
	sh.ok("group create w --share")
	sh.shows("cluster upgrade --dry-run", "This raises share.version to 2")
	sh.fails(alter, "raise it with klamm cluster upgrade")
	sh.ok("cluster upgrade --yes")
	sh.ok(alter)
}

// clientsLetter returns a letter of group w that names the first record of a topic. A nil value leaves out the copy.
func clientsLetter(partition int32, topic string, value []byte) *kgo.Record {
	return &kgo.Record{Topic: "dlq.w", Partition: partition, Value: value, Headers: []kgo.RecordHeader{
		{Key: protocol.DeadLetterGroup, Value: []byte("w")}, {Key: protocol.DeadLetterTopic, Value: []byte(topic)},
		{Key: protocol.DeadLetterPartition, Value: []byte("0")}, {Key: protocol.DeadLetterOffset, Value: []byte("0")},
	}}
}

func TestARedriveGoesOnWhereItStoppedOnEachBroker(t *testing.T) {
	sh, _ := startShell(t, brokertest.Nodes(3))
	sh.ok("topic create dlq.w again --partitions 3")
	sh.fed("secret\n").ok("produce hidden")
	writer := sh.client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	var want []string
	write := func(partition int32, size int) {
		want = append(want, strconv.Itoa(len(want)))
		letter := clientsLetter(partition, "jobs", fmt.Appendf(nil, "%-*s", size, want[len(want)-1]))
		must(t, writer.ProduceSync(t.Context(), letter).FirstErr())
	}
	// No fetch has room for two of the large letters, so each takes a transaction.
	write(0, 600<<10)
	write(0, 600<<10)
	write(1, 1)
	must(t, writer.ProduceSync(t.Context(), clientsLetter(1, "hidden", nil)).FirstErr())
	write(1, 1)
	write(2, 1)

	const redrive = "group redrive w --from dlq.w --to again"
	sh.fails(redrive, "after 3 records", "a client wrote the letter at offset 1 of dlq.w-1")
	sh.fails(redrive, "after 0 records")
	past := kadm.Offsets{"dlq.w": {1: {Topic: "dlq.w", Partition: 1, At: 2}}}
	must(t, kadm.NewClient(writer).CommitAllOffsets(t.Context(), "w.redrive", past))
	sh.prints(redrive, "Redrove 2 records from dlq.w to again.\n")
	sh.prints(redrive, "Redrove 0 records from dlq.w to again.\n")
	var got []string
	eventually(t, "the copies are committed", func() bool {
		got = strings.Fields(sh.ok("consume again --from start -e"))
		return len(got) >= len(want)
	})
	slices.Sort(got)
	if !slices.Equal(got, want) {
		t.Errorf("got the copies %q, want %q", got, want)
	}
}
