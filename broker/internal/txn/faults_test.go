package txn

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/coord/coordtest"
	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func TestNoMarkerLeavesBeforeTheDecisionIsCommitted(t *testing.T) {
	scenario(t, func(c *cluster) {
		p := c.must(c.init(NoProducer()))
		c.begin(p, AddByBroker)
		c.log.Hold()
		c.is(second(c.end(p, true, true)), kerr.CoordinatorNotAvailable)
		c.is(second(c.end(p, false, true)), kerr.CoordinatorNotAvailable) // no definite answer rests on an uncommitted decision
		c.log.Depose()
		c.failOver()
		c.wrote()
		c.shows("Ongoing", p)
		c.must(c.end(p, false, true))
		c.wrote("far-0 abort 1000/1", "near-0 abort 1000/1")
	})
}

func TestDecisionThatCommitsLateIsCarriedOut(t *testing.T) {
	scenario(t, func(c *cluster) {
		p := c.must(c.init(NoProducer()))
		c.begin(p, AddByBroker)
		c.log.Hold()
		c.is(second(c.end(p, true, true)), kerr.CoordinatorNotAvailable)
		c.log.Release()
		c.wrote("far-0 commit 1000/1", "near-0 commit 1000/1")
		c.equal(c.must(c.end(p, true, true)), Producer{firstID, 1})
	})
}

func TestNewCoordinatorCompletes(t *testing.T) {
	scenario(t, func(c *cluster) {
		p := c.must(c.init(NoProducer()))
		c.is(c.add(p, AddByBroker, partition("near", 0)), nil)
		c.stallMarkers()
		next := c.must(c.end(p, true, true))
		waiter := start(func() error { return c.add(next, AddByBroker, partition("near", 0)) })
		c.hookMarkers(nil)
		c.failOver()
		c.is(<-waiter, kerr.NotCoordinator)
		c.shows("CompleteCommit", next)
		c.equal(c.markers, []replica.Marker{{
			TopicPartition: partition("near", 0), ProducerID: firstID, ProducerEpoch: 1,
			CoordinatorEpoch: 1, Commit: true, TxnVersion: 2, Decision: 2,
		}})
	})
}

func TestFailedCompleteRecordIsWrittenAfterTheReload(t *testing.T) {
	scenario(t, func(c *cluster) {
		p := c.must(c.init(NoProducer()))
		c.begin(p, AddByClient)
		release := c.stallMarkers()
		c.must(c.end(p, true, false))
		c.refuseAppends(kerr.NotEnoughReplicas)
		release()
		c.refuseAppends(nil)
		time.Sleep(time.Second)
		c.shows("CompleteCommit", p)
		for _, m := range c.markers { // the repeats name the same decision, by which partitions know them
			c.equal(m.Decision, 2)
		}
		c.equal(len(c.markers), 4)
	})
}

func TestMarkersAreRetriedUntilWritten(t *testing.T) {
	for _, cause := range []error{
		kerr.NotEnoughReplicas, kerr.UnknownTopicOrPartition, kerr.TransactionCoordinatorFenced, errors.New("other"),
	} {
		scenario(t, func(c *cluster) {
			p := c.must(c.init(NoProducer()))
			c.begin(p, AddByClient)
			var tries atomic.Int32
			c.hookMarkers(func(_ context.Context, broker int32, _ replica.Marker) error {
				if broker == 2 {
					tries.Add(1)
					return cause
				}
				return nil
			})
			c.must(c.end(p, true, false))
			time.Sleep(time.Minute + time.Second) // past the transaction's timeout
			c.shows("PrepareCommit", p)
			c.wrote("near-0 commit 1000/0")
			if n := tries.Load(); n < 100 || n > 150 {
				t.Errorf("%d tries in a minute", n)
			}
			c.hookMarkers(nil)
			time.Sleep(maxMarkerPause)
			c.wrote("far-0 commit 1000/0")
			c.shows("CompleteCommit", p)
		})
	}
}

func TestOvertakenMarkerIsDropped(t *testing.T) {
	scenario(t, func(c *cluster) {
		p := c.must(c.init(NoProducer()))
		c.begin(p, AddByClient)
		c.hookMarkers(func(context.Context, int32, replica.Marker) error { return kerr.InvalidProducerEpoch })
		c.must(c.end(p, false, false))
		c.shows("CompleteAbort", p)
	})
}

func TestMarkersFollowTheImage(t *testing.T) {
	scenario(t, func(c *cluster) {
		p := c.must(c.init(NoProducer()))
		c.begin(p, AddByClient)
		c.lead("near", image.NoLeader)
		c.stallMarkers()
		c.must(c.end(p, true, false))
		synctest.Wait()
		c.hookMarkers(nil)
		c.lead("far", 1) // its old leader never answers
		c.equal(c.markers[0].LeaderEpoch, 1)
		c.wrote("far-0 commit 1000/0")
		c.shows("PrepareCommit", p)
		c.apply(&image.RemoveTopicRecord{ID: coordtest.TopicID("near")})
		c.shows("CompleteCommit", p)
	})
}

func TestWaitingMarkersShareARequest(t *testing.T) {
	scenario(t, func(c *cluster) {
		const producers = 50
		release := c.stallMarkers()
		for i := range producers {
			id := fmt.Sprint(i)
			p := c.must(c.InitProducer(c.ctx, id, NoProducer(), testTimeoutMs))
			c.is(c.AddPartitions(c.ctx, id, p, []protocol.TopicPartition{partition("far", int32(i%2))}, AddByBroker)[0], nil)
			c.must(c.End(c.ctx, id, p, true, true))
			synctest.Wait()
		}
		release()
		c.equal([]int{len(c.markers), c.requests}, []int{producers, link.MaxConnections + 1})
		done, _, err := c.List(c.ctx, Filter{States: []string{"CompleteCommit"}, OlderThanMs: -1})
		c.is(err, nil)
		c.equal(len(done), producers)
	})
}

func TestVerify(t *testing.T) {
	for _, broker := range []int32{1, 2} { // beside the coordinator, and across the network
		scenario(t, func(c *cluster) {
			verify := func(p Producer, add bool, partitions ...protocol.TopicPartition) (codes []int16) {
				for _, err := range c.brokers[broker].Verify(c.ctx, testID, p.ID, p.Epoch, partitions, add) {
					codes = append(codes, protocol.Code(err))
				}
				return codes
			}
			in, out := partition("near", 0), partition("near", 1)
			p := c.must(c.init(NoProducer()))
			c.equal(verify(p, false, in), []int16{kerr.TransactionAbortable.Code})
			c.equal(verify(p, true, in), []int16{0})
			c.equal(verify(p, false, out, in), []int16{kerr.TransactionAbortable.Code, 0})
			c.equal(verify(Producer{p.ID, 1}, false, in), []int16{kerr.InvalidProducerEpoch.Code})
			c.equal(verify(Producer{7, 0}, true, in), []int16{kerr.InvalidProducerIDMapping.Code})
			c.equal(verify(p, true, out, partition("gone", 0)), []int16{kerr.NotEnoughReplicas.Code, kerr.UnknownTopicOrPartition.Code})

			for _, conn := range c.accepted { // as after a restart of the coordinator's broker
				conn.Close()
			}
			c.equal(verify(p, false, in), []int16{0})

			release := c.stallMarkers()
			next := c.must(c.end(p, true, true))
			c.equal(verify(p, true, in), []int16{kerr.InvalidProducerEpoch.Code})
			c.equal(verify(next, false, in), []int16{kerr.NotEnoughReplicas.Code})
			c.equal(verify(next, true, in), []int16{kerr.ConcurrentTransactions.Code})
			release()

			c.log.Hold()
			c.equal(verify(next, true, in), []int16{kerr.NotEnoughReplicas.Code})
			c.equal(verify(next, false, in), []int16{kerr.NotEnoughReplicas.Code}) // added, but not committed
			c.lead(systopic.Transactions, image.NoLeader)
			c.equal(verify(next, true, in), []int16{kerr.NotEnoughReplicas.Code})
		})
	}
}
