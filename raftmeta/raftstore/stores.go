package raftstore

import (
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"
)

// Stores is where a node keeps Raft's log, votes and snapshots. Every write but SaveProgress is atomic, and durable when
// it returns.
type Stores interface {
	raft.LogStore
	raft.StableStore
	raft.SnapshotStore
	Compaction() Compaction

	// LoadProgress returns what SaveProgress was last given, or nil. After a power cut it may return an earlier value, or fail.
	LoadProgress() ([]byte, error)
	// SaveProgress stores one small record without waiting for a sync. It is called from one goroutine.
	SaveProgress([]byte) error
}

// Compaction says when the log is replaced by a snapshot.
type Compaction struct {
	Interval time.Duration // Raft checks this often whether a snapshot is due.
	Entries  uint64        // One is due when so many entries have followed the last.
	Trailing uint64        // So many entries outlive a snapshot, for followers that are behind.
}

// defaultCompaction takes snapshots often, because a start replays the log from the last one.
func defaultCompaction() Compaction {
	return Compaction{Interval: 20 * time.Second, Entries: 1024, Trailing: 10240}
}

// keptSnapshots leaves one snapshot to fall back on when the newest fails its checksum.
const keptSnapshots = 2

// These are the keys of the stable store in which a node keeps facts about itself.
const (
	// KeyIdentity holds the server's name, a space and the cluster's ID.
	KeyIdentity = "Identity"
	// KeyRefusal holds the reason for which the node may not start on these files again.
	KeyRefusal = "Refusal"
	// KeyLost lists the names of the servers that a recovery gave up as lost.
	KeyLost = "Lost"
	// KeyRejoining marks a store that klamm cluster rejoin has made.
	KeyRejoining = "Rejoining"
	// KeyAdoption holds the digest of the metadata that klamm adopt took from Kafka.
	KeyAdoption = "Adoption"
	// KeyAdoptedRecords holds that metadata as one command, until the node has registered with its cluster.
	KeyAdoptedRecords = "AdoptedRecords"
)

// These are the keys of the stable store that only this package reads. Raft itself chooses the first three.
const (
	keyTerm          = "CurrentTerm"
	keyVoteTerm      = "LastVoteTerm"
	keyVoteCandidate = "LastVoteCand"
	keyVote          = "Vote" // It holds the two above in one value.
	keySeal          = "Seal"
	keySnapshots     = "Snapshots"
)

// errKeyNotFound has the text by which Raft recognizes a missing key.
var errKeyNotFound = errors.New("not found")

// Lookup returns the value of a key, or nil if the store has none.
func Lookup(store raft.StableStore, key string) ([]byte, error) {
	return ignoreNotFound(store.Get([]byte(key)))
}

// SetTerm stores Raft's current term, for a node that has yet to start.
func SetTerm(store raft.StableStore, term uint64) error {
	return store.SetUint64([]byte(keyTerm), term)
}

func ignoreNotFound[T any](value T, err error) (T, error) {
	if errors.Is(err, errKeyNotFound) {
		return value, nil
	}
	return value, err
}

// ErrDamaged marks stored metadata that is not what was written last. Its text continues a sentence about the metadata.
var ErrDamaged = errors.New("is damaged")

// Damagef returns an ErrDamaged that says what is wrong.
func Damagef(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// OpenError explains a failure to open the stores. It names the directory, and after damage the command that helps.
func OpenError(dir string, err error) error {
	if errors.Is(err, ErrDamaged) {
		return fmt.Errorf("the metadata in %s %w; on a node of a cluster run klamm cluster rejoin, "+
			"and on a lone broker restore a backup or run klamm cluster recover", dir, err)
	}
	return fmt.Errorf("open the metadata in %s: %w", dir, err)
}
