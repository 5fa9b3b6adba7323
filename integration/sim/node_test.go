//go:build synctests

package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/internal/simnet"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// A node is a machine whose disk outlives the broker processes that run on it. Its methods are the faults that strike one machine.
// A scenario need not undo them, since heal repairs and starts every node. If you add a fault that lasts, end it in repair.

// maxSyncTime bounds the random time that a sync takes. Were it instant, no
// fault could ever fall between a write and its sync.
const maxSyncTime = 2 * time.Millisecond

var errInjected = errors.New("injected disk error")

// node is a machine. Only the test's own goroutine starts it.
type node struct {
	c    *cluster
	id   int32
	name string
	http string // where its next start serves HTTP, if anywhere

	// What the next start finds; replaced when a process dies.
	disk   *vfs.Mem
	stores *raftstore.MemStores

	process  atomic.Pointer[process]
	full     atomic.Bool // its disk stays full across restarts
	isolated bool        // its view of the metadata may be stale
	moving   bool        // it gets a new IP address at the next start

	clockOffset atomic.Int64 // how far its wall clock is ahead, in nanoseconds
}

// process is one run of a broker.
type process struct {
	n      *node
	host   *simnet.Host
	disk   *vfs.Mem
	stores *raftstore.MemStores

	broker atomic.Pointer[broker.Broker] // nil until it has started

	serving   atomic.Bool // it answers clients
	ready     atomic.Bool // and its replicas have caught up
	mayFail   atomic.Bool // a disk fault was injected, so it may end itself
	diskFault atomic.Pointer[func(vfs.Op) error]
	terminate chan struct{}
	dead      chan struct{} // closed once the node holds what the process left
	failure   error         // why it ended itself; read after dead

	mu       sync.Mutex
	dying    bool
	stopping bool
	frozen   chan struct{} // disk operations wait for it
}

func (n *node) String() string { return n.name }
func (n *node) addr() string   { return fmt.Sprintf("%s:%d", n.name, clientPort) }

// running returns the node's process, or nil.
func (n *node) running() *process {
	p := n.process.Load()
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dying {
		return nil
	}
	return p
}

// answers reports whether the node can be expected to reply now.
func (n *node) answers() bool {
	p := n.running()
	if p == nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.serving.Load() && p.frozen == nil && !p.stopping
}

func (n *node) start() { n.startWith(nil) }

// startWith starts the node unless it runs, letting prepare set a fault first.
func (n *node) startWith(prepare func(*process)) {
	c := n.c
	if n.running() != nil {
		return
	}
	if old := n.process.Load(); old != nil {
		<-old.dead
	}
	c.logf("start %v", n)
	p := &process{
		n: n, host: c.net.Host(n.name), disk: n.disk, stores: n.stores,
		terminate: make(chan struct{}), dead: make(chan struct{}),
	}
	p.mayFail.Store(n.full.Load())
	if n.moving {
		n.moving = false
		p.host.NewIP()
	}
	p.disk.SetHook(p.beforeDiskOp)
	p.stores.SetHook(func() error { return p.beforeDiskOp(vfs.Op{Kind: vfs.OpSync, Path: raftPath}) })
	if prepare != nil {
		prepare(p)
	}
	n.process.Store(p)
	cfg := p.config()
	c.wg.Go(func() { p.run(cfg) })
}

// raftPath stands for Raft's stores in disk faults.
const raftPath = dataDir + "/raft"

func (p *process) config() broker.Config {
	n := p.n
	cfg := broker.Config{
		DataDir: dataDir, Listen: fmt.Sprint("0.0.0.0:", clientPort), Advertise: n.addr(), HTTP: cmp.Or(n.http, "off"),
		NodeID: n.id, Peers: n.c.peers, Settings: maps.Clone(n.c.settings),
		Logger: zerolog.New(p).Level(zerolog.DebugLevel),
		Env:    broker.Env{FS: p.disk, Listen: p.host.Listen, Dial: p.host.Dial, RaftStores: p.stores, Now: n.now},
	}
	cfg.Env.ObjectStore = n.c.store
	cfg.Settings["broker.rack"] = n.name
	if cfg.Peers != "" {
		cfg.PeerListen = fmt.Sprintf("%s:%d", n.name, peerPort)
	}
	return cfg
}

// Write takes the broker's log, until the process is dead.
func (p *process) Write(line []byte) (int, error) {
	if p.n.running() == p {
		fmt.Fprintf(&p.n.c.journal, "%v %s", p.n, line)
	}
	return len(line), nil
}

// run does what the klamm command does with a broker.
func (p *process) run(cfg broker.Config) {
	b, err := broker.Start(cfg)
	if err != nil {
		p.exit(err)
		return
	}
	p.broker.Store(b)
	ctx, cancel := context.WithCancel(p.n.c.ctx)
	defer cancel()
	p.n.c.wg.Go(func() { p.ready.Store(b.WaitReady(ctx) == nil) })
	p.n.c.wg.Go(func() {
		// A broker leaves clients waiting until it has joined.
		_, err := askWithin[*kmsg.ApiVersionsResponse](p.n, 10*patience, 0, kmsg.NewPtrApiVersionsRequest())
		p.serving.Store(err == nil)
	})
	select {
	case <-p.dead:
		b.Abort()
	case <-p.terminate:
		p.exit(b.Close())
	case err := <-b.Failed():
		p.exit(errors.Join(err, b.Close()))
	}
}

func (p *process) exit(err error) {
	if p.n.running() != p {
		return
	}
	p.n.c.logf("%v exits: %v", p.n, err)
	if err != nil && !p.mayFail.Load() {
		p.n.c.t.Errorf("%v failed on a sound disk: %v", p.n, err)
	}
	p.die(vfs.Kill(), err)
}

// die ends the process at one instant: its disk operations wait while its
// links are cut and its disk is copied. What is left of it then runs on the
// old disk, which nobody looks at again.
func (p *process) die(crash vfs.Crash, failure error) {
	p.mu.Lock()
	if p.dying {
		p.mu.Unlock()
		return
	}
	p.dying, p.failure = true, failure
	if p.frozen == nil {
		p.frozen = make(chan struct{})
	}
	p.mu.Unlock()
	if crash == vfs.Kill() {
		p.host.Kill()
	} else {
		p.host.PowerOff()
	}
	p.n.disk, p.n.stores = p.disk.Clone(crash), p.stores.Clone()
	p.diskFault.Store(nil)
	close(p.dead)
	close(p.frozen)
}

func (p *process) beforeDiskOp(op vfs.Op) error {
	if op.Kind == vfs.OpSync {
		time.Sleep(rand.N(maxSyncTime))
	}
	if fault := p.diskFault.Load(); fault != nil {
		if err := (*fault)(op); err != nil {
			return err
		}
	}
	p.mu.Lock()
	frozen := p.frozen
	p.mu.Unlock()
	if frozen != nil {
		<-frozen
	}
	return nil
}

// onDisk has fault called before each disk operation; nil removes it.
func (p *process) onDisk(fault func(vfs.Op) error) {
	if fault == nil {
		p.diskFault.Store(nil)
		return
	}
	p.diskFault.Store(&fault)
}

// crashAfter ends the process in the middle of its disk work.
func (p *process) crashAfter(changes int, crash vfs.Crash) {
	var seen atomic.Int64
	p.onDisk(func(op vfs.Op) error {
		if op.Mutates() && seen.Add(1) == int64(changes) {
			p.n.c.logf("%v crashes before %v", p.n, op)
			p.die(crash, nil)
		}
		return nil
	})
}

// do acts on the node's process, if it has one.
func (n *node) do(what string, f func(*process)) {
	if p := n.running(); p != nil {
		n.c.logf("%s %v", what, n)
		f(p)
	}
}

func (n *node) kill() { n.do("kill", func(p *process) { p.die(vfs.Kill(), nil) }) }

func (n *node) cutPower(crash vfs.Crash) {
	n.do("cut the power of", func(p *process) { p.die(crash, nil) })
}

// wipe kills the node and gives it an empty disk.
func (n *node) wipe() {
	n.kill()
	<-n.process.Load().dead
	n.c.logf("wipe %v", n)
	n.disk, n.stores = vfs.NewMem(), raftstore.NewMemStores()
}

// signalStop is SIGTERM.
func (n *node) signalStop() {
	n.do("stop", func(p *process) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !p.stopping {
			p.stopping = true
			close(p.terminate)
		}
	})
}

// stop shuts the node down gracefully and waits for that.
func (n *node) stop() {
	n.c.t.Helper()
	n.signalStop()
	_ = n.awaitExit() // exit judges the error
}

// awaitExit returns the error with which the process ended itself.
func (n *node) awaitExit() error {
	n.c.t.Helper()
	p := n.process.Load()
	select {
	case <-p.dead:
	case <-time.After(patience):
		n.c.t.Fatalf("%v did not exit", n)
	}
	return p.failure
}

func (n *node) ready() bool { return n.answers() && n.process.Load().ready.Load() }

func (n *node) awaitReady() {
	n.c.t.Helper()
	n.c.eventually(n.name+" is ready", func() error { return unless(n.ready(), "it is not") })
}

func (n *node) awaitServing() {
	n.c.t.Helper()
	n.c.eventually(n.name+" serves clients", func() error { return unless(n.answers(), "it does not") })
}

// pause stops the node's network and disk. Unlike under SIGSTOP its timers
// still fire, but nothing that they cause gets out before resume.
func (n *node) pause() {
	n.do("pause", func(p *process) {
		p.host.Pause()
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.frozen == nil {
			p.frozen = make(chan struct{})
		}
	})
}

func (n *node) resume() {
	p := n.running()
	if p == nil {
		return
	}
	p.host.Resume()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.frozen != nil && !p.dying {
		n.c.logf("resume %v", n)
		close(p.frozen)
		p.frozen = nil
	}
}

// isolate cuts the node off from the other brokers, but not from clients.
func (n *node) isolate() {
	n.c.logf("isolate %v", n)
	n.isolated = true
	for _, other := range n.c.others(n) {
		n.c.net.Isolate(n.name, other.name)
	}
}

const diskCapacity = 1 << 40

// repair ends the node's own faults. A process that is stopping, or that a
// fault has doomed, is left to exit; see whole.
func (n *node) repair() {
	n.isolated = false
	n.clockOffset.Store(0)
	n.resume()
	n.repairDisk()
}

func (n *node) repairDisk() {
	n.full.Store(false)
	if p := n.process.Load(); p != nil {
		p.onDisk(nil)
		p.disk.SetCapacity(diskCapacity)
		if n.running() == nil {
			<-p.dead
			n.disk.SetCapacity(diskCapacity)
		}
	}
}
