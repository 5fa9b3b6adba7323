package storage

// The tests of delaylog's Hold are in package storage_test, since delaylog imports this package. They drive the store by hand,
// as the other tests do.

func OpenWithoutWorkers(options Options) (*Store, error) { return openWithoutWorkers(options) }

func (s *Store) ApplyRetention() { s.applyRetention() }

func (s *Store) CompactLogs() { s.compactLogs() }
