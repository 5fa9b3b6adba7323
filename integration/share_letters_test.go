package integration

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	takesLetters = "errors.deadletterqueue.group.enable=true"
	lettersTo    = "errors.deadletterqueue.topic.name="
	withCopies   = "errors.deadletterqueue.copy.record.enable=true"
)

// letters waits until the group has no lag, and returns the letters in partition 0 of a topic as "key value header=value...".
func (q *queue) letters(topic string) (all []string) {
	q.Helper()
	q.await("the letters to be written", func() error { p := q.progress(); return holds(p[1] == 0, p) })
	for _, r := range q.readTopic(topic, int(q.offset(q.admin.ListEndOffsets(q.ctx, topic)))) {
		text := fmt.Sprintf("%.10q %.10q", r.Key, r.Value)
		for _, h := range r.Headers {
			text += fmt.Sprintf(" %s=%s", strings.TrimPrefix(h.Key, "__dlq.errors."), h.Value)
		}
		all = append(all, text)
	}
	return all
}

// rejection is the end of what letters returns for a record that was rejected at its first delivery.
func (q *queue) rejection(offset int) string {
	return fmt.Sprintf(" topic=%s partition=0 offset=%d group=%[1]s delivery.count=1 message=Offset rejected by client.", q.name, offset)
}

func (q *queue) describeLetters() private.ShareLetters {
	q.Helper()
	req := private.DescribeShareLetters{Args: private.DescribeShareLettersArgs{Group: q.name}}
	letters, err := req.Send(q.ctx, q.newClient(private.ClientOptions()...))
	q.must(err)
	return letters
}

func shareLetters(u *user, name string) {
	dlq := "dlq." + name
	u.create(dlq, 1, takesLetters, "max.message.bytes=1000")
	q := u.newQueue(name, lettersTo+dlq, withCopies, "share.delivery.count.limit=2")
	own := []kgo.RecordHeader{{Key: "schema", Value: []byte("7")}, {Key: "__dlq.errors.offset", Value: []byte("99")}}
	records := []*kgo.Record{{Value: []byte("fine")}, {Key: []byte("k"), Value: []byte("bad"), Headers: own}, {Value: []byte("poison")}}
	for _, size := range []int{2000, 600, 600} {
		records = append(records, &kgo.Record{Value: []byte(strings.Repeat("x", size))})
	}
	for _, r := range records {
		r.Topic = name
	}
	u.produce(records...)

	m := q.join("a")
	m.gets("0-5:1")
	u.must(m.ack(ack(0, 5, accept, reject, release, reject, reject, reject)))
	m.gets("2-2:2")
	u.await("the first letters", func() error { p := q.progress(); return holds(p[1] == 1, p) })
	m.closeSession()
	u.equal("the letters", q.letters(dlq), []string{
		`"k" "bad" schema=7` + q.rejection(1), `"" ""` + q.rejection(3),
		`"" "xxxxxxxxxx"` + q.rejection(4), `"" "xxxxxxxxxx"` + q.rejection(5),
		`"" "poison" topic=letters partition=0 offset=2 group=letters delivery.count=2 ` +
			`message=Offset delivery count exceeded the threshold.`,
	})
	u.equal("the counts", q.describeLetters().Partitions, []private.PartitionLetters{{Topic: name, Written: 5}})

	// The numbers of the batches go on after a reset, or the topic would take the next letter for a repeat.
	m.leave()
	u.must(q.reset(5))
	m = q.join("b")
	m.gets("5-5:1")
	u.must(m.ack(ack(5, 5, reject)))
	u.equal("the letters after a reset", len(q.letters(dlq)), 6)
}

func shareBareLetters(u *user, name string) {
	u.create("dlq."+name, 1, takesLetters)
	q := u.newQueue(name, lettersTo+"dlq."+name)
	q.add(2)
	m := q.join("a")
	m.gets("0-1:1")
	u.must(m.ack(ack(0, 1, 0, reject))) // A gap is no record, and gets no letter.
	u.equal("the letters", q.letters("dlq."+name), []string{`"" ""` + q.rejection(1)})
}

func shareWaitingLetters(u *user, name string) {
	dlq := "dlq." + name
	q := u.newQueue(name, lettersTo+name+".dlq", withCopies, "share.partition.max.record.locks=100")
	q.add(50, 50, 50)
	m := q.join("a")
	m.gets("0-99:1")
	u.must(m.ack(ack(0, 0, reject), ack(1, 98, accept), ack(99, 99, reject)))
	waitsFor := func(cause string) {
		u.Helper()
		m.gets("")
		got := q.describeLetters()
		u.must(holds(strings.Contains(got.Obstacle, cause) && got.Partitions[0].Unwritten == 2, got))
	}
	waitsFor(`does not begin with "dlq."`)
	q.set(lettersTo + dlq)
	waitsFor("does not exist")
	u.create(dlq, 1)
	deleted, err := u.admin.DeleteRecords(u.ctx, kadm.Offsets{name: {0: {Topic: name, At: 50}}})
	u.must(errors.Join(err, deleted.Error()))
	waitsFor("needs errors.deadletterqueue.group.enable=true")

	u.alter(dlq, "errors.deadletterqueue.group.enable", "true")
	m.gets("100-149:1")
	u.must(m.ack(ack(100, 149, accept)))
	got := q.letters(dlq)
	u.equal("the letter of a deleted record", got[0], `"" ""`+q.rejection(0))
	u.must(holds(len(got) == 2 && strings.HasPrefix(got[1], `"k"`), got))
}

func shareBackoff(u *user, name string) {
	q := u.newQueue(name, "share.retry.backoff.ms=100")
	q.add(1)
	m := q.join("a")
	m.gets("0-0:1")
	for i, wait := range []time.Duration{100 * time.Millisecond, 200 * time.Millisecond} {
		released := time.Now()
		u.must(m.ack(ack(0, 0, release)))
		m.gets(fmt.Sprint("0-0:", i+2))
		u.must(holds(time.Since(released) >= wait, "a back-off of", wait))
	}

	// A waiting record holds up no other.
	q.set("share.retry.backoff.ms=60000")
	u.must(m.ack(ack(0, 0, release)))
	q.add(2)
	m.gets("1-2:1")
	req := private.DescribeShareLocks{Args: private.DescribeShareLocksArgs{Group: name}}
	locks, err := req.Send(u.ctx, u.newClient(private.ClientOptions()...))
	u.must(err)
	u.equal("the locks", locks.Partitions, []private.PartitionLocks{{Topic: name, Locked: 2, Waiting: 1}})
}

// A stock consumer gets each record of large batches once, and is not sent a whole batch for each few of them.
func shareExcerpts(u *user, name string) {
	const count = 600
	for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.Lz4Compression()} {
		name += "x"
		q := u.newQueue(name)
		producer, total := u.newClient(kgo.ProducerBatchCompression(codec), kgo.ManualFlushing()), 0
		for i := range count {
			value := fmt.Appendf(nil, "%d %x %100s", i, sha256.Sum256([]byte{byte(i), byte(i >> 8)}), "")
			producer.Produce(u.ctx, &kgo.Record{Topic: name, Value: value}, nil)
			total += len(value)
		}
		u.must(producer.Flush(u.ctx))

		var received byteCounter
		consumer := u.newClient(kgo.ShareGroup(name), kgo.ConsumeTopics(name), kgo.ShareMaxRecords(20), kgo.ShareMaxRecordsStrict(),
			kgo.WithHooks(&received))
		records := u.read(consumer, count)
		for i, r := range records {
			u.must(holds(r.Offset == int64(i) && strings.HasPrefix(string(r.Value), fmt.Sprint(i, " ")), i, r))
		}
		u.must(holds(len(records) == count && received.Load() < int64(2*total), len(records), received.Load(), total))
		consumer.MarkAcks(kgo.AckAccept)
		u.must(consumer.FlushAcks(u.ctx))
		u.equal("start and lag", q.progress(), [2]int64{count, 0})
	}
}

// byteCounter is a hook that adds up the replies to ShareFetch.
type byteCounter struct{ atomic.Int64 }

func (c *byteCounter) OnBrokerRead(_ kgo.BrokerMetadata, key int16, bytes int, _, _ time.Duration, _ error) {
	if key == kmsg.ShareFetch.Int16() {
		c.Add(int64(bytes))
	}
}

func TestDeadRecordsAreCountedAndLogged(t *testing.T) {
	t.Parallel()
	c, log := brokertest.New(t, brokertest.Set("offsets.topic.num.partitions", "1")), new(lockedLog)
	c.Node(1).Config().Logger = zerolog.New(log)
	c.Start()
	u := connect(t, c)
	awaitMetric := func(line string) {
		u.Helper()
		u.await(line, func() error {
			resp, err := http.Get("http://" + c.Node(1).HTTPAddr() + "/metrics")
			u.must(err)
			defer resp.Body.Close()
			body, err := io.ReadAll(resp.Body)
			return errors.Join(err, holds(strings.Contains(string(body), "\nklamm_share_"+line+"\n")))
		})
	}

	q := u.newQueue("q", "share.delivery.count.limit=2")
	q.add(100)
	m := q.join("a")
	m.gets("0-99:1")
	u.must(m.ack(ack(0, 98, reject), ack(99, 99, release)))
	m.gets("99-99:2")
	u.must(m.ack(ack(99, 99, release)))
	awaitMetric(`dropped_records_total{reason="rejected"} 99`)
	awaitMetric(`dropped_records_total{reason="delivery_limit"} 1`)
	u.equal("lines about rejections", log.count("a consumer rejected a record"), 20)
	u.equal("lines about the last", log.count(`"group":"q","topic":"q","partition":0,"offset":99,"deliveries":2,"message":"gave up`), 1)

	rejectOneMore := func(offset int64) {
		q.add(1)
		m.gets(fmt.Sprintf("%d-%[1]d:1", offset))
		u.must(m.ack(ack(offset, offset, reject)))
		awaitMetric("dead_letters_waiting 1")
	}
	q.set(lettersTo + "dlq.q")
	rejectOneMore(100)
	q.set(lettersTo)
	awaitMetric(`dropped_records_total{reason="rejected"} 100`)

	q.set(lettersTo + "dlq.q")
	rejectOneMore(101)
	u.alter("", "errors.deadletterqueue.auto.create.topics.enable", "true")
	u.equal("the letters in a topic that was created for them", q.letters("dlq.q"), []string{`"" ""` + q.rejection(101)})
	awaitMetric("dead_letters_waiting 0")
	awaitMetric("dead_letters_total 1")
	u.equal("the counts", q.describeLetters().Partitions, []private.PartitionLetters{{Topic: "q", Written: 1, Dropped: 101}})

	const safeDowngrade = 2
	resp, err := (&kmsg.UpdateFeaturesRequest{FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{
		{Feature: "share.version", MaxVersionLevel: 1, UpgradeType: safeDowngrade},
	}}).RequestWith(u.ctx, u.client)
	u.must(errors.Join(err, kerr.ErrorForCode(resp.ErrorCode)))
	message, err := q.trySet(lettersTo + "dlq.other")
	u.must(holds(errors.Is(err, kerr.InvalidConfig) && strings.Contains(message, "needs share.version 2"), message, err))
}

// A count of dropped records would need the second encoding of a share state, which the first release cannot read.
func TestShareGroupsStoreNothingNewAtTheFirstFormatLevel(t *testing.T) {
	t.Parallel()
	c, u, written := unpackGolden(t, format.Oldest)
	u.startAt(c, written)
	q := u.newQueue("first-level")
	for _, setting := range []string{lettersTo + "dlq.q", withCopies, "share.retry.backoff.ms=1"} {
		_, err := q.trySet(setting)
		u.fails(setting, err, kerr.InvalidConfig)
	}
	const upgrade = 1
	resp, err := (&kmsg.UpdateFeaturesRequest{FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{
		{Feature: "share.version", MaxVersionLevel: 2, UpgradeType: upgrade},
	}}).RequestWith(u.ctx, u.client)
	u.must(err)
	u.fails("raising share.version", kerr.ErrorForCode(resp.ErrorCode), kerr.InvalidUpdateVersion)

	m := q.join("a")
	u.produce(&kgo.Record{Topic: q.name, Timestamp: written})
	m.gets("0-0:1")
	u.must(m.ack(ack(0, 0, reject)))
	u.equal("start and lag", q.progress(), [2]int64{1, 0})
	req := private.DescribeShareLetters{Args: private.DescribeShareLettersArgs{Group: q.name}}
	coordinator := u.admin.FindGroupCoordinators(u.ctx, q.name)[q.name]
	u.must(coordinator.Err)
	letters, err := req.Send(u.ctx, u.newClient(private.ClientOptions()...).Broker(int(coordinator.NodeID)))
	u.must(err)
	u.equal("the counts", letters, private.ShareLetters{Partitions: []private.PartitionLetters{{Topic: q.name}}})
}

// lockedLog keeps what a broker logs.
type lockedLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lockedLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *lockedLog) count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), text)
}
