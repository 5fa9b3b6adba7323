package history

// Change is a change of metadata that a broker has acknowledged.
type Change struct {
	name string
	// reportMissing lists the nodes that answered without it.
	missing []int32
}

// Changed records an acknowledgement.
func (h *History) Changed(name string) *Change {
	c := &Change{name: name}
	h.record(func() { h.changes = append(h.changes, c) })
	return c
}

// Shown records whether a live broker's answer had the change. The question must have come after the acknowledgement.
func (h *History) Shown(c *Change, node int32, present bool) {
	if !present {
		h.record(func() { c.missing = append(c.missing, node) })
	}
}

// checkChanges demands that every live broker shows a change once any broker has acknowledged it.
func (c *checker) checkChanges() {
	for _, change := range c.changes {
		for _, node := range change.missing {
			c.report(Stale, "node %d answered without %s, which had been acknowledged", node, change.name)
		}
	}
}
