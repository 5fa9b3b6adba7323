package cli

import (
	"bufio"
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/internal/admin/recordjson"
	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/schema"
	"github.com/klamm-mq/klamm/protocol/private"
)

// recordPrinter writes records to standard output, as --format or --json asks.
type recordPrinter struct {
	*app
	formatter *kgo.RecordFormatter
	out       *bufio.Writer // It keeps its first error, which flush returns.
	line      []byte
	// marks puts the state of an open or aborted transaction before its records. JSON has a field for that.
	marks bool

	// schemas is nil without a registry. A reader lasts until the next flush, so that a schema which was missing is asked for again.
	schemas  *schema.Cache
	registry *subjects.Client
	reader   *schema.Reader
	timeout  time.Duration
	// told holds the reasons that the user has been given for printing bytes.
	told map[string]bool
}

// maxDecodeRemarks bounds the reasons that one run gives for printing bytes.
const maxDecodeRemarks = 20

func (s *session) newRecordPrinter(layout string) (*recordPrinter, error) {
	formatter, err := kgo.NewRecordFormatter(layout)
	if err != nil {
		return nil, fmt.Errorf("--format %q: %w; see klamm consume --help", layout, err)
	}
	p := &recordPrinter{app: s.app, formatter: formatter, out: bufio.NewWriterSize(s.Out, 64<<10), told: map[string]bool{}}
	registry, err := s.registryClient()
	if registry != nil {
		p.registry, p.schemas, p.timeout = registry, schema.NewCache(registry), s.config.timeout
	}
	return p, err
}

// print takes an empty state for a record whose transaction is not known.
func (p *recordPrinter) print(ctx context.Context, r *kgo.Record, state private.TxnState) {
	if p.json {
		encoded := p.decode(ctx, r)
		encoded.Transaction = string(state)
		_ = writeJSON(p.out, encoded, "")
		return
	}

	if p.schemas != nil {
		r = p.withJSON(ctx, r)
	}
	p.line = p.line[:0]
	if p.marks && (state == private.TxnAborted || state == private.TxnUncommitted) {
		p.line = fmt.Appendf(p.line, "[%s] ", state)
	}
	p.line = p.formatter.AppendRecord(p.line, r)
	if p.OutTerminal {
		_, _ = p.out.WriteString(escape(string(p.line), layoutControls))
	} else {
		_, _ = p.out.Write(p.line)
	}
}

func (p *recordPrinter) decode(ctx context.Context, r *kgo.Record) recordjson.Record {
	record := recordjson.From(r)
	if p.schemas == nil {
		return record
	}
	if p.reader == nil {
		p.reader = p.schemas.NewReader(nil)
		p.reader.Timeout = p.timeout // It outlasts a failover of the registry, during which records would be printed as bytes.
	}
	record.Decode(ctx, p.reader)
	return record
}

// withJSON returns a copy of r with JSON in the place of what has a schema, and tells the user why something stays bytes.
func (p *recordPrinter) withJSON(ctx context.Context, r *kgo.Record) *kgo.Record {
	decoded, shown := p.decode(ctx, r), *r
	if decoded.KeyJSON != nil {
		shown.Key = decoded.KeyJSON
	}
	if decoded.ValueJSON != nil {
		shown.Value = decoded.ValueJSON
	}
	for part, reason := range []string{decoded.KeyError, decoded.ValueError} {
		if reason == "" || p.told[reason] || len(p.told) == maxDecodeRemarks {
			continue
		}
		p.told[reason] = true
		p.remark("klamm: the %s at offset %d of %s-%d is printed as bytes: %s", schema.Part(part), r.Offset, r.Topic, r.Partition, reason)
	}
	return &shown
}

func (p *recordPrinter) flush() error {
	if p.reader != nil {
		// Look-ups are rare, so no connection is kept for the next.
		p.registry.HTTP.CloseIdleConnections()
		p.reader = nil
	}
	return p.out.Flush()
}
