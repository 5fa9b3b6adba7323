package raftstore

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/hashicorp/raft"
)

// MemStores is Stores in memory, for simulated clusters. As on disk, a write is
// atomic and a snapshot exists only once it is complete.
type MemStores struct {
	mu          sync.Mutex // It guards all the other fields.
	logs        map[uint64]raft.Log
	first, last uint64
	values      map[string][]byte
	progress    []byte
	snapshots   []memSnapshot // The newest is first.
	created     int           // It counts the snapshots ever begun, to give each its own ID.
	compaction  Compaction
	hook        func() error
}

type memSnapshot struct {
	meta raft.SnapshotMeta
	data []byte
}

// NewMemStores returns empty stores.
func NewMemStores() *MemStores {
	return &MemStores{logs: map[uint64]raft.Log{}, values: map[string][]byte{}, compaction: defaultCompaction()}
}

// Clone returns what a crash or a power cut at this instant would leave.
func (m *MemStores) Clone() *MemStores {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &MemStores{
		logs: maps.Clone(m.logs), first: m.first, last: m.last, compaction: m.compaction,
		values: maps.Clone(m.values), snapshots: slices.Clone(m.snapshots), created: m.created, progress: m.progress,
	}
}

// SetCompaction takes effect when a node is next opened on the stores or a clone of them.
func (m *MemStores) SetCompaction(c Compaction) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.compaction = c
}

// Compaction implements Stores.
func (m *MemStores) Compaction() Compaction {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.compaction
}

// LoadProgress implements Stores.
func (m *MemStores) LoadProgress() ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.progress, nil
}

// SaveProgress implements Stores. It does not call the hook, since it waits for no sync.
func (m *MemStores) SaveProgress(data []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.progress = bytes.Clone(data)
	return nil
}

// SetHook has hook called before each write, with no lock held. It may block,
// or fail the write. A clone does not inherit it.
func (m *MemStores) SetHook(hook func() error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hook = hook
}

// write makes a change, unless the hook fails it.
func (m *MemStores) write(change func()) error {
	m.mu.Lock()
	hook := m.hook
	m.mu.Unlock()
	if hook != nil {
		if err := hook(); err != nil {
			return err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	return nil
}

// FirstIndex implements raft.LogStore.
func (m *MemStores) FirstIndex() (uint64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.first, nil
}

// LastIndex implements raft.LogStore.
func (m *MemStores) LastIndex() (uint64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.last, nil
}

// GetLog implements raft.LogStore.
func (m *MemStores) GetLog(index uint64, log *raft.Log) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	stored, ok := m.logs[index]
	if !ok {
		return raft.ErrLogNotFound
	}
	*log = stored
	return nil
}

// StoreLog implements raft.LogStore.
func (m *MemStores) StoreLog(log *raft.Log) error { return m.StoreLogs([]*raft.Log{log}) }

// StoreLogs implements raft.LogStore.
func (m *MemStores) StoreLogs(logs []*raft.Log) error {
	return m.write(func() {
		for _, log := range logs {
			m.logs[log.Index] = *log
			m.extendRange(log.Index)
		}
	})
}

// extendRange widens first and last to include index. The caller holds mu.
func (m *MemStores) extendRange(index uint64) {
	m.first = min(cmp.Or(m.first, index), index)
	m.last = max(m.last, index)
}

// DeleteRange implements raft.LogStore.
func (m *MemStores) DeleteRange(first, last uint64) error {
	return m.write(func() {
		m.first, m.last = 0, 0
		for index := range m.logs {
			if first <= index && index <= last {
				delete(m.logs, index)
			} else {
				m.extendRange(index)
			}
		}
	})
}

// Set implements raft.StableStore.
func (m *MemStores) Set(key, value []byte) error {
	return m.write(func() { m.values[string(key)] = bytes.Clone(value) })
}

// Get implements raft.StableStore.
func (m *MemStores) Get(key []byte) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	value, ok := m.values[string(key)]
	if !ok {
		return nil, errKeyNotFound
	}
	return value, nil
}

// SetUint64 implements raft.StableStore.
func (m *MemStores) SetUint64(key []byte, value uint64) error {
	return m.Set(key, binary.BigEndian.AppendUint64(nil, value))
}

// GetUint64 implements raft.StableStore.
func (m *MemStores) GetUint64(key []byte) (uint64, error) {
	value, err := m.Get(key)
	if err != nil {
		return 0, err
	}
	return binary.BigEndian.Uint64(value), nil
}

// Create implements raft.SnapshotStore.
func (m *MemStores) Create(version raft.SnapshotVersion, index, term uint64, configuration raft.Configuration,
	configurationIndex uint64, _ raft.Transport) (raft.SnapshotSink, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.created++
	return &memSink{stores: m, meta: raft.SnapshotMeta{
		Version: version, ID: fmt.Sprintf("%d-%d-%d", term, index, m.created), Index: index, Term: term,
		Configuration: configuration, ConfigurationIndex: configurationIndex,
	}}, nil
}

// List implements raft.SnapshotStore.
func (m *MemStores) List() ([]*raft.SnapshotMeta, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var list []*raft.SnapshotMeta
	for _, s := range m.snapshots {
		list = append(list, &s.meta)
	}
	return list, nil
}

// Open implements raft.SnapshotStore.
func (m *MemStores) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range m.snapshots {
		if s.meta.ID == id {
			return &s.meta, io.NopCloser(bytes.NewReader(s.data)), nil
		}
	}
	return nil, nil, fmt.Errorf("snapshot %s does not exist", id)
}

// memSink collects a snapshot, and adds it to the stores only when it is closed.
type memSink struct {
	bytes.Buffer
	stores *MemStores
	meta   raft.SnapshotMeta
	done   bool
}

func (s *memSink) ID() string { return s.meta.ID }

func (s *memSink) Cancel() error {
	s.done = true
	return nil
}

// Close adds the snapshot, and drops the oldest as the store on disk does. Raft may call it twice.
func (s *memSink) Close() error {
	if s.done {
		return nil
	}
	s.done = true
	s.meta.Size = int64(s.Len())
	m := s.stores
	return m.write(func() {
		m.snapshots = slices.Insert(m.snapshots, 0, memSnapshot{meta: s.meta, data: s.Bytes()})
		slices.SortStableFunc(m.snapshots, func(a, b memSnapshot) int {
			return cmp.Or(cmp.Compare(b.meta.Term, a.meta.Term), cmp.Compare(b.meta.Index, a.meta.Index))
		})
		m.snapshots = m.snapshots[:min(len(m.snapshots), keptSnapshots)]
	})
}
