package raftstore

import "github.com/hashicorp/raft"

// WithReserve lets Raft's writes use the space that the data directory holds back for a full disk. The function runs a
// write, and runs it again if it could make room. That is safe because each write is one transaction.
func WithReserve(stores Stores, withReserve func(write func() error) error) Stores {
	return reserveStores{stores, withReserve}
}

type reserveStores struct {
	Stores
	withReserve func(write func() error) error
}

func (s reserveStores) StoreLog(log *raft.Log) error { return s.StoreLogs([]*raft.Log{log}) }

func (s reserveStores) StoreLogs(logs []*raft.Log) error {
	return s.withReserve(func() error { return s.Stores.StoreLogs(logs) })
}

func (s reserveStores) DeleteRange(first, last uint64) error {
	return s.withReserve(func() error { return s.Stores.DeleteRange(first, last) })
}

func (s reserveStores) Set(key, value []byte) error {
	return s.withReserve(func() error { return s.Stores.Set(key, value) })
}

func (s reserveStores) SetUint64(key []byte, value uint64) error {
	return s.withReserve(func() error { return s.Stores.SetUint64(key, value) })
}
