package storage

// ProducerCount returns how many producers the log keeps memory for, those that are only being verified included.
func (l *Log) ProducerCount() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.producers.byID) + len(l.verifying)
}

// CountsProducer reports whether ProducerCount includes a producer.
func (l *Log) CountsProducer(pid int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, verifying := l.verifying[pid]
	return verifying || l.producers.byID[pid] != nil
}
