package kafkadir

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Metadata is what a copy of Kafka's metadata log adds up to.
type Metadata struct {
	End Position

	Features       map[string]int16
	Racks          map[int32]string // It has every registered broker.
	Topics         map[[16]byte]*Topic
	Configs        map[Resource]map[string]string
	ACLs           map[[16]byte]image.ACL
	Credentials    map[User]*image.CredentialRecord
	Quotas         map[string]*Quota // The key is Quota.String.
	Tokens         map[string]bool   // It holds the IDs of the delegation tokens.
	NextProducerID int64
	// MigratingFromZooKeeper is true from the start of a migration to KRaft until that is finalized.
	MigratingFromZooKeeper bool

	// transaction holds the changes since a BeginTransactionRecord, which count only once it has ended (KIP-868). It is nil
	// outside a transaction.
	transaction []change
}

// Position is the end of a copy of the metadata log.
type Position struct {
	Epoch  int32 `json:"epoch"`
	Offset int64 `json:"offset"`
}

// Compare orders two copies as Raft does when it elects a leader.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.Epoch, other.Epoch), cmp.Compare(p.Offset, other.Offset))
}

func (p Position) String() string { return fmt.Sprintf("epoch %d, offset %d", p.Epoch, p.Offset) }

// Topic is a topic with its partitions, whose states have the same meaning in Kafka and in Klamm.
type Topic struct {
	Name       string
	Partitions map[int32]*image.Partition
}

// Resource is something that has settings.
type Resource struct {
	Type kmsg.ConfigResourceType
	Name string
}

// User names a SCRAM credential.
type User struct {
	Name      string
	Mechanism image.Mechanism
}

// Quota is the quotas of one entity.
type Quota struct {
	Entity []kmsg.AlterClientQuotasRequestEntryEntity // It is sorted by type.
	Values map[string]float64
}

// String names the entity, as in `client-id "app", default user`.
func (q *Quota) String() (name string) {
	for i, part := range q.Entity {
		if i > 0 {
			name += ", "
		}
		if part.Name == nil {
			name += "default " + part.Type
		} else {
			name += fmt.Sprintf("%s %q", part.Type, *part.Name)
		}
	}
	return name
}

func newMetadata() *Metadata {
	return &Metadata{
		Features: map[string]int16{}, Racks: map[int32]string{}, Topics: map[[16]byte]*Topic{}, Configs: map[Resource]map[string]string{},
		ACLs: map[[16]byte]image.ACL{}, Credentials: map[User]*image.CredentialRecord{}, Quotas: map[string]*Quota{},
		Tokens: map[string]bool{},
	}
}

// ReadMetadata replays the newest snapshot in a MetadataDir, and the log after it. It takes in the log's tail whether or not that
// was committed, as Kafka would if this copy's node were elected.
func (r *Reader) ReadMetadata(dir string) (*Metadata, error) {
	m := newMetadata()
	if err := r.readSnapshot(dir, m); err != nil {
		return nil, err
	}
	segments, err := listSegments(dir)
	if err != nil {
		return nil, err
	}

	for i, s := range segments {
		if i+1 < len(segments) && segments[i+1].Base <= m.End.Offset {
			continue
		}
		if err := r.eachBatch(s.Path, m.applyFromLog); err != nil {
			return nil, err
		}
	}
	return m, nil
}

func (r *Reader) readSnapshot(dir string, m *Metadata) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	var path string
	for _, entry := range entries { // They are sorted by name, and so by offset.
		var end Position
		_, err := fmt.Sscanf(entry.Name(), "%d-%d.checkpoint", &end.Offset, &end.Epoch)
		// The snapshot at offset 0 is what formatting wrote, and the first controller has copied that to the log.
		if err == nil && filepath.Ext(entry.Name()) == ".checkpoint" && end.Offset > 0 {
			path, m.End = filepath.Join(dir, entry.Name()), end
		}
	}
	if path == "" {
		return nil
	}

	endsInFooter := false
	err = r.eachBatch(path, func(b batch.Batch) error {
		endsInFooter = b.Control() && b.BaseOffset() > 0
		return m.applyBatch(b, 0)
	})
	if err == nil && !endsInFooter {
		return fmt.Errorf("%s is cut off; give --metadata from another controller", path)
	}
	return err
}

func (m *Metadata) applyFromLog(b batch.Batch) error {
	next := m.End.Offset
	if b.LastOffset() < next {
		return nil
	}
	if b.BaseOffset() > next {
		return fmt.Errorf("no snapshot and no segment holds offset %d; give --metadata from another controller", next)
	}
	m.End = Position{Epoch: b.LeaderEpoch(), Offset: b.LastOffset() + 1}
	return m.applyBatch(b, next)
}

// applyBatch takes in the records from an offset on. Control batches are Raft's own, and say nothing of the cluster.
func (m *Metadata) applyBatch(b batch.Batch, from int64) error {
	if b.Control() {
		return nil
	}
	return b.Each(func(record batch.Record) error {
		if record.Offset < from {
			return nil
		}
		if err := m.applyRecord(record.Value); err != nil {
			return fmt.Errorf("offset %d: %w", record.Offset, err)
		}
		return nil
	})
}

func (m *Metadata) applyRecord(value []byte) error {
	recordType, apply, err := decodeRecord(value)
	switch {
	case err != nil:
		return err
	case recordType == beginTransactionRecord:
		m.transaction = []change{}
	case recordType == abortTransactionRecord:
		m.transaction = nil
	case recordType == endTransactionRecord:
		changes := m.transaction
		m.transaction = nil
		for _, apply := range changes {
			if err := apply(m); err != nil {
				return err
			}
		}
	case apply == nil:
	case m.transaction != nil:
		m.transaction = append(m.transaction, apply)
	default:
		return apply(m)
	}
	return nil
}

var errNoSuchPartition = errors.New("a metadata record is about a partition that does not exist; give --metadata from another controller")

func unknownRecord(format string, args ...any) error {
	return fmt.Errorf("%s is unknown to Klamm, which reads what Kafka 3.3 to 4.4 write; copy this cluster with klamm mirror create",
		fmt.Sprintf(format, args...))
}
