// Package auditlog reads the audit log for the CLI and the console, newest event first. It is not a supported API.
//
// The brokers do the filtering, through Search, so a reader needs only Read on __audit_log. The package takes no locks.
package auditlog

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/internal/admin/find"
	"github.com/klamm-mq/klamm/internal/admin/offsets"
	"github.com/klamm-mq/klamm/internal/ocsf"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/private"
)

// A search only goes forwards, so the log is read in stretches from its end. They grow from the first length to the last.
const (
	firstStretch = 256
	lastStretch  = 256 << 10
)

// ErrNoLog means that no broker has ever had the audit log turned on.
var ErrNoLog = errors.New("there is no audit log: start the brokers with audit.enable=true")

// Filter picks events. Each field that is set must match.
type Filter struct {
	// User is a name or a principal, and Resource is the whole name of a resource of any type.
	User, Resource string
	// Type is a word of audit.event.types, or "lifecycle".
	Type         string
	Since, Until time.Time
}

// Types returns the values that Filter.Type may have.
func Types() []string {
	return []string{"management", "authenticate", "denied", "produce", "consume", "describe", "lifecycle"}
}

// SetTimes reads the times as a user has typed them. Either may be empty. A time without a zone is in that of now.
func (f *Filter) SetTimes(since, until string, now time.Time) error {
	for i, typed := range []string{since, until} {
		if typed == "" {
			continue
		}
		position, err := offsets.ParsePosition(typed, now)
		if err != nil || position.Time.IsZero() {
			return fmt.Errorf("%q is not a time; use one like 15m, 30d or 2026-03-01T12:00:00Z", typed)
		}
		*[]*time.Time{&f.Since, &f.Until}[i] = position.Time
	}
	return nil
}

func (f Filter) conditions() (private.Filter, error) {
	if f.Type != "" && !slices.Contains(Types(), f.Type) {
		return private.Filter{}, fmt.Errorf("%q is not a type of event; use one of %s", f.Type, strings.Join(Types(), ", "))
	}
	filter, err := find.Terms{Since: f.Since, Until: f.Until}.Filter()
	add := func(value string, path ...string) {
		if value != "" {
			filter.Fields = append(filter.Fields, private.FieldCondition{Path: path, Value: []byte(value)})
		}
	}
	add(strings.TrimPrefix(f.User, "User:"), "actor", "user", "name")
	add(f.Resource, "resources", "name")
	add(f.Type, "unmapped", "event_type")
	return filter, err
}

// Validate says why no event can match.
func (f Filter) Validate() error {
	_, err := f.conditions()
	return err
}

// Reader goes through the log from its end to its start.
type Reader struct {
	client *kgo.Client
	filter private.Filter
	start  int64
	// Before is the lowest offset that has been read. Lowering it skips the events in between.
	Before  int64
	stretch int64
}

// Open finds the part of the log that can hold the filter's events. The client must have private.ClientOptions.
func Open(ctx context.Context, client *kgo.Client, f Filter) (*Reader, error) {
	filter, err := f.conditions()
	if err != nil {
		return nil, err
	}
	metadata, err := kadm.NewClient(client).Metadata(ctx, systopic.AuditLog)
	err = cmp.Or(err, metadata.Topics.Error())
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil, ErrNoLog
	} else if err != nil {
		return nil, err
	}

	partition := protocol.TopicPartition{Topic: systopic.AuditLog}
	ends, err := offsets.List(ctx, client, metadata.Topics, private.LogEnd, false)
	if err != nil {
		return nil, err
	}
	first := int64(private.LogStart)
	if filter.SinceMs != nil {
		first = max(0, *filter.SinceMs)
	}
	starts, err := offsets.List(ctx, client, metadata.Topics, first, false)
	r := &Reader{client: client, filter: filter, start: starts[partition], Before: ends[partition], stretch: firstStretch}
	if r.start < 0 {
		// No event is as late as Since.
		r.start = r.Before
	}
	return r, err
}

// Done reports whether no earlier event can match.
func (r *Reader) Done() bool { return r.Before <= r.start }

// Next searches one more stretch, and returns at most limit of its events, newest first. It may return none before Done. It waits
// through a change of leader until ctx ends.
func (r *Reader) Next(ctx context.Context, limit int) ([]Entry, error) {
	from := max(r.start, r.Before-r.stretch)
	search := find.Search{Cluster: find.ThroughClient(r.client), Topic: systopic.AuditLog, Args: private.SearchArgs{
		Cursors: []private.Cursor{private.NewCursor(0, from, r.Before)}, Filter: r.filter, FieldBytes: private.MaxFieldBytes,
	}}

	var matches []private.Match
	for !search.Done() {
		step, err := search.Step(ctx)
		if err := errors.Join(append(search.Failures, err)...); err != nil {
			return nil, err
		}
		matches = append(matches, step.Matches...)
		if extra := len(matches) - limit; extra > 0 {
			matches = slices.Delete(matches, 0, extra)
			from = matches[0].Offset
		}
		if !search.Done() && !retry.Sleep(ctx, nil, step.Pause) {
			return nil, errors.Join(step.Stalled, ctx.Err())
		}
	}
	r.Before, r.stretch = from, min(4*r.stretch, lastStretch)

	var entries []Entry
	for _, match := range slices.Backward(matches) {
		entries = append(entries, parseEntry(match))
	}
	return entries, nil
}

// parseEntry shows a record that is no event as such, since hiding it would hide that someone has written it.
func parseEntry(match private.Match) Entry {
	e := Entry{Offset: match.Offset}
	if err := json.Unmarshal(match.Value.Bytes, &e.Event); err != nil {
		e.Event = ocsf.Event{Time: match.Timestamp, Message: "this record is not an event"}
	}
	return e
}
