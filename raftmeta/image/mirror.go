package image

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/codec"
)

// Mirror copies topics from another cluster. It holds no secret: those are in a file on each broker.
type Mirror struct {
	Name string
	// Source is the source's bootstrap addresses. It is empty if a file in mirror.sources.dir gives them.
	Source    string
	ClusterID string // It is the source's.
	// Topics and Groups are regular expressions. An empty Groups copies no offsets.
	Topics, Groups string
	ACLs           bool
	// Paused and Ended each stop the copying of new topics and of ACLs. A mirror ends when all its topics are promoted at once.
	Paused, Ended bool
}

// MirrorState is what a mirror is doing with a topic. The values are stored.
type MirrorState int8

// The states of a topic. Clients can write to it only in the first and the last.
const (
	NotMirrored  MirrorState = 0
	Mirroring    MirrorState = 1
	MirrorPaused MirrorState = 2
	MirrorFailed MirrorState = 3
	Promoting    MirrorState = 4
	Promoted     MirrorState = 5
)

// String returns the name that users see.
func (s MirrorState) String() string {
	return [...]string{"not mirrored", "mirroring", "paused", "failed", "promoting", "promoted"}[s]
}

// ReadOnly reports whether only the mirror may write in this state.
func (s MirrorState) ReadOnly() bool { return s != NotMirrored && s != Promoted }

// IsCopy reports whether a log in this state holds nothing but the source's batches.
func (s MirrorState) IsCopy() bool { return s == Mirroring || s == MirrorPaused || s == MirrorFailed }

// TopicMirror is what a topic has from being mirrored. It stays after the mirror is deleted, since the log keeps the marks of
// its promotion.
type TopicMirror struct {
	Mirror string // It is empty once the mirror is deleted.
	State  MirrorState
	// The source's topic is known by its ID, so that another of the same name is never appended to the copy.
	SourceCluster string
	SourceID      [16]byte
	// Failure is one word for why the topic failed, and Detail a sentence.
	Failure, Detail string
	// Partitions has an element for each partition that the source had.
	Partitions []MirroredPartition
}

// MirroredPartition is what the next leader of a mirrored partition has to know, and cannot read from its log.
type MirroredPartition struct {
	// CaughtUpMs is a time at which the source had no record that is not committed here, or 0. It is kept recent only for a
	// compacted topic, whose tombstones the source may remove.
	CaughtUpMs int64
	// Skipped counts the offsets that the source deleted before they were copied. The last run of them is from SkippedFrom
	// up to SkippedTo.
	Skipped, SkippedFrom, SkippedTo int64
	// WritableFrom is the offset after the record that ended the promotion, or 0 until that is committed.
	WritableFrom int64
}

// Mirrored reports whether the topic is a mirror's and has not been promoted. A nil topic is not.
func (t *Topic) Mirrored() bool { return t != nil && t.Mirror != nil && t.Mirror.State.ReadOnly() }

// MirrorOf returns the state of one partition. That is the topic's, except that each partition is promoted by itself.
func (t *Topic) MirrorOf(index int32) (MirrorState, MirroredPartition) {
	if t.Mirror == nil || int(index) >= len(t.Mirror.Partitions) {
		return NotMirrored, MirroredPartition{}
	}
	partition := t.Mirror.Partitions[index]
	if partition.WritableFrom > 0 {
		return Promoted, partition
	}
	return t.Mirror.State, partition
}

// mirrors is the part of an image about mirrors, other than what their topics hold.
type mirrors struct {
	byName countedTable[*MirrorRecord]
	acls   table[*MirroredACLRecord]
}

// Mirror returns nil if there is no such mirror.
func (m *Image) Mirror(name string) *Mirror {
	if r := m.mirrors.byName.get(name); r != nil {
		return &r.Mirror
	}
	return nil
}

// Mirrors returns every mirror, sorted by name.
func (m *Image) Mirrors() []*Mirror {
	if m.mirrors.byName.size == 0 {
		return nil
	}
	var all []*Mirror
	for r := range m.mirrors.byName.values() {
		all = append(all, &r.Mirror)
	}
	slices.SortFunc(all, func(a, b *Mirror) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// MirroredTopics returns the topics of a mirror, promoted ones included, sorted by name.
func (m *Image) MirroredTopics(mirror string) []*Topic {
	var topics []*Topic
	for t := range m.Topics() {
		if t.Mirror != nil && t.Mirror.Mirror == mirror {
			topics = append(topics, t)
		}
	}
	slices.SortFunc(topics, func(a, b *Topic) int { return strings.Compare(a.Name, b.Name) })
	return topics
}

// MirrorOfACL returns the name of the mirror that added an ACL, or "".
func (m *Image) MirrorOfACL(acl ACL) string {
	if r := m.mirrors.acls.get(keyOf(acl.fields)); r != nil {
		return r.Mirror
	}
	return ""
}

// MirroredACLs yields the ACLs that a mirror has added. A client may have deleted some of them since.
func (m *Image) MirroredACLs(mirror string) iter.Seq[ACL] {
	return func(yield func(ACL) bool) {
		for r := range m.mirrors.acls.values() {
			if r.Mirror == mirror && !yield(r.ACL) {
				return
			}
		}
	}
}

// MirrorRecord adds or replaces a mirror, or removes it.
type MirrorRecord struct {
	Mirror
	Removed bool
}

// TopicMirrorRecord replaces what a topic has from being mirrored.
type TopicMirrorRecord struct {
	TopicID [16]byte
	TopicMirror
}

// MirroredACLRecord notes which mirror added an ACL, and so may remove it. With an empty Mirror, none may.
type MirroredACLRecord struct {
	ACL
	Mirror string
}

func (*MirrorRecord) kind() recordKind      { return mirrorKind }
func (*TopicMirrorRecord) kind() recordKind { return topicMirrorKind }
func (*MirroredACLRecord) kind() recordKind { return mirroredACLKind }

func (r *MirrorRecord) fields(c *codec.Codec) {
	for _, text := range []*string{&r.Name, &r.Source, &r.ClusterID, &r.Topics, &r.Groups} {
		codec.Text(c, text)
	}
	for _, flag := range []*bool{&r.ACLs, &r.Paused, &r.Ended, &r.Removed} {
		c.Flag(flag)
	}
}

func (r *TopicMirrorRecord) fields(c *codec.Codec) {
	c.ID(&r.TopicID)
	codec.Text(c, &r.Mirror)
	codec.Number(c, &r.State)
	c.Require(Mirroring <= r.State && r.State <= Promoted, "a mirrored topic is in no known state")
	codec.Text(c, &r.SourceCluster)
	c.ID(&r.SourceID)
	codec.Text(c, &r.Failure)
	codec.Text(c, &r.Detail)
	codec.List(c, &r.Partitions, func(c *codec.Codec, p *MirroredPartition) {
		c.Int64s(&p.CaughtUpMs, &p.Skipped, &p.SkippedFrom, &p.SkippedTo, &p.WritableFrom)
	})
}

func (r *MirroredACLRecord) fields(c *codec.Codec) {
	r.ACL.fields(c)
	codec.Text(c, &r.Mirror)
}

func (r *MirrorRecord) apply(b *builder) error {
	b.mirrors.byName.put(r.Name, r, !r.Removed)
	return nil
}

func (r *TopicMirrorRecord) apply(b *builder) error {
	t := b.TopicByID(r.TopicID)
	if t == nil {
		return fmt.Errorf("there is no topic %x to mirror", r.TopicID)
	}
	b.editTopic(t).Mirror = &r.TopicMirror
	return nil
}

func (r *MirroredACLRecord) apply(b *builder) error {
	if r.Mirror == "" {
		b.mirrors.acls.set(keyOf(r.ACL.fields), nil)
	} else {
		b.mirrors.acls.set(keyOf(r.ACL.fields), r)
	}
	return nil
}

// mirrorRecords returns the records of a snapshot, which come after those of the topics.
func (m *Image) mirrorRecords() (records []Record) {
	for r := range m.mirrors.byName.values() {
		records = append(records, r)
	}
	for r := range m.mirrors.acls.values() {
		records = append(records, r)
	}
	for t := range m.Topics() {
		if t.Mirror != nil {
			records = append(records, &TopicMirrorRecord{t.ID, *t.Mirror})
		}
	}
	return records
}
