//go:build synctests

package sim

import (
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/simnet"
	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// To add a fault to the random schedules, write a method of planner that returns it, and list the method in plan. Draw every random
// choice in the method itself, from the planner, and none in begin or end. Otherwise a seed would not repeat the schedule.

// fault is one entry of a schedule. Faults overlap, so begin and end must
// cope with a node in any state.
type fault struct {
	name       string
	at, lasts  time.Duration
	begin, end func(*mixedLoad)
}

// planner draws the faults of one round.
type planner struct {
	*rand.Rand
	nodes           int
	loser           int // the node that may lose data
	anyMayLosePower bool
}

func (p planner) plan() []fault {
	one := func(f func() fault) func() []fault { return func() []fault { return []fault{f()} } }
	kinds := []func() []fault{
		one(p.kill), one(p.kill), one(p.powerCut), one(p.powerCut), one(p.crashInDiskWork), one(p.restart), one(p.pause),
		one(p.oneWayCut), one(p.isolation), one(p.channelStall), one(p.slowLink), one(p.lostReplies),
		one(p.diskError), one(p.diskFull), one(p.slowDisk), one(p.killWorker), one(p.reassignment), p.outage,
		one(p.damage), one(p.flippedBits), one(p.election), one(p.delayChange), one(p.controllerLoss), one(p.sickness), one(p.sickness),
		one(p.slowMetadata),
	}
	return kinds[p.IntN(len(kinds))]()
}

func (p planner) millis(limit time.Duration) time.Duration {
	return time.Duration(p.Int64N(limit.Milliseconds())) * time.Millisecond
}

// timed gives half of the faults less than a second, and lets the others outlast a broker's lease.
func (p planner) timed(name string, begin, end func(*mixedLoad)) fault {
	f := fault{name: name, at: p.millis(faultWindow), lasts: p.millis(time.Second), begin: begin, end: end}
	if p.IntN(2) == 0 {
		f.lasts = p.millis(6 * time.Second)
	}
	return f
}

func (p planner) onNode(i int, name string, begin, end func(*node)) fault {
	return p.timed(fmt.Sprintf("n%d: %s", i+1, name),
		func(w *mixedLoad) { begin(w.nodes[i]) }, func(w *mixedLoad) { end(w.nodes[i]) })
}

// pair draws two different nodes.
func (p planner) pair() (from, to string) {
	order := p.Perm(p.nodes)
	return fmt.Sprint("n", order[0]+1), fmt.Sprint("n", order[1]+1)
}

func (p planner) mayLosePower(i int) bool { return p.anyMayLosePower || i == p.loser }

// crash draws the way in which a node ends.
func (p planner) crash(i int) (vfs.Crash, string) {
	switch kind := p.IntN(3); {
	case !p.mayLosePower(i) || kind == 0:
		return vfs.Kill(), "kill"
	case kind == 1:
		return vfs.LoseUnsynced(), "power cut that loses all unsynced data"
	}
	return vfs.PowerCut(p.Uint64()), "power cut that tears files"
}

// comeBack draws a start: plain, at a new address, or with a crash during recovery.
func (p planner) comeBack(i int) (func(*node), string) {
	switch p.IntN(5) {
	case 0:
		return func(n *node) { n.moving = true; n.start() }, ", back at a new address"
	case 1:
		crash, name := p.crash(i)
		after := 1 + p.IntN(30)
		return func(n *node) { n.startWith(func(p *process) { p.crashAfter(after, crash) }) }, ", then " + name + " while starting"
	}
	return (*node).start, ""
}

func (p planner) crashOf(i int, crash vfs.Crash, name string) fault {
	start, how := p.comeBack(i)
	return p.onNode(i, name+how, func(n *node) { n.do(name+":", func(p *process) { p.die(crash, nil) }) }, start)
}

func (p planner) kill() fault { return p.crashOf(p.IntN(p.nodes), vfs.Kill(), "kill") }

func (p planner) powerCut() fault {
	i := p.loser
	if p.anyMayLosePower {
		i = p.IntN(p.nodes)
	}
	crash, name := p.crash(i)
	return p.crashOf(i, crash, name)
}

// outage ends every node at one instant.
func (p planner) outage() (faults []fault) {
	at := p.millis(faultWindow)
	for i := range p.nodes {
		crash, name := p.crash(i)
		faults = append(faults, p.crashOf(i, crash, name))
		faults[i].at = at
	}
	return faults
}

func (p planner) crashInDiskWork() fault {
	i, after := p.IntN(p.nodes), 1+p.IntN(40)
	crash, name := p.crash(i)
	return p.onNode(i, fmt.Sprintf("%s at disk change %d", name, after),
		func(n *node) { n.do("doom", func(p *process) { p.crashAfter(after, crash) }) }, (*node).start)
}

func (p planner) wipe() fault { return p.onNode(p.loser, "wipe", (*node).wipe, (*node).start) }

func (p planner) restart() fault {
	return p.onNode(p.IntN(p.nodes), "graceful restart", (*node).signalStop, (*node).start)
}

func (p planner) pause() fault {
	return p.onNode(p.IntN(p.nodes), "pause", (*node).pause, (*node).resume)
}

func (p planner) isolation() fault {
	return p.onNode(p.IntN(p.nodes), "isolation", (*node).isolate, func(n *node) {
		n.c.logf("rejoin %v", n)
		n.isolated = false
		for _, other := range n.c.others(n) {
			n.c.net.Heal(n.name, other.name)
			n.c.net.Heal(other.name, n.name)
		}
	})
}

// onNetwork logs a fault that no node's method does.
func (p planner) onNetwork(name string, begin, end func(*mixedLoad)) fault {
	return p.timed(name,
		func(w *mixedLoad) { w.logf("begin: %s", name); begin(w) },
		func(w *mixedLoad) { w.logf("end: %s", name); end(w) })
}

func (p planner) oneWayCut() fault {
	from, to := p.pair()
	return p.onNetwork("cut from "+from+" to "+to,
		func(w *mixedLoad) { w.net.Cut(from, to) }, func(w *mixedLoad) { w.net.Heal(from, to) })
}

func (p planner) slowLink() fault {
	from, to := p.pair()
	latency := time.Millisecond + p.millis(300*time.Millisecond)
	return p.onNetwork(fmt.Sprintf("latency of %v from %s to %s", latency, from, to),
		func(w *mixedLoad) { w.net.SetLatency(from, to, latency) },
		func(w *mixedLoad) { w.net.SetLatency(from, to, simnet.DefaultLatency) })
}

func (p planner) intercepted(name string, verdict simnet.Verdict, match func(packet) bool) fault {
	var rule *simnet.Rule
	return p.onNetwork(name, func(w *mixedLoad) { rule = w.intercept(verdict, match) }, func(*mixedLoad) { rule.Release() })
}

// channelStall delays one kind of peer traffic, so that it arrives late.
func (p planner) channelStall() fault {
	from, _ := p.pair()
	i := p.IntN(3)
	channel, name := []peer.Channel{peer.Raft, peer.Control, peer.Kafka}[i], []string{"Raft", "controller", "replication"}[i]
	return p.intercepted("stall of "+name+" traffic from "+from, simnet.Hold, func(p packet) bool {
		return p.Port == peerPort && p.channel == channel && p.From == from
	})
}

// lostReplies makes clients repeat requests that took effect.
func (p planner) lostReplies() fault {
	from, _ := p.pair()
	apis := []kmsg.Key{
		kmsg.Produce, kmsg.EndTxn, kmsg.InitProducerID, kmsg.TxnOffsetCommit, kmsg.WriteTxnMarkers, kmsg.AddPartitionsToTxn,
		kmsg.ShareFetch, kmsg.ShareAcknowledge, kmsg.WriteShareGroupState,
	}
	return p.intercepted("lost replies from "+from, simnet.Reset, func(p packet) bool {
		return p.Reply && p.From == from && slices.ContainsFunc(apis, p.is) && rand.N(2) == 0
	})
}

func (p planner) onDisk(name string, begin func(*process)) fault {
	return p.onNode(p.IntN(p.nodes), name, func(n *node) { n.do(name+" on", begin) }, func(n *node) {
		n.c.logf("repair the disk of %v", n)
		n.repairDisk()
		n.start()
	})
}

func (p planner) diskError() fault {
	kinds := []vfs.OpKind{
		vfs.OpSync, vfs.OpWrite, vfs.OpWrite, vfs.OpCreate, vfs.OpRename, vfs.OpRemove, vfs.OpTruncate, vfs.OpOpen, vfs.OpRead,
	}
	kind, every := kinds[p.IntN(len(kinds))], int64(1+p.IntN(5))
	return p.onDisk(fmt.Sprintf("failure of one %s in %d", kind, every), func(p *process) {
		var seen atomic.Int64
		p.mayFail.Store(true)
		p.onDisk(func(op vfs.Op) error {
			if op.Kind == kind && seen.Add(1)%every == 0 {
				return errInjected
			}
			return nil
		})
	})
}

func (p planner) diskFull() fault {
	room := p.Int64N(2000)
	return p.onDisk("full disk", func(p *process) {
		p.mayFail.Store(true)
		p.n.full.Store(true)
		p.disk.SetCapacity(p.disk.Used() + room)
	})
}

func (p planner) slowDisk() fault {
	limit := time.Millisecond + p.millis(400*time.Millisecond)
	return p.onDisk(fmt.Sprint("disk changes that take up to ", limit), func(p *process) {
		p.onDisk(func(op vfs.Op) error {
			if op.Mutates() {
				time.Sleep(rand.N(limit))
			}
			return nil
		})
	})
}

func (p planner) killWorker() fault {
	i := p.IntN(2)
	return p.onNetwork(fmt.Sprint("kill of worker ", i+1), func(w *mixedLoad) { w.stage.workers[i].kill() }, func(*mixedLoad) {})
}

// controllerLoss hits whichever node is the controller then.
func (p planner) controllerLoss() fault {
	i := p.IntN(3)
	name, hit := []string{"kill", "pause", "stop"}[i], []func(*node){(*node).kill, (*node).pause, (*node).signalStop}[i]
	var victims []*node
	return p.onNetwork(name+" of the controller", func(w *mixedLoad) {
		victims = nil
		if n := w.node(w.journal.controller()); n != nil {
			victims = append(victims, n)
			hit(n)
		}
	}, func(*mixedLoad) {
		for _, n := range victims {
			n.resume()
			n.start()
		}
	})
}

// damage kills a node and harms one of its logs, which may be an internal one.
func (p planner) damage() fault {
	kind, choice := p.IntN(3), p.IntN(1<<16)
	name := []string{"a flipped bit", "a lost segment", "a lost directory"}[kind]
	return p.onNode(p.loser, "kill, and "+name, func(n *node) {
		n.kill()
		<-n.process.Load().dead
		segments := n.allSegments()
		if len(segments) == 0 {
			return
		}
		segment := segments[choice%len(segments)]
		n.c.logf("%s on %v: %s", name, n, segment)
		n.c.damaged = true
		if kind == 0 {
			n.c.must("flip a bit", flipBit(n.disk, segment))
		} else {
			n.c.must("remove", n.disk.RemoveAll([]string{segment, path.Dir(segment)}[kind-1]))
		}
	}, (*node).start)
}

// request is an operator's single attempt, which may well be refused while other faults last.
func (p planner) request(name string, version int16, build func(*mixedLoad) kmsg.Request) fault {
	i := p.IntN(p.nodes)
	return p.onNetwork(name, func(w *mixedLoad) {
		req := build(w)
		w.background(func() error {
			_, err := ask[kmsg.Response](w.nodes[i], version, req)
			return err
		})
	}, func(*mixedLoad) {})
}

// reassignment asks for other replicas, or with three nodes for another preferred leader.
func (p planner) reassignment() fault {
	order, choice := p.Perm(p.nodes)[:3], p.IntN(1<<16)
	return p.request(fmt.Sprint("reassignment to the nodes at ", order), 0, func(w *mixedLoad) kmsg.Request {
		all := slices.Concat(w.written(), w.timers.target)
		return reassignRequest(all[choice%len(all)], w.nodes[order[0]], w.nodes[order[1]], w.nodes[order[2]])
	})
}

func (p planner) election() fault {
	return p.request("election of all preferred leaders", 2, func(*mixedLoad) kmsg.Request { return kmsg.NewPtrElectLeadersRequest() })
}

func (p planner) delayChange() fault {
	delay := []time.Duration{shortDelay, longDelay, longDelay}[p.IntN(3)]
	return p.request(fmt.Sprint("change of the delay to ", delay), 1, func(w *mixedLoad) kmsg.Request {
		return setConfigRequest(kmsg.ConfigResourceTypeTopic, w.delayed[0].Topic, settings{
			"delivery.delay.ms": fmt.Sprint(delay.Milliseconds()),
		})
	})
}
