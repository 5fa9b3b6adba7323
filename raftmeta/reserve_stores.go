package raftmeta

import "github.com/hashicorp/raft"

// reserveStores lets Raft's writes use the space that the data directory holds back for a full disk. Each is one
// transaction, which a second attempt writes again in full.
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
