package replica

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/storage"
)

// This file is where features that Kafka lacks attach to a partition. Replication itself knows nothing of them.
//
// A partition's log can be replaced, so the methods are given the current one. Those that are called with the partition
// locked may use that log, but must not block, do I/O or call the partition.

// Extensions gives each partition its Extension. Calls do not overlap with each other, or with any Visibility.Lead.
type Extensions interface {
	// Attach is called when the broker begins to host p, before p has a role.
	Attach(p *Partition, log *storage.Log) Extension
	// Reconciled is called when all partitions have acted on new metadata, before clients can learn of that metadata.
	Reconciled()
}

// Extension is the state and the rules that features add to one partition.
type Extension interface {
	Visibility
	BatchFilter
	FetchTags

	// KeepFrom returns the offset beyond which DeleteRecords may not move the log's start.
	KeepFrom(log *storage.Log, cfg *config.Topic) int64
	// Detach is called, with the partition locked, when the broker no longer hosts it.
	Detach()
}

// Visibility holds committed records back from consumers. Followers get them all the same.
type Visibility interface {
	// AffectedBy reports whether a change of settings needs a call of Lead.
	AffectedBy(before, after *config.Topic) bool
	// Lead is called before this broker leads under cfg. No append runs meanwhile.
	Lead(log *storage.Log, cfg *config.Topic)
	// Advance is called before a consumer looks at the partition, and may read the log. Whenever more may have become
	// visible, then or later, the Visibility calls Partition.NotifyOffsetsMoved.
	Advance() error
	// Limit lowers the high watermark and the last stable offset to what consumers may see. The partition is locked.
	Limit(log *storage.Log, offsets storage.Offsets) storage.Offsets
}

// BatchFilter leaves batches out of the replies to consumers that would misread them.
type BatchFilter interface {
	// Filters reports whether consumers that send this version of Fetch have to be served by ReadFiltered. Mirrored is set if they
	// read a part of the log that may hold the record of a mirror's promotion.
	Filters(log *storage.Log, fetchVersion int16, mirrored bool) bool
	// ReadFiltered takes the arguments of Log.Read. The caller releases the Source, also after an error.
	ReadFiltered(log *storage.Log, offset, limit int64, maxBytes int, atLeastOne bool) (FilteredRead, error)
}

// FilteredRead is what a BatchFilter makes of a stretch of the log.
type FilteredRead struct {
	// Source is the stretch, or nil if nothing was read. Kept is those of its batches that the consumer gets.
	Source *storage.Slice
	Kept   []byte
	// NothingLeft is set if every batch up to the limit is left out.
	NothingLeft bool
}

// FetchTags copies state that the batches do not hold from a leader to its followers, in private tagged fields on the
// partitions of a replica fetch's reply. A broker ignores the tags that it does not know.
type FetchTags interface {
	// WriteTags adds the leader's state to a reply. The partition is locked, so the state fits the reply's offsets. The reply is
	// sent even without records if digest differs from that of the last one. With no tags, it is 0.
	WriteTags(log *storage.Log, tags *kmsg.Tags) (digest uint64)
	// BeforeAppend gives a follower the tags of a reply that has no error, before it appends the reply's records.
	BeforeAppend(log *storage.Log, tags *kmsg.Tags)
	// AfterReply gives a follower the tags of any reply that has some, after it has acted on the reply and before it fetches again.
	// hasCommitted is set if the follower now holds all that the leader had committed when it wrote the tags.
	AfterReply(log *storage.Log, tags *kmsg.Tags, hasCommitted bool)
}
