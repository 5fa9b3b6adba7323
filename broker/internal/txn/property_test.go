package txn

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// attempt is one transaction as its producer knows it, with what the partitions did to its writes.
type attempt struct {
	began              time.Time
	asked, commit      bool // once EndTxn was sent, only that result is retried
	unsure             bool // some EndTxn had an unknown outcome
	answered, refused  bool
	writes             int
	committed, aborted int
}

type modelProducer struct {
	Producer
	bumps bool
	taken bool // another producer has asked for the transactional ID since
	*attempt
}

// ledger is a partition's view of one producer ID.
type ledger struct {
	epoch            int16
	coordinatorEpoch int32
	decision         int64
	open             []*attempt
}

type ledgerKey struct {
	protocol.TopicPartition
	producerID int64
}

type model struct {
	*cluster
	ledgers   map[ledgerKey]*ledger // guarded by cluster.mu, as are the attempts' counts
	down      map[string]bool
	producers []*modelProducer
	attempts  []*attempt
	granted   map[Producer]bool
}

func (m *model) ledgerLocked(tp protocol.TopicPartition, producerID int64) *ledger {
	key := ledgerKey{tp, producerID}
	if m.ledgers[key] == nil {
		m.ledgers[key] = &ledger{decision: -1}
	}
	return m.ledgers[key]
}

func (m *model) mark(_ context.Context, _ int32, marker replica.Marker) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	l := m.ledgerLocked(marker.TopicPartition, marker.ProducerID)
	switch {
	case m.down[marker.Topic]:
		return kerr.NotEnoughReplicas
	case marker.CoordinatorEpoch < l.coordinatorEpoch:
		return kerr.TransactionCoordinatorFenced
	case marker.CoordinatorEpoch == l.coordinatorEpoch && marker.Decision <= l.decision:
		return nil
	case marker.ProducerEpoch < l.epoch:
		return kerr.InvalidProducerEpoch
	}
	for _, a := range l.open {
		if marker.Commit {
			a.committed++
		} else {
			a.aborted++
		}
	}
	*l = ledger{epoch: marker.ProducerEpoch, coordinatorEpoch: marker.CoordinatorEpoch, decision: marker.Decision}
	return nil
}

func (m *model) grant(p *modelProducer, identity Producer) {
	if identity != p.Producer && m.granted[identity] || identity.Epoch < 0 || identity.Epoch > lastUsableEpoch {
		m.t.Fatalf("%+v was granted twice or is out of range", identity)
	}
	m.granted[identity], p.Producer, p.attempt = true, identity, &attempt{}
	m.attempts = append(m.attempts, p.attempt)
}

// definite reports whether err is final, and checks that a producer which did nothing wrong never gets such an error.
func (m *model) definite(p *modelProducer, err error) bool {
	for _, retriable := range []error{
		nil, kerr.ConcurrentTransactions, kerr.NotCoordinator,
		kerr.CoordinatorNotAvailable, kerr.CoordinatorLoadInProgress, kerr.NotEnoughReplicas,
	} {
		if errors.Is(err, retriable) {
			return false
		}
	}
	if !p.taken && time.Since(p.began) < testTimeoutMs*time.Millisecond {
		m.t.Fatalf("%+v got %v", p.Producer, err)
	}
	return true
}

func (m *model) newProducer(bumps bool) {
	for _, p := range m.producers {
		p.taken = true
	}
	identity, err := m.init(NoProducer())
	if errors.Is(err, kerr.ConcurrentTransactions) {
		identity, err = m.init(NoProducer())
	}
	if err == nil {
		p := &modelProducer{Producer: NoProducer(), bumps: bumps}
		m.grant(p, identity)
		m.producers = append(m.producers, p)
	}
}

func (m *model) write(p *modelProducer, tp protocol.TopicPartition, broker int32) {
	if p.began.IsZero() {
		p.began = time.Now()
	}
	var err error
	if !p.bumps {
		err = m.add(p.Producer, AddByClient, tp)
	}
	if err == nil {
		err = m.brokers[broker].Verify(m.ctx, testID, p.ID, p.Epoch, []protocol.TopicPartition{tp}, p.bumps)[0]
	}
	if m.definite(p, err) || err != nil {
		return
	}
	m.locked(func() {
		if l := m.ledgerLocked(tp, p.ID); p.Epoch >= l.epoch {
			l.epoch, l.open = p.Epoch, append(l.open, p.attempt)
			p.writes++
		}
	})
}

func (m *model) finish(p *modelProducer, commit bool) {
	if !p.asked {
		p.asked, p.commit = true, commit
	}
	next, err := m.end(p.Producer, p.commit, p.bumps)
	switch {
	case err == nil:
		p.answered = true
		if !p.bumps {
			next = p.Producer
		}
		m.grant(p, next)
	case m.definite(p, err):
		p.refused = !p.unsure
	default:
		p.unsure = true
	}
}

func (m *model) step(t *rapid.T) {
	kind := rapid.SampledFrom([]string{
		"init", "write", "write", "write", "write", "end", "end", "end",
		"hold", "heal", "heal", "refuse", "fail over", "lose tail", "outage", "move", "sleep",
	}).Draw(t, "step")
	topic := rapid.SampledFrom([]string{"near", "far"}).Draw(t, "topic")
	broker, flag := rapid.Int32Range(1, 2).Draw(t, "broker"), rapid.Bool().Draw(t, "flag")
	p := m.producers[max(0, len(m.producers)-rapid.SampledFrom([]int{1, 1, 1, 2}).Draw(t, "age"))]
	switch kind {
	case "init":
		m.newProducer(flag)
	case "write":
		if !p.asked {
			m.write(p, partition(topic, 0), broker)
		}
	case "end":
		if p.writes > 0 {
			m.finish(p, flag)
		}
	case "hold":
		m.log.Hold()
	case "refuse":
		m.refuseAppends(kerr.NotEnoughReplicas)
	case "heal":
		m.heal()
	case "lose tail":
		m.log.Depose()
		fallthrough
	case "fail over":
		m.lead(systopic.Transactions, broker)
	case "outage":
		m.locked(func() { m.down[topic] = true })
	case "move":
		m.lead(topic, broker)
	case "sleep":
		time.Sleep(map[bool]time.Duration{false: time.Second, true: 40 * time.Second}[flag])
	}
	synctest.Wait()
}

func (m *model) heal() {
	m.refuseAppends(nil)
	m.log.Release()
	m.locked(func() { clear(m.down) })
}

func (m *model) memory() map[string]state {
	states := map[string]state{}
	m.is(m.shards.Do(m.ctx, 0, func(shard *machine) error {
		for id, t := range shard.transactions {
			states[id] = t.state
		}
		return nil
	}), nil)
	return states
}

func (m *model) check() {
	for _, a := range m.attempts {
		switch {
		case a.committed != a.writes && a.aborted != a.writes:
			m.t.Fatalf("left open, or not all or nothing: %+v", *a)
		case a.committed > 0 && (!a.commit || a.refused):
			m.t.Fatalf("committed against what its producer asked or was told: %+v", *a)
		case a.aborted > 0 && a.commit && a.answered:
			m.t.Fatalf("an acknowledged commit was aborted: %+v", *a)
		}
	}
	before := m.memory()
	m.failOver()
	m.equal(m.memory(), before)
}

func TestTransactionsAreAtomicUnderFaults(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		rapid.SyncTest(rt, func(rt *rapid.T) {
			m := &model{cluster: newCluster(rt, t), ledgers: map[ledgerKey]*ledger{}, down: map[string]bool{}, granted: map[Producer]bool{}}
			defer m.close()
			m.hookMarkers(m.mark)
			m.apply(&image.FeatureRecord{Name: image.TransactionVersion, Level: rapid.Int16Range(1, 2).Draw(rt, "level")})
			m.seed(Producer{1, rapid.SampledFrom([]int16{0, lastUsableEpoch - 2, lastUsableEpoch - 1}).Draw(rt, "epoch")})
			m.newProducer(rapid.Bool().Draw(rt, "bumps"))
			for range rapid.IntRange(10, 50).Draw(rt, "steps") {
				m.step(rt)
			}
			m.heal()
			time.Sleep(2 * testTimeoutMs * time.Millisecond)
			synctest.Wait()
			m.check()
		})
	})
}
