package storage

// CompactionBacklog returns the bytes of the closed segments that compaction has yet to pass, and 0 for a log that is not compacted.
// Some backlog is usual, since a pass waits for min.cleanable.dirty.ratio and min.compaction.lag.ms.
func (l *Log) CompactionBacklog() (bytes int64) {
	cfg := l.config.Load()
	if cfg == nil || !cfg.Compact {
		return 0
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.segments[:max(0, len(l.segments)-1)] {
		if s.End() > max(l.cleaning.Offset, l.start) {
			bytes += s.Size()
		}
	}
	return bytes
}
