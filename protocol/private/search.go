package private

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// Search scans a bounded part of a topic on its partitions' leader, and returns the records that match. It needs Read on the topic.
// The broker keeps nothing between calls: the reply has the cursors from which the next call goes on, on whichever broker leads
// by then. Package find repeats the call.
type (
	SearchRequest  = Request[SearchArgs, SearchResult]
	SearchResponse = Response[SearchArgs, SearchResult]
)

// The limits of a Search.
const (
	MaxSearchCursors = 10_000
	// MaxFieldBytes is the most that one reply holds of a key, of a value or of a list of headers.
	MaxFieldBytes = 4 << 20
	// MaxConditions bounds the conditions on headers, and likewise those on fields.
	MaxConditions = 8
	// MaxTextBytes bounds the text that is looked for, and MaxPathLength the names in the path of a field.
	MaxTextBytes  = 1024
	MaxPathLength = 16
)

// SearchArgs are the arguments of Search.
type SearchArgs struct {
	TopicID [16]byte `json:"topic_id,omitzero"`
	// Cursors take turns, in this order, until the call has used up its budget.
	Cursors []Cursor `json:"cursors,omitzero"`
	Filter  Filter   `json:"filter,omitzero"`
	// Uncommitted includes the records of open and aborted transactions.
	Uncommitted bool `json:"uncommitted,omitzero"`

	// MaxMatches and MaxScanBytes lower the broker's own limits on one call, unless they are 0. One batch is always scanned.
	MaxMatches   int   `json:"max_matches,omitzero"`
	MaxScanBytes int32 `json:"max_scan_bytes,omitzero"`
	// A match has at most FieldBytes of its key, of its value and of its headers, from the byte FieldStart of each on.
	FieldStart int `json:"field_start,omitzero"`
	FieldBytes int `json:"field_bytes,omitzero"`
}

func (SearchArgs) key() int16 { return 10001 }

// These stand in a Cursor in the place of offsets. The broker replaces the first two in its first answer.
const (
	LogStart = -2
	// LogEnd is where the partition ends for a consumer when its leader is first asked.
	LogEnd = -1
	// NoEnd makes a cursor follow its partition.
	NoEnd = math.MaxInt64
)

// Cursor is what is left to search in one partition: the offsets from From up to To.
type Cursor struct {
	Partition int32 `json:"partition,omitzero"`
	From      int64 `json:"from,omitzero"`
	To        int64 `json:"to,omitzero"`
	// SeekSince asks the broker to move From forward to the filter's SinceMs, by the log's index. It clears the field when it has.
	SeekSince bool `json:"seek_since,omitzero"`
	// LeaderEpoch is that of the leader that answered last, or -1. It shows whether an unclean election has cut the log since.
	LeaderEpoch int32 `json:"leader_epoch,omitzero"`
}

// NewCursor returns a cursor that no broker has seen.
func NewCursor(partition int32, from, to int64) Cursor {
	return Cursor{Partition: partition, From: from, To: to, LeaderEpoch: -1}
}

// Done reports whether nothing is left to search.
func (c Cursor) Done() bool { return c.To >= 0 && c.From >= c.To }

// Filter holds conditions, all of which a record must meet. The zero Filter matches every record.
type Filter struct {
	// Key, unless nil, is the whole key.
	Key []byte `json:"key,omitzero"`
	// Text occurs in the key, in the value, or in a header's name or value. Letter case is ignored unless MatchCase is set.
	Text      []byte `json:"text,omitzero"`
	MatchCase bool   `json:"match_case,omitzero"`

	Headers []HeaderCondition `json:"headers,omitzero"`
	Fields  []FieldCondition  `json:"fields,omitzero"`

	// The timestamp is at least SinceMs and below UntilMs. Either may be nil.
	SinceMs *int64 `json:"since_ms,omitzero"`
	UntilMs *int64 `json:"until_ms,omitzero"`
}

// HeaderCondition asks for a header with this name, and with this value unless that is nil.
type HeaderCondition struct {
	Name  []byte `json:"name,omitzero"`
	Value []byte `json:"value,omitzero"`
}

// FieldCondition asks for a value that is JSON, or has a schema, and has a field at Path. Where the path meets an array, a number picks
// an element, and otherwise any will do. Value, unless nil, is the content of a string, or a number, true, false or null as written.
type FieldCondition struct {
	Path  []string `json:"path,omitzero"`
	Value []byte   `json:"value,omitzero"`
}

// Validate says which limit the filter breaks, or why no record can match it.
func (f *Filter) Validate() error {
	badPath := func(c FieldCondition) bool { return len(c.Path) == 0 || len(c.Path) > MaxPathLength }
	switch {
	case len(f.Text) > MaxTextBytes:
		return fmt.Errorf("the text to look for has %d bytes, and may have %d", len(f.Text), MaxTextBytes)
	case len(f.Headers) > MaxConditions || len(f.Fields) > MaxConditions:
		return fmt.Errorf("a search takes at most %d headers and %d fields", MaxConditions, MaxConditions)
	case slices.ContainsFunc(f.Fields, badPath):
		return fmt.Errorf("the path of a field must have 1 to %d names", MaxPathLength)
	case f.SinceMs != nil && f.UntilMs != nil && *f.SinceMs >= *f.UntilMs:
		return errors.New("the time range must end after it begins")
	}
	return nil
}

// SearchResult is the result of Search.
type SearchResult struct {
	// Partitions has an entry for each cursor, in their order.
	Partitions []SearchedPartition `json:"partitions,omitzero"`
	// Matches are in the order of their offsets within each partition.
	Matches []Match `json:"matches,omitzero"`
	// ScannedBytes is the stored size of the batches that were scanned. It counts towards the caller's fetch quota.
	ScannedBytes   int   `json:"scanned_bytes,omitzero"`
	ScannedRecords int64 `json:"scanned_records,omitzero"`
	// Unreadable, unless empty, is why some record that has a schema could be judged only by its bytes.
	Unreadable string `json:"unreadable,omitzero"`
}

// SearchedPartition is how far a call got in one partition. Next is valid with an error too, since matches may have come before it.
type SearchedPartition struct {
	Next Cursor `json:"next,omitzero"`
	// First is the offset at which this call began, and End is where the partition ends for a consumer. Both are -1 if not known.
	First int64 `json:"first,omitzero"`
	End   int64 `json:"end,omitzero"`
	// Deleted counts the offsets just below First that the cursor covered, and that were deleted before they were scanned.
	Deleted int64 `json:"deleted,omitzero"`
	// CutAt, unless nil, is the offset at which an unclean election has cut off records that the cursor had passed or covered.
	CutAt *int64 `json:"cut_at,omitzero"`

	ErrorCode    int16   `json:"error_code,omitzero"`
	ErrorMessage *string `json:"error_message,omitzero"`
}

// Err returns why the partition could not be scanned further, or nil.
func (p *SearchedPartition) Err() error { return errorOf(p.ErrorCode, p.ErrorMessage) }

// TxnState is the state of a record's transaction. It is empty for a record that is in none.
type TxnState string

// The states of a transaction.
const (
	TxnCommitted   TxnState = "committed"
	TxnAborted     TxnState = "aborted"
	TxnUncommitted TxnState = "uncommitted"
)

// Match is a record that was found. Control records never are.
type Match struct {
	Partition int32    `json:"partition,omitzero"`
	Offset    int64    `json:"offset,omitzero"`
	Timestamp int64    `json:"timestamp,omitzero"`
	Txn       TxnState `json:"txn,omitzero"`
	Key       Part     `json:"key,omitzero"`
	Value     Part     `json:"value,omitzero"`
	// Headers is the encoded list, as in a batch.
	Headers Part `json:"headers,omitzero"`
}

// Whole reports whether no byte of the record is left out.
func (m *Match) Whole() bool { return m.Key.Whole() && m.Value.Whole() && m.Headers.Whole() }

// Part is what the arguments asked for of a field that has Size bytes. Bytes is nil only if the field is null.
type Part struct {
	Bytes []byte `json:"bytes,omitzero"`
	Size  int    `json:"size,omitzero"`
}

// Whole reports whether no byte is left out.
func (p Part) Whole() bool { return len(p.Bytes) == p.Size }
