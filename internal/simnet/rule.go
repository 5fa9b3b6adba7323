package simnet

import "slices"

// Packet is the bytes of one Write.
type Packet struct {
	Conn     int // It numbers the connection, and is the same for both directions.
	From, To string
	Port     int    // It is the port that was dialled, whichever end writes.
	Reply    bool   // It is set if the end that accepted wrote this.
	Data     []byte // It is valid only during the filter's call.
}

// Verdict is what a filter does with a packet.
type Verdict int

const (
	// Pass lets the packet go.
	Pass Verdict = iota
	// Hold keeps the packet, and so all that follows it in that direction of
	// its connection, until the rule is released. It arrives then even if the
	// sender has closed the connection or been killed.
	Hold
	// Drop silently loses the packet and all that follows it in that direction.
	Drop
	// Reset breaks the connection instead of sending the packet.
	Reset
)

// Rule is an installed filter.
type Rule struct {
	net      *Network
	filter   func(Packet) Verdict
	matched  int
	released bool
}

// Intercept shows every later write to filter, on the writer's goroutine and
// so concurrently. The oldest rule that does not say Pass decides.
func (n *Network) Intercept(filter func(Packet) Verdict) *Rule {
	r := &Rule{net: n, filter: filter}
	n.change(func() { n.rules = append(slices.Clone(n.rules), r) })
	return r
}

// Matched counts the packets that the rule did not pass.
func (r *Rule) Matched() int {
	r.net.mu.Lock()
	defer r.net.mu.Unlock()
	return r.matched
}

// Release removes the rule and delivers what it holds.
func (r *Rule) Release() {
	r.net.change(func() {
		r.released = true
		r.net.rules = slices.DeleteFunc(slices.Clone(r.net.rules), func(other *Rule) bool { return other == r })
	})
}

// filter runs the rules over a write. It returns the rule that holds the write, or nil.
func (c *conn) filter(data []byte) *Rule {
	n := c.host.net
	n.mu.Lock()
	rules, closed := n.rules, c.closed
	n.mu.Unlock()
	if len(rules) == 0 || closed {
		return nil
	}

	p := Packet{Conn: c.id, From: c.host.name, To: c.peer.host.name, Port: int(c.addr.Port()), Reply: !c.dialled, Data: data}
	if c.dialled {
		p.Port = int(c.peer.addr.Port())
	}
	for _, r := range rules {
		if verdict := r.filter(p); verdict != Pass {
			return c.applyVerdict(r, verdict)
		}
	}
	return nil
}

func (c *conn) applyVerdict(r *Rule, verdict Verdict) *Rule {
	c.host.net.mu.Lock()
	defer c.host.net.mu.Unlock()
	r.matched++
	switch verdict {
	case Drop:
		c.out.ended = true // The pipe takes nothing more, and no end of the stream tells the reader so.
	case Reset:
		c.resetLocked()
	case Hold:
		return r
	}
	return nil
}
