package txn

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/coord"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func TestIdempotentProducersGetFreshIDs(t *testing.T) {
	scenario(t, func(c *cluster) {
		var got []Producer
		for _, broker := range []int32{1, 2, 1, 1} {
			got = append(got, c.must(c.brokers[broker].NewProducer(c.ctx)))
		}
		c.equal(got, []Producer{{1000, 0}, {1002, 0}, {1001, 0}, {1004, 0}})
		c.must(c.NewProducer(c.ctx))
		c.locked(func() { c.noIDs = true })
		c.is(second(c.NewProducer(c.ctx)), kerr.CoordinatorLoadInProgress)
		c.is(second(c.init(NoProducer())), kerr.CoordinatorLoadInProgress)
		c.equal(len(c.logged()), 0)
	})
}

func TestInitProducer(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.is(second(c.InitProducer(c.ctx, "", NoProducer(), 0)), kerr.InvalidRequest)
		c.is(second(c.InitProducer(c.ctx, strings.Repeat("x", maxIDBytes+1), NoProducer(), 1)), kerr.InvalidRequest)
		c.is(second(c.InitProducer(c.ctx, testID, NoProducer(), 0)), kerr.InvalidTransactionTimeout)
		c.is(second(c.InitProducer(c.ctx, testID, NoProducer(), 900_001)), kerr.InvalidTransactionTimeout)
		c.is(second(c.brokers[2].InitProducer(c.ctx, testID, NoProducer(), 1)), kerr.NotCoordinator)

		c.equal(c.must(c.init(Producer{7, 7})), Producer{firstID, 0})
		c.equal(c.must(c.init(NoProducer())), Producer{firstID, 1})
		c.is(second(c.init(Producer{firstID, 0})), kerr.ProducerFenced)
		c.is(second(c.init(Producer{7, 1})), kerr.ProducerFenced)
		for range 3 { // the first try, and retries across failovers
			c.equal(c.must(c.init(Producer{firstID, 1})), Producer{firstID, 2})
			c.failOver()
		}
		c.is(second(c.init(Producer{firstID, 3})), kerr.ProducerFenced)
	})
}

func TestInitProducerChangesIDAtTheLastEpoch(t *testing.T) {
	scenario(t, func(c *cluster) {
		last := Producer{5, lastUsableEpoch}
		c.seed(last)
		for range 3 {
			c.equal(c.must(c.init(last)), Producer{firstID, 0})
			c.failOver()
		}
		c.equal(c.must(c.init(NoProducer())), Producer{firstID, 1})
		c.is(second(c.init(last)), kerr.ProducerFenced)
	})
}

func TestInitProducerFencesAnOpenTransaction(t *testing.T) {
	for _, level := range []int16{1, 2} {
		scenario(t, func(c *cluster) {
			c.apply(&image.FeatureRecord{Name: image.TransactionVersion, Level: level})
			old := c.must(c.init(NoProducer()))
			c.begin(old, AddByClient)
			c.is(second(c.init(NoProducer())), kerr.ConcurrentTransactions)
			c.wrote("far-0 abort 1000/1", "near-0 abort 1000/1")
			c.equal(c.must(c.init(NoProducer())), Producer{firstID, 2})
			c.is(c.add(old, AddByClient, partition("near", 0)), kerr.ProducerFenced)
			c.is(second(c.end(old, true, false)), kerr.ProducerFenced)
			c.is(second(c.init(old)), kerr.ProducerFenced)
		})
	}
}

func TestOlderProtocol(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.is(second(c.end(Producer{firstID, 0}, true, false)), kerr.InvalidProducerIDMapping)
		p := c.must(c.init(NoProducer()))
		c.is(second(c.end(p, false, false)), kerr.InvalidTxnState)
		c.is(c.add(Producer{7, 0}, AddByClient, partition("near", 0)), kerr.InvalidProducerIDMapping)

		began := time.Now()
		for _, commit := range []bool{true, false} {
			c.begin(p, AddByClient)
			c.begin(p, AddByClient)
			c.is(second(c.end(Producer{p.ID, 1}, commit, false)), kerr.ProducerFenced)
			c.equal(c.must(c.end(p, commit, false)), NoProducer())
			c.must(c.end(p, commit, false))
			c.is(second(c.end(p, !commit, false)), kerr.InvalidTxnState)
		}
		c.equal(time.Since(began), time.Duration(0)) // nothing waited for a timer
		c.wrote("far-0 abort 1000/0", "far-0 commit 1000/0", "near-0 abort 1000/0", "near-0 commit 1000/0")
		var states []string
		for _, v := range c.logged() {
			states = append(states, fmt.Sprintf("%s:%d", v.State, len(v.Topics)))
		}
		c.equal(states, "[Empty:0 Ongoing:2 PrepareCommit:2 CompleteCommit:0 Ongoing:2 PrepareAbort:2 CompleteAbort:0]")
	})
}

func TestEndInNewEpoch(t *testing.T) {
	const epoch = 5
	for _, tc := range []struct {
		state  string
		epoch  int16
		commit bool
		err    error
		next   int16
	}{
		{"Empty", epoch, false, nil, epoch + 1},
		{"Empty", epoch, true, kerr.InvalidTxnState, -1},
		{"Empty", epoch - 1, false, kerr.ProducerFenced, -1},
		{"Ongoing", epoch, true, nil, epoch + 1},
		{"Ongoing", epoch - 1, true, kerr.ProducerFenced, -1},
		{"Ongoing", epoch + 1, true, kerr.ProducerFenced, -1},
		{"CompleteCommit", epoch - 1, true, nil, epoch},
		{"CompleteCommit", epoch - 1, false, kerr.InvalidTxnState, -1},
		{"CompleteCommit", epoch - 2, true, kerr.ProducerFenced, -1},
		{"CompleteCommit", epoch, true, kerr.InvalidTxnState, -1},
		{"CompleteCommit", epoch, false, nil, epoch + 1},
		{"CompleteAbort", epoch - 1, false, nil, epoch},
		{"CompleteAbort", epoch - 1, true, kerr.InvalidTxnState, -1},
		{"CompleteAbort", epoch, true, kerr.InvalidTxnState, -1},
		{"CompleteAbort", epoch, false, nil, epoch + 1},
	} {
		t.Run(fmt.Sprint(tc.state, tc.epoch, tc.commit), func(t *testing.T) {
			scenario(t, func(c *cluster) {
				p := Producer{9, epoch - 1}
				c.seed(p)
				if strings.HasPrefix(tc.state, "Complete") {
					c.begin(p, AddByBroker)
					c.must(c.end(p, tc.state == "CompleteCommit", true))
				} else {
					p = c.must(c.init(p))
				}
				if tc.state == "Ongoing" {
					c.begin(p, AddByBroker)
				}
				c.shows(tc.state, Producer{9, epoch})
				next, err := c.end(Producer{9, tc.epoch}, tc.commit, true)
				c.is(err, tc.err)
				c.equal(next.Epoch, tc.next)
			})
		})
	}
}

func TestEndChangesIDAtTheLastEpoch(t *testing.T) {
	scenario(t, func(c *cluster) {
		last, next := Producer{5, lastUsableEpoch}, Producer{firstID, 0}
		c.seed(last)
		c.begin(last, AddByBroker)
		release := c.stallMarkers()
		c.equal(c.must(c.end(last, true, true)), next)
		c.is(c.add(next, AddByBroker, partition("near", 1)), kerr.ConcurrentTransactions)
		c.is(second(c.end(next, false, true)), kerr.ConcurrentTransactions)
		c.is(second(c.init(next)), kerr.ConcurrentTransactions)
		c.is(c.add(Producer{5, lastUsableEpoch + 1}, AddByBroker, partition("near", 1)), kerr.ProducerFenced)
		release()
		c.wrote("far-0 commit 5/32767", "near-0 commit 5/32767")
		c.failOver()
		c.equal(c.must(c.end(last, true, true)), next)
		c.is(second(c.end(last, false, true)), kerr.InvalidTxnState)
		c.begin(next, AddByBroker)
		c.is(second(c.end(last, true, true)), kerr.InvalidProducerIDMapping)
	})
}

func TestFencingInTheLastEpochChangesIDAtAnyLevel(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.apply(&image.FeatureRecord{Name: image.TransactionVersion, Level: 1})
		last := Producer{5, lastUsableEpoch}
		c.seed(last)
		c.begin(last, AddByBroker)
		c.is(second(c.init(NoProducer())), kerr.ConcurrentTransactions)
		c.equal(c.must(c.end(last, false, true)), Producer{firstID, 0})
	})
}

func TestRequestsWaitForMarkers(t *testing.T) {
	scenario(t, func(c *cluster) {
		p := c.must(c.init(NoProducer()))
		c.begin(p, AddByClient)
		release := c.stallMarkers()
		c.must(c.end(p, true, false))
		c.is(second(c.end(p, true, false)), kerr.ConcurrentTransactions)
		c.is(second(c.end(p, false, false)), kerr.InvalidTxnState)

		began := time.Now()
		c.is(c.add(p, VerifyOnly, partition("near", 0)), kerr.ConcurrentTransactions)
		repeat := start(func() error { return second(c.end(p, true, false)) })
		add := start(func() error { return c.add(p, AddByClient, partition("near", 1)) })
		c.equal(len(repeat)+len(add), 0)
		release()
		c.is(<-repeat, nil)
		c.is(<-add, nil)
		c.equal(time.Since(began), time.Duration(0))
		c.shows("Ongoing", p) // the repeated EndTxn did not end the next transaction
	})
}

func TestAddPartitionsIsAllOrNothing(t *testing.T) {
	scenario(t, func(c *cluster) {
		p := c.must(c.init(NoProducer()))
		partitions := []protocol.TopicPartition{
			partition("near", 0), partition("near", 2), partition("near", -1), partition(systopic.Offsets, 0),
		}
		c.equal(c.AddPartitions(c.ctx, testID, p, partitions, AddByClient),
			[]error{kerr.OperationNotAttempted, kerr.UnknownTopicOrPartition, kerr.UnknownTopicOrPartition, kerr.TopicAuthorizationFailed})
		c.is(c.add(p, AddByBroker, partition(systopic.Transactions, 0)), kerr.TopicAuthorizationFailed)
		c.shows("Empty", p)

		add := start(func() error { return c.add(p, AddByBroker, partition("new", 0)) })
		c.lead("new", 2)
		c.is(<-add, nil)
	})
}

func TestAddOffsetsFollowsTheTopic(t *testing.T) {
	scenario(t, func(c *cluster) {
		p := c.must(c.init(NoProducer()))
		c.is(c.AddOffsets(c.ctx, testID, p, "hello"), nil)
		c.lead(systopic.Offsets, 2)
		c.is(c.AddOffsets(c.ctx, testID, p, "hello"), nil)
		d, err := c.Describe(c.ctx, testID)
		c.is(err, nil)
		c.equal(d.Partitions, []protocol.TopicPartition{partition(systopic.Offsets, 0), partition(systopic.Offsets, 22)})
	})
}

func TestTransactionTooLargeToRecordCanStillEnd(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.apply(&image.ConfigsRecord{
			Kind: image.TopicConfig, Name: systopic.Transactions, Configs: map[string]string{"max.message.bytes": "400"},
		})
		long := strings.Repeat("x", 200)
		c.lead(long, 1)
		p := c.must(c.init(NoProducer()))
		c.begin(p, AddByBroker)
		c.is(c.add(p, AddByBroker, partition(long, 0)), coord.ErrTooLarge)
		c.must(c.end(p, true, true))
		c.wrote("far-0 commit 1000/1", "near-0 commit 1000/1")
	})
}

func TestTimeout(t *testing.T) {
	scenario(t, func(c *cluster) {
		p := c.must(c.init(NoProducer()))
		time.Sleep(time.Hour)
		c.begin(p, AddByClient)
		time.Sleep(30 * time.Second)
		c.is(c.add(p, AddByClient, partition("near", 1)), nil)
		c.failOver()
		time.Sleep(30*time.Second - time.Millisecond)
		c.shows("Ongoing", p)
		time.Sleep(time.Millisecond)
		c.wrote("far-0 abort 1000/1", "near-0 abort 1000/1", "near-1 abort 1000/1")
		c.is(second(c.end(p, true, false)), kerr.ProducerFenced)
		c.equal(c.must(c.init(p)), Producer{firstID, 1}) // nobody took the ID over, so its producer may carry on
	})
}

func TestTimeoutInTheLastEpochWaitsForAnID(t *testing.T) {
	scenario(t, func(c *cluster) {
		last := Producer{5, lastUsableEpoch}
		c.locked(func() { c.noIDs = true })
		c.seed(last)
		c.begin(last, AddByBroker)
		time.Sleep(2 * time.Minute)
		c.shows("Ongoing", last)
		c.locked(func() { c.noIDs = false })
		time.Sleep(2 * abortRetryDelay)
		c.shows("CompleteAbort", Producer{firstID, 0})
	})
}

func TestIdleIDsExpire(t *testing.T) {
	scenario(t, func(c *cluster) {
		const week = 7 * 24 * time.Hour
		p := c.must(c.init(NoProducer()))
		time.Sleep(week - time.Second)
		c.shows("Empty", p)
		time.Sleep(time.Hour)
		synctest.Wait()
		c.failOver()
		_, err := c.Describe(c.ctx, testID)
		c.is(err, kerr.TransactionalIDNotFound)
		c.is(c.add(p, AddByClient, partition("near", 0)), kerr.InvalidProducerIDMapping)

		p = c.must(c.init(p))
		c.begin(p, AddByClient)
		c.is(c.shards.Do(c.ctx, 0, func(m *machine) error {
			m.transactions[testID].updatedMs -= 2 * week.Milliseconds()
			m.expireIDs()
			return nil
		}), nil)
		c.shows("Ongoing", p)
	})
}

func TestList(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.begin(c.must(c.init(NoProducer())), AddByClient)
		c.must(c.InitProducer(c.ctx, "order", NoProducer(), 1))
		time.Sleep(time.Second)
		for _, tc := range []struct {
			filter Filter
			want   string
		}{
			{Filter{OlderThanMs: -1}, "[order orders] []"},
			{Filter{States: []string{"Ongoing", "Dead", "ongoing"}}, "[orders] [ongoing]"},
			{Filter{States: []string{"Other"}}, "[] [Other]"},
			{Filter{ProducerIDs: []int64{9, firstID + 1}}, "[order] []"},
			{Filter{OlderThanMs: 999}, "[order orders] []"},
			{Filter{OlderThanMs: 1000}, "[order] []"}, // as in Kafka, one that never began counts as old
			{Filter{Pattern: "order"}, "[order] []"},
			{Filter{Pattern: "o|orders"}, "[orders] []"},
		} {
			found, unknown, err := c.List(c.ctx, tc.filter)
			c.is(err, nil)
			var ids []string
			for _, d := range found {
				ids = append(ids, d.TransactionalID)
			}
			c.equal(fmt.Sprint(ids, unknown), tc.want)
		}
		_, _, err := c.List(c.ctx, Filter{Pattern: "a)(b"})
		c.is(err, kerr.InvalidRegularExpression)
	})
}
