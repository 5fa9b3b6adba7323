package cli

import (
	"bufio"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/internal/admin/recordjson"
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
}

func (a *app) newRecordPrinter(layout string) (*recordPrinter, error) {
	formatter, err := kgo.NewRecordFormatter(layout)
	if err != nil {
		return nil, fmt.Errorf("--format %q: %w; see klamm consume --help", layout, err)
	}
	return &recordPrinter{app: a, formatter: formatter, out: bufio.NewWriterSize(a.Out, 64<<10)}, nil
}

// print takes an empty state for a record whose transaction is not known.
func (p *recordPrinter) print(r *kgo.Record, state private.TxnState) {
	if p.json {
		encoded := recordjson.From(r)
		encoded.Transaction = string(state)
		_ = writeJSON(p.out, encoded, "")
		return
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

func (p *recordPrinter) flush() error { return p.out.Flush() }
