//go:build synctests

package sim

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/integration/sim/history"
	"github.com/klamm-mq/klamm/internal/objectstore/fakestore"
	"github.com/klamm-mq/klamm/internal/simnet"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// Every scenario starts in this file: simulate builds a cluster, runs the scenario and audits the result. A check is a function that
// returns an error, or nil if all is well; unless makes one from a condition. Hand a check to eventually, within or throughout.

const (
	clientPort = 9092
	peerPort   = 9093
	dataDir    = "/data"

	// patience is the virtual time after which a wait fails the test.
	patience     = 90 * time.Second
	pollInterval = 50 * time.Millisecond
	// scrubPeriod is long enough for a pass over a few small logs.
	scrubPeriod = 12 * time.Second
)

type settings = map[string]string

// baseSettings shortens the timers that tests wait for, and keeps the internal
// topics small. Raft's timers and the broker lease stay as shipped.
func baseSettings() settings {
	return settings{
		"cluster.secret":                           "a secret for the simulation",
		"auto.create.topics.enable":                "false",
		"auto.leader.rebalance.enable":             "false",
		"replica.lag.time.max.ms":                  "4000",
		"offsets.topic.num.partitions":             "2",
		"transaction.state.log.num.partitions":     "2",
		"group.initial.rebalance.delay.ms":         "0",
		"group.consumer.min.session.timeout.ms":    "6000",
		"group.consumer.session.timeout.ms":        "6000",
		"group.consumer.min.heartbeat.interval.ms": "1000",
		"group.consumer.heartbeat.interval.ms":     "1000",
		"group.share.min.session.timeout.ms":       "6000",
		"group.share.session.timeout.ms":           "6000",
		"group.share.min.heartbeat.interval.ms":    "1000",
		"group.share.heartbeat.interval.ms":        "1000",
		"group.share.min.record.lock.duration.ms":  "2000",
		"group.share.record.lock.duration.ms":      "2000",
		"group.share.max.delivery.count.limit":     "25",
		"group.share.delivery.count.limit":         "25",
		"log.cleaner.backoff.ms":                   "500",
		"log.cleaner.dedupe.buffer.size":           "65536",
	}
}

// cluster is the brokers, network and history of one test.
type cluster struct {
	t        *testing.T
	ctx      context.Context
	net      *simnet.Network
	history  *history.History
	settings settings
	nodes    []*node
	peers    string
	tester   *simnet.Host // where raw requests come from; never cut off
	wire     wire
	journal  journal
	wg       sync.WaitGroup

	store          *fakestore.Store // the bucket, which only brokers with the settings of withBucket use
	tiersAllTopics bool             // createTopic puts every topic in the bucket

	configs map[string]settings // by topic, as created
	timers  *timers
	damaged bool        // a log was harmed, and the scrub may not have come by
	tracing atomic.Bool // clients log everything
	clients int         // how many have been named
}

// simulate runs test on a new cluster of three voters, and then audits it.
// Tests call the nodes a, b and z, as c is the cluster.
func simulate(t *testing.T, overrides settings, test func(c *cluster, a, b, z *node)) {
	simulateNodes(t, 3, overrides, func(c *cluster) { test(c, c.nodes[0], c.nodes[1], c.nodes[2]) })
}

// simulateNodes is simulate for a lone broker, or for three voters and further brokers.
func simulateNodes(t *testing.T, size int, overrides settings, test func(c *cluster)) {
	t.Parallel()
	runCluster(t, size, overrides, func(c *cluster) {
		test(c)
		c.audit()
	})
}

// runCluster is simulateNodes without the audit, and without letting other tests run meanwhile.
func runCluster(t *testing.T, size int, overrides settings, test func(c *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		c := &cluster{
			t: t, ctx: ctx, net: simnet.New(), history: history.New(), settings: baseSettings(),
			configs: map[string]settings{}, store: new(fakestore.Store),
		}
		defer c.close(cancel)
		maps.Copy(c.settings, overrides)
		c.tracing.Store(*traceClients)
		c.tester = c.net.Host("tester")
		c.net.Intercept(c.wire.follow)
		for range size {
			c.addNode()
		}
		if size > 1 {
			c.peers = peerList(c.nodes[:3]...)
		}
		c.heal()
		test(c)
	})
}

func (c *cluster) addNode() *node {
	id := int32(len(c.nodes) + 1)
	n := &node{c: c, id: id, name: fmt.Sprint("n", id), disk: vfs.NewMem(), stores: raftstore.NewMemStores()}
	c.nodes = append(c.nodes, n)
	return n
}

func peerList(nodes ...*node) string {
	var list []string
	for _, n := range nodes {
		list = append(list, fmt.Sprintf("%d@%s:%d", n.id, n.name, peerPort))
	}
	return strings.Join(list, ",")
}

func (c *cluster) compacted(topic string) bool {
	return c.configs[topic]["cleanup.policy"] == "compact"
}

func (c *cluster) delay(topic string) time.Duration {
	d, _ := time.ParseDuration(c.configs[topic]["delivery.delay.ms"] + "ms") // 0 if it is unset
	return d
}

func (c *cluster) node(id int32) *node {
	for _, n := range c.nodes {
		if n.id == id {
			return n
		}
	}
	return nil
}

// others returns every node but n.
func (c *cluster) others(n *node) (list []*node) {
	for _, other := range c.nodes {
		if other != n {
			list = append(list, other)
		}
	}
	return list
}

// heal ends every fault, starts what is down, and waits for full ISRs.
func (c *cluster) heal() {
	c.t.Helper()
	c.logf("healing")
	c.net.HealAll()
	c.wire.releaseAll()
	c.repairStore()
	for _, n := range c.nodes {
		n.repair()
	}
	for _, n := range c.nodes {
		n.start()
	}
	c.eventually("the cluster is whole", c.whole)
	if c.damaged {
		// Damage that lay in wait would count as a second loss in the next round.
		c.damaged = false
		time.Sleep(scrubPeriod)
		c.eventually("the cluster is whole after a scrub", c.whole)
	}
	c.logf("healed")
}

// eventually polls until check has no complaint.
func (c *cluster) eventually(what string, check func() error) {
	c.t.Helper()
	c.within(patience, what, check)
}

func (c *cluster) within(limit time.Duration, what string, check func() error) {
	c.t.Helper()
	deadline := time.Now().Add(limit)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			c.explainStall()
			c.t.Fatalf("waited %v until %s: %v", limit, what, err)
		}
		time.Sleep(pollInterval)
	}
}

// explainStall logs what the clients are retrying, and where this test's goroutines wait.
func (c *cluster) explainStall() {
	c.tracing.Store(true)
	time.Sleep(3 * time.Second)
	c.tracing.Store(false)
	stacks := make([]byte, 16<<20)
	stacks = stacks[:runtime.Stack(stacks, true)]
	own, _, _ := bytes.Cut(stacks, []byte("\n"))
	_, number, _ := bytes.Cut(own, []byte("synctest bubble"))
	bubble := append([]byte("synctest bubble"), number...)
	for stack := range bytes.SplitSeq(stacks, []byte("\n\n")) {
		if bytes.Contains(stack, bubble) {
			c.logf("%s", stack)
		}
	}
}

// throughout demands that check has no complaint for a while.
func (c *cluster) throughout(d time.Duration, what string, check func() error) {
	c.t.Helper()
	for deadline := time.Now().Add(d); time.Now().Before(deadline); time.Sleep(2 * pollInterval) {
		c.must(what, check())
	}
}

func (c *cluster) must(what string, err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("%s: %v", what, err)
	}
}

// unless is a complaint if ok is false.
func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// expect fails the test unless ok.
func (c *cluster) expect(ok bool, format string, args ...any) {
	c.t.Helper()
	if !ok {
		c.t.Fatalf(format, args...)
	}
}

// background runs f beside the test, and returns a channel for its result.
func (c *cluster) background(f func() error) <-chan error {
	result := make(chan error, 1)
	c.wg.Go(func() { result <- f() })
	return result
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

func (c *cluster) close(cancel context.CancelFunc) {
	c.logf("the test is over")
	cancel()
	for _, n := range c.nodes {
		n.kill()
	}
	c.wg.Wait()
	if c.t.Failed() {
		c.journal.keep(c.t)
	}
	// Libraries leave goroutines that end only with their timeouts.
	time.Sleep(time.Hour)
}

func (c *cluster) logf(format string, args ...any) {
	fmt.Fprintf(&c.journal, "=== "+format+"\n", args...)
}

// journal is the log of the test and all its brokers, in virtual time.
type journal struct {
	mu    sync.Mutex
	lines bytes.Buffer
}

func (j *journal) Write(line []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines.WriteString(time.Now().UTC().Format("04:05.0000 "))
	return j.lines.Write(line)
}

// has reports whether the node has logged text.
func (j *journal) has(n *node, text string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	for line := range bytes.Lines(j.lines.Bytes()) {
		if bytes.Contains(line, []byte(" "+n.name+" {")) && bytes.Contains(line, []byte(text)) {
			return true
		}
	}
	return false
}

// controller returns the node that a broker last named as the controller, or 0.
func (j *journal) controller() (id int32) {
	j.mu.Lock()
	defer j.mu.Unlock()
	const field = `"controller":`
	if i := bytes.LastIndex(j.lines.Bytes(), []byte(field)); i >= 0 {
		id = int32(j.lines.Bytes()[i+len(field)] - '0')
	}
	return id
}

func (j *journal) keep(t *testing.T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	name := "klamm-" + strings.ReplaceAll(t.Name(), "/", "-") + "-*.log"
	f, err := os.CreateTemp("", name) //nolint:usetesting // the file must outlive the test
	if err == nil {
		defer f.Close()
		_, err = f.Write(j.lines.Bytes())
	}
	if err != nil {
		t.Logf("could not keep the logs: %v", err)
		return
	}
	t.Logf("the logs are in %s", f.Name())
}
