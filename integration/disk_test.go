package integration

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/integration/process"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// fill writes ten numbered records, each in its own batch, of equal sizes.
func (u *user) fill(topic string) {
	u.create(topic, 1)
	for n := range int64(10) {
		u.produce(numbered(topic, 0, n))
	}
}

// rewrite changes a stopped node's segment, and returns its path.
func (u *user) rewrite(n *process.Node, topic string, change func([]byte) []byte) string {
	path := u.segments(n.DataDir, topic, 0)[0]
	u.must(os.WriteFile(path, change(u.logBytes(n.DataDir, topic, 0)), 0o600))
	return path
}

func flipInFifthBatch(segment []byte) []byte {
	segment[len(segment)/2-2] ^= 1
	return segment
}

func TestTornTailIsCut(t *testing.T) {
	c, u := spawn(t, 1)
	u.fill("t")
	c.Node(1).Kill()
	u.rewrite(c.Node(1), "t", func(segment []byte) []byte { return append(segment, segment[:40]...) })
	u.must(c.Start(u.ctx))
	u.produce(numbered("t", 0, 10))
	for _, r := range u.readTopic("t", 11) {
		u.must(misplaced(r))
	}
}

func TestDamageToTheOnlyCopyIsReportedAndNotServed(t *testing.T) {
	c, u := spawn(t, 1)
	n := c.Node(1)
	u.fill("t")
	u.must(n.Terminate(u.ctx))
	path := u.rewrite(n, "t", flipInFifthBatch)
	u.must(n.Start(u.ctx))
	u.await("the report", func() error { return holds(strings.Contains(n.Log(), path) && strings.Contains(n.Log(), `"offset":4`)) })
	from := func(offset int64) *kgo.Client {
		return u.newClient(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"t": {0: kgo.NewOffset().At(offset)}}),
			kgo.KeepRetryableFetchErrors())
	}
	consumer := from(0)
	u.equal("before the damage", values(u.read(consumer, 4)), []string{"0", "1", "2", "3"})
	u.fails("at the damage", consumer.PollFetches(u.ctx).Err(), kerr.CorruptMessage)
	u.produce(numbered("t", 0, 10))
	u.equal("after the damage", values(u.read(from(5), 6)), []string{"5", "6", "7", "8", "9", "10"})
}

// spawnWithDamagedBacklog starts a lone broker that does not know yet that the fifth of ten large records is damaged.
func spawnWithDamagedBacklog(t *testing.T) (*process.Node, *user) {
	c, u := spawn(t, 1, "log.scrub.bytes.per.second=0")
	n := c.Node(1)
	u.create("t", 1)
	for range 10 {
		value := make([]byte, 90_000)
		_, _ = rand.Read(value) // It never fails. Random bytes keep their size when compressed.
		u.produce(&kgo.Record{Topic: "t", Value: value})
	}
	u.must(n.Terminate(u.ctx))
	u.rewrite(n, "t", func(segment []byte) []byte {
		segment[len(segment)*45/100] ^= 1
		return segment
	})
	u.must(n.Start(u.ctx))
	return n, u
}

// The reply is long, so the broker finds the damage only after it has begun to send.
func TestDamageDeepInABacklogIsReportedAndNotServed(t *testing.T) {
	_, u := spawnWithDamagedBacklog(t)
	consumer := u.newClient(kgo.ConsumeTopics("t"), kgo.KeepRetryableFetchErrors())
	u.equal("records before the damage", len(u.read(consumer, 4)), 4)
	u.fails("at the damage", consumer.PollFetches(u.ctx).Err(), kerr.CorruptMessage)
}

// The console does not ask twice, and takes a closed connection for a broker that is down.
func TestTheConsoleShowsTheRecordsBeforeUnknownDamage(t *testing.T) {
	n, u := spawnWithDamagedBacklog(t)
	u.awaitISR("t", 1)
	u.equal("the end offset", u.offset(u.admin.ListEndOffsets(u.ctx, "t")), int64(10))
	req, err := http.NewRequestWithContext(u.ctx, http.MethodGet, "http://"+n.HTTPAddr+"/records?topic=t&before=3", http.NoBody)
	u.must(err)
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	u.must(err)
	defer resp.Body.Close()
	page, err := io.ReadAll(resp.Body)
	u.must(err)
	if resp.StatusCode != http.StatusOK || !bytes.Contains(page, []byte("?offset=3")) {
		t.Fatalf("want a page with a link to the newer records, got %s: %s", resp.Status, page)
	}
}

func TestDamagedReplicaIsFetchedAgain(t *testing.T) {
	c, u := spawn(t, 3)
	u.fill("t")
	n := c.Node(u.awaitISR("t", 3)[0].Leader)
	intact := u.logBytes(n.DataDir, "t", 0)
	u.must(n.Terminate(u.ctx))
	u.rewrite(n, "t", flipInFifthBatch)
	u.must(n.Start(u.ctx))
	u.await("the repair", func() error { return holds(bytes.Equal(u.logBytes(n.DataDir, "t", 0), intact)) })
	u.awaitPartitions("its leadership", "t", func(p partition) bool { return p.Leader == n.ID && len(p.ISR) == 3 })
	u.equal("records", len(u.readTopic("t", 10)), 10)
}

func TestWayOutOfAFullDisk(t *testing.T) {
	t.Parallel()
	port, err := process.ReservePort()
	if err != nil {
		t.Fatal(err)
	}
	defer port.Release()
	u, disk := connect(t, seeds{port.Addr}), vfs.NewMem()
	const floor = 1 << 20
	disk.SetCapacity(2 * floor)
	config := broker.Config{
		DataDir: "/data", Listen: port.Addr, HTTP: "off", Env: broker.Env{FS: disk, RaftStores: raftstore.NewMemStores()},
		Settings: map[string]string{
			"log.free.space.floor.bytes": fmt.Sprint(floor), "log.retention.check.interval.ms": "100", "offsets.topic.num.partitions": "3",
		},
	}
	start := func() *broker.Broker {
		b, err := broker.Start(config)
		u.must(err)
		t.Cleanup(b.Abort)
		u.must(b.WaitReady(u.ctx))
		return b
	}
	b := start()
	write := func(topic string) error {
		_, err := u.send(1, topic, oneRecord(batch.NoProducer(), strings.Repeat(rand.Text(), 4000)))
		return err
	}
	fill := func(topic string) (written int) {
		for err = write(topic); err == nil; err = write(topic) {
			written++
		}
		u.fails("a write to a full disk", err, kerr.KafkaStorageError)
		return written
	}
	u.create("big", 1)
	u.create("other", 1)
	written := fill("big")
	disk.SetCapacity(disk.Used() + floor/2)

	u.must(b.Close())
	start()
	u = connect(t, u.cluster)
	member := u.newClient(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("big"))
	u.must(member.CommitRecords(u.ctx, u.read(member, written)...))
	member.Close()
	u.equal("committed", u.committed("g", "big"), int64(written))
	u.fails("a write after the restart", write("other"), kerr.KafkaStorageError)

	u.alter("big", "retention.ms", "1")
	u.await("room from retention", func() error { return write("other") })
	fill("other")
	_, err = u.admin.DeleteTopic(u.ctx, "other")
	u.must(err)
	u.await("room from the deletion", func() error { return write("big") })
}
