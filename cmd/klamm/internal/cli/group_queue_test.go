package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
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
func (sh shell) works(t *testing.T, group string, count int) {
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
