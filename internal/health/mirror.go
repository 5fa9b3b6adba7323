package health

import "slices"

// Mirror is what one broker knows of a mirror, or, from Cluster.Mirrors, what all of them know.
type Mirror struct {
	Name, State string
	Topics      int
	Failed      []string `json:",omitempty"` // the topics that have failed
	// Stalled says why something has not been copied for a while, although it should have been.
	Stalled string `json:",omitempty"`
	// Partitions counts those that are not promoted, and Led those of them that the lag is about. The lag is nil if it is not known.
	Partitions, Led int
	LagRecords      *int64   `json:",omitempty"`
	LagSeconds      *float64 `json:",omitempty"`
}

// Mirrors merges the brokers' reports. A lag is known only if every partition's leader has reported one.
func (c *Cluster) Mirrors() (merged []Mirror) {
	for _, b := range c.Brokers {
		if b.Report == nil {
			continue
		}
		for _, own := range b.Report.Mirrors {
			if i := slices.IndexFunc(merged, func(m Mirror) bool { return m.Name == own.Name }); i >= 0 {
				merged[i].add(own)
			} else {
				merged = append(merged, own)
			}
		}
	}
	for i, m := range merged {
		if m.Led < m.Partitions {
			merged[i].LagRecords, merged[i].LagSeconds = nil, nil
		}
	}
	return merged
}

func (m *Mirror) add(other Mirror) {
	if m.Stalled == "" {
		m.Stalled = other.Stalled
	}
	switch {
	case other.Led == 0:
	case m.Led == 0:
		m.LagRecords, m.LagSeconds = other.LagRecords, other.LagSeconds
	default:
		m.LagRecords = combine(m.LagRecords, other.LagRecords, func(a, b int64) int64 { return a + b })
		m.LagSeconds = combine(m.LagSeconds, other.LagSeconds, func(a, b float64) float64 { return max(a, b) })
	}
	m.Led += other.Led
}

// combine returns nil unless both values are known.
func combine[T any](a, b *T, f func(T, T) T) *T {
	if a == nil || b == nil {
		return nil
	}
	return new(f(*a, *b))
}

func (f *findings) checkMirrors(mirrors []Mirror) {
	for _, m := range mirrors {
		if len(m.Failed) > 0 {
			f.add(MirrorFailed, "%s of the mirror %s failed (%s); klamm mirror describe says why",
				plural(len(m.Failed), "topic"), m.Name, firstNames(m.Failed))
		}
		if m.Stalled != "" {
			f.add(MirrorStalled, "the mirror %s is stalled: %s", m.Name, m.Stalled)
		}
	}
}
