package replica

import (
	"slices"

	"github.com/klamm-mq/klamm/storage"
)

// maxSharers bounds the calls that share a write. More would save nothing to speak of.
const maxSharers = 64

// produce is one call of Partition.Append.
type produce struct {
	ref    Ref
	append *storage.Append
	acks   int16
	done   chan struct{} // only if it waits at the gate

	write Write
	err   error
}

// Append writes a client's batch as the leader and fills in a's results. ref
// is how the request named p. Calls that find the gate taken share a write.
func (p *Partition) Append(ref Ref, a *storage.Append, acks int16) (Write, error) {
	select {
	case p.gate <- struct{}{}:
		defer p.leave()
		own := produce{ref: ref, append: a, acks: acks}
		p.produceEntered(&own)
		return own.write, own.err
	default:
		own := &produce{ref: ref, append: a, acks: acks, done: make(chan struct{})}
		p.produceInTurn(own)
		return own.write, own.err
	}
}

// produceInTurn returns once own is done. Whoever gets the gate first writes for all that wait.
func (p *Partition) produceInTurn(own *produce) {
	p.mu.Lock()
	p.waiting = append(p.waiting, own)
	p.mu.Unlock()
	select {
	case <-own.done:
	case p.gate <- struct{}{}:
		defer p.leave()
		p.mu.Lock()
		all := p.waiting
		p.waiting = nil
		p.mu.Unlock()
		for len(all) > 0 {
			n := sharers(all)
			p.produceEntered(all[:n]...)
			for _, each := range all[:n] {
				close(each.done)
			}
			all = all[n:]
		}
	}
}

// sharers counts the first calls that may share a write. A producer's second
// batch may not, because it could overtake a first one that is refused.
func sharers(all []*produce) int {
	all = all[:min(len(all), maxSharers)]
	for i, each := range all {
		id := each.append.Batch.ProducerID()
		if id >= 0 && slices.ContainsFunc(all[:i], func(earlier *produce) bool { return earlier.append.Batch.ProducerID() == id }) {
			return i
		}
	}
	return len(all)
}

// produceEntered admits each alone, and hands those admitted to the log together.
func (p *Partition) produceEntered(all ...*produce) {
	admitted := make([]*storage.Append, 0, 8)
	var epoch int32 // the same for all: it changes only with the gate held
	for _, each := range all {
		if each.append.Origin == storage.Client && p.m.refusals.overtakes(each.ref, each.append.Batch, p.log) {
			each.write, each.err = Write{LogStart: p.log.Offsets().Start}, errOvertakes
		} else if current, err := p.admit(AnyEpoch, each.acks); err != nil {
			each.write, each.err = p.unadmitted(err), err
			p.m.refusals.note(each.ref, each.append.Batch, err)
		} else {
			epoch, admitted = current, append(admitted, each.append)
		}
	}
	if len(admitted) == 0 {
		return
	}
	p.log.Append(epoch, admitted...)
	for _, each := range all {
		if each.err == nil {
			each.write, each.err = p.outcome(epoch, each.append, each.acks)
			p.m.refusals.note(each.ref, each.append.Batch, each.err)
		}
	}
}
