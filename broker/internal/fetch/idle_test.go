package fetch_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/replicatest"
	"github.com/klamm-mq/klamm/internal/config"
)

func TestLeaderOfManyIdleFollowersHoldsTheirFetches(t *testing.T) {
	const followers, wait = 35, 500 * time.Millisecond
	for name, test := range map[string]struct {
		event func(*replicatest.Node)
		want  time.Duration
	}{
		"nothing happens":  {func(*replicatest.Node) {}, 4 * wait},
		"a record comes":   {func(n *replicatest.Node) { n.Write(0, 10, 1) }, wait * 3 / 2},
		"the lease lapses": {func(n *replicatest.Node) { n.Controller.CutOff.Store(true) }, 2 * wait},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := replicatest.Start(t, nil, replicatest.Leading(1, 2))
				time.Sleep(time.Minute)

				// The fetches stand for those of as many brokers. The first to come is the first to have its wait end.
				var others sync.WaitGroup
				defer others.Wait()
				fetch := func(fetcher int) {
					req := replicatest.FollowerFetch(2, 0)
					replica.SetFetcherNumber(req, fetcher)
					session := n.Fetch(req).SessionID
					req.SessionID, req.SessionEpoch, req.MaxWaitMillis = session, 1, int32(wait.Milliseconds())
					n.Fetch(req)
				}
				for i := range followers - 1 {
					others.Go(func() { time.Sleep(time.Millisecond); fetch(i + 1) })
				}
				others.Go(func() { time.Sleep(wait * 3 / 2); test.event(n) })

				began := time.Now()
				fetch(0)
				if took := time.Since(began); took != test.want {
					t.Fatalf("the fetch took %v, want %v", took, test.want)
				}
			})
		})
	}
}

func TestNewWatermarkWaitsForRecordsToGoWith(t *testing.T) {
	const long, short = 50 * time.Millisecond, 5 * time.Millisecond
	for name, test := range map[string]struct {
		want   time.Duration
		rack   string
		topic  map[string]string
		trimTo int64
	}{
		"a watermark alone":      {want: long},
		"with racks":             {want: short, rack: "east"},
		"at min.insync.replicas": {want: short, topic: map[string]string{"min.insync.replicas": "3"}},
		"with a new log start":   {want: short, trimTo: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := replicatest.Start(t, test.topic, replicatest.Leading(1, 2, 3))
				n.Reconfigure(func(cfg *config.Broker) { cfg.BrokerRack = test.rack })
				n.Write(0, 10, 1)
				req := replicatest.FollowerFetch(2, 1)
				session := n.Fetch(req).SessionID
				n.Fetch(replicatest.FollowerFetch(3, 1))
				if _, err := n.Partition(0).DeleteRecords(test.trimTo); err != nil {
					t.Fatal(err)
				}

				req.SessionID, req.SessionEpoch, req.MaxWaitMillis = session, 1, 500
				began := time.Now()
				resp := n.Fetch(req)
				if took := time.Since(began); took != test.want || resp.Topics[0].Partitions[0].HighWatermark != 1 {
					t.Fatalf("the fetch took %v, want %v, and returned %+v", took, test.want, resp.Topics)
				}
			})
		})
	}
}
