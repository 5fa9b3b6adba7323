package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/internal/textfile"
)

// maxInputBytes bounds one record as it is read.
const maxInputBytes = 64 << 20

var errUndelivered = errors.New("no broker took the record in time")

type produceFlags struct {
	key, separator, delimiter     string
	headers                       []string
	partition                     int32
	compression, acks             string
	whole, tombstones, text       bool
	hasKey, hasPartition, hasText bool
}

func (a *app) produceCommand() *cobra.Command {
	var f produceFlags
	cmd := &cobra.Command{
		Use: "produce TOPIC", Short: "Send records from standard input", Args: takes(1, 1), ValidArgsFunction: a.completing(topicNames),
		Long: `Send each line of standard input as a record. A line may end in LF or CRLF.
A byte-order mark is dropped, and UTF-16 with one is sent as UTF-8. Other bytes stay as they are.
The exit status is 0 only if every record was acknowledged.`,
		Example: `  echo hello | klamm produce greetings
  echo 'order-7:paid' | klamm produce orders --key-separator : --header source=shop
  klamm produce photos --key cat --whole < cat.jpg
  klamm consume orders --exit --json | klamm produce orders-copy --json`,
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.key, "key", "k", "", "the `KEY` of every record")
	flags.StringVarP(&f.separator, "key-separator", "K", "", "split each line into key and value at the first `TEXT`, such as : or \\t")
	flags.StringArrayVarP(&f.headers, "header", "H", nil, "a header for every record, as `KEY=VALUE`; repeatable")
	flags.Int32VarP(&f.partition, "partition", "p", 0, "send to partition `NUMBER` (default: by key, as the Java client does)")
	flags.StringVarP(&f.delimiter, "delimiter", "D", "", "end records at exactly `TEXT`, such as \\0, and not at line ends")
	flags.BoolVar(&f.whole, "whole", false, "send all the input as one record")
	flags.BoolVar(&f.text, "text", false,
		"heed a byte-order mark, or with =false do not (default: yes, except with --whole or a \\0 delimiter)")
	flags.BoolVarP(&f.tombstones, "tombstones", "Z", false, "send an empty value as null, which deletes its key in a compacted topic")
	flags.StringVarP(&f.compression, "compression", "z", "none", "the `CODEC`: none, gzip, snappy, lz4 or zstd")
	flags.StringVar(&f.acks, "acks", "all", "`WHO` must have a record before it counts: all, 1 (the leader) or 0 (nobody)")
	flags.BoolVar(&a.json, "json", false, "read each line as JSON, as consume --json writes it")
	completeFlag(cmd, "compression", "none", "gzip", "snappy", "lz4", "zstd")
	completeFlag(cmd, "acks", "all", "1", "0")
	cmd.MarkFlagsMutuallyExclusive("key", "key-separator", "json")
	cmd.MarkFlagsMutuallyExclusive("whole", "delimiter")
	return a.lasting(cmd, func(ctx context.Context, s *session, args []string) error {
		f.hasKey, f.hasPartition = flags.Changed("key"), flags.Changed("partition")
		f.hasText = flags.Changed("text")
		f.separator, f.delimiter = unescape(f.separator), unescape(f.delimiter)
		return s.produce(ctx, args[0], f)
	})
}

// unescape reads the escapes that are awkward to give a shell.
func unescape(s string) string {
	return strings.NewReplacer(`\\`, `\`, `\n`, "\n", `\r`, "\r", `\t`, "\t", `\0`, "\x00").Replace(s)
}

func (f produceFlags) options() ([]kgo.Opt, error) {
	codec, ok := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}[normal(f.compression)]
	if !ok {
		return nil, fmt.Errorf("--compression %q: want none, gzip, snappy, lz4 or zstd", f.compression)
	}
	opts := []kgo.Opt{kgo.ProducerBatchCompression(codec), kgo.AllowAutoTopicCreation(), kgo.MaxBufferedBytes(2 * maxInputBytes)}
	switch normal(f.acks) {
	case "all", "-1":
		opts = append(opts, kgo.AllowIdempotentProduceCancellation())
	case "1":
		opts = append(opts, kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite())
	case "0":
		opts = append(opts, kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite())
	default:
		return nil, fmt.Errorf("--acks %q: want all, 1 or 0", f.acks)
	}
	if f.hasPartition {
		opts = append(opts, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	return opts, nil
}

func (s *session) produce(ctx context.Context, topic string, f produceFlags) error {
	headers, err := parseHeaders(f.headers)
	if err != nil {
		return err
	}
	p, err := s.newProducer(ctx, topic, f)
	if err != nil {
		return err
	}
	defer p.close()
	if s.InTerminal {
		s.remark("Type a record on each line, and Ctrl-D to finish.")
	}
	d := newDelivery(ctx, p, s.settled.timeout)
	progress := s.newProgress()
	blankAtEnd := 0
	err = f.eachRecord(s.In, s.json, func(r *kgo.Record) bool {
		blankAtEnd++
		if len(bytes.TrimSpace(r.Value)) > 0 {
			blankAtEnd = 0
		}
		r.Headers, r.Partition = append(r.Headers, headers...), f.partition
		if !s.InTerminal && d.sent.Load()%1024 == 1023 {
			progress.update("%s sent", count(d.sent.Load(), "record"))
		}
		return d.send(r)
	})
	failed := d.finish()
	progress.clear()
	if err = errors.Join(failure("topic", topic, failed, ""), err); err != nil {
		return fmt.Errorf("%w (%s acknowledged)", err, count(d.acknowledged.Load(), "record"))
	}
	plainLines := !s.json && !f.whole && f.separator == "" && f.delimiter == ""
	if plainLines && 0 < blankAtEnd && int64(blankAtEnd) < d.sent.Load() {
		s.remark("klamm: the input ends in %s, and each was sent as a record", count(blankAtEnd, "blank line"))
	}
	if s.ErrTerminal {
		s.remark("Sent %s to %s.", count(d.acknowledged.Load(), "record"), topic)
	}
	return nil
}

func parseHeaders(pairs []string) (headers []kgo.RecordHeader, err error) {
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("--header %q: want KEY=VALUE", pair)
		}
		headers = append(headers, kgo.RecordHeader{Key: key, Value: []byte(value)})
	}
	return headers, nil
}

// delivery sends records until one fails. It keeps its own time, because kgo
// counts a record's from its timestamp, which a copied record brings along.
type delivery struct {
	producer           *producer
	ctx                context.Context
	cancel             context.CancelCauseFunc
	watched            chan struct{}
	sent, acknowledged atomic.Int64
}

func newDelivery(ctx context.Context, p *producer, timeout time.Duration) *delivery {
	d := &delivery{producer: p, watched: make(chan struct{})}
	d.ctx, d.cancel = context.WithCancelCause(ctx)
	go d.watch(timeout)
	return d
}

func (d *delivery) watch(timeout time.Duration) {
	defer close(d.watched)
	seen, since := int64(0), time.Now()
	for pause(d.ctx) == nil {
		if n := d.acknowledged.Load(); n > seen || n == d.sent.Load() {
			seen, since = n, time.Now()
		} else if time.Since(since) > timeout {
			d.cancel(errUndelivered)
		}
	}
}

func (d *delivery) send(r *kgo.Record) bool {
	if d.ctx.Err() != nil {
		return false
	}
	number := d.sent.Add(1)
	d.producer.produce(d.ctx, r, func(_ *kgo.Record, err error) {
		if err != nil {
			d.cancel(fmt.Errorf("record %d: %w", number, err))
		} else {
			d.acknowledged.Add(1)
		}
	})
	return true
}

// finish waits for what was sent, and returns the first failure.
func (d *delivery) finish() error {
	err := d.producer.flush(d.ctx)
	err = cmp.Or(context.Cause(d.ctx), err)
	d.cancel(nil)
	<-d.watched
	return err
}

// decode drops a byte-order mark and converts from UTF-16, unless the input is to be taken as bytes.
func (f produceFlags) decode(in io.Reader, isJSON bool) (io.Reader, error) {
	isText := isJSON || !f.whole && !strings.Contains(f.delimiter, "\x00")
	if f.hasText {
		isText = f.text
	}
	// The decoder waits for three bytes, which would hold back a short first line. So it gets only what may start with a mark.
	buffered := bufio.NewReader(in)
	first, err := buffered.Peek(1)
	switch {
	case errors.Is(err, io.EOF):
		return strings.NewReader(""), nil // A terminal would wait for more if it were read again.
	case err != nil:
		return nil, err
	case !isText || first[0] < 0xEF:
		return buffered, nil
	}
	mark, _ := buffered.Peek(2) // Input that ends here has no mark.
	isUTF16 := string(mark) == "\xFF\xFE" || string(mark) == "\xFE\xFF"
	if isUTF16 && f.delimiter != "" && !isJSON && !f.hasText {
		return nil, errors.New("the input starts like UTF-16 text, but may be binary; " +
			"add --text to send it as UTF-8, or --text=false to send its bytes")
	}
	// UTF-32's little-endian mark begins with UTF-16's, so the decoder would garble such text without an error.
	if isUTF16 && !f.hasText {
		if mark, _ := buffered.Peek(4); string(mark) == "\xFF\xFE\x00\x00" {
			return nil, errors.New("the input starts like UTF-32 text; save it as UTF-8, or add --text=false to send its bytes")
		}
	}
	return textfile.NewReader(buffered), nil
}

// isFiller reports whether a line is blank where a record cannot be. Without keys or JSON, a blank line is an empty record.
func (f produceFlags) isFiller(line []byte, isJSON bool) bool {
	if len(bytes.TrimSpace(line)) > 0 {
		return false
	}
	return isJSON || f.separator != "" && !bytes.Contains(line, []byte(f.separator))
}

// eachRecord stops at the first input that it cannot read, or when yield says so.
func (f produceFlags) eachRecord(in io.Reader, isJSON bool, yield func(*kgo.Record) bool) error {
	in, err := f.decode(in, isJSON)
	if err != nil {
		return err
	}
	scanner := bufio.NewScanner(in)
	scanner.Buffer(make([]byte, 64<<10), maxInputBytes)
	scanner.Split(f.splitter())
	number := 1
	for ; scanner.Scan(); number++ {
		if f.isFiller(scanner.Bytes(), isJSON) {
			continue
		}
		r, err := f.parse(bytes.Clone(scanner.Bytes()), isJSON)
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
		if f.tombstones && len(r.Value) == 0 {
			r.Value = nil
		}
		if !yield(r) {
			return nil
		}
	}
	if errors.Is(scanner.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than %s", number, byteSize(maxInputBytes))
	}
	return scanner.Err()
}

// splitter remembers how far it has looked, so that a long record is searched once.
func (f produceFlags) splitter() bufio.SplitFunc {
	delimiter, searched := []byte(cmp.Or(f.delimiter, "\n")), 0
	isFirstTextLine := f.delimiter == "" && !f.whole && (f.text || !f.hasText)
	return func(data []byte, atEOF bool) (advance int, token []byte, err error) {
		i := -1
		if !f.whole {
			i = bytes.Index(data[searched:], delimiter)
		}
		switch {
		case i >= 0:
			advance, token, searched = searched+i+len(delimiter), data[:searched+i], 0
			isFirstTextLine = false
		case atEOF && isFirstTextLine && bytes.ContainsRune(bytes.TrimSuffix(data, []byte("\r")), '\r'):
			return 0, nil, errors.New(`the input's lines end in CR alone; add --delimiter '\r' to split it there, or --whole to send it as it is`)
		case atEOF && (len(data) > 0 || f.whole):
			token, err = data, bufio.ErrFinalToken
		default:
			searched = max(0, len(data)-len(delimiter)+1)
		}
		if f.delimiter == "" && !f.whole {
			token = bytes.TrimSuffix(token, []byte("\r"))
		}
		return advance, token, err
	}
}

func (f produceFlags) parse(input []byte, isJSON bool) (*kgo.Record, error) {
	switch {
	case isJSON:
		return parseJSONRecord(input)
	case f.hasKey:
		return &kgo.Record{Key: []byte(f.key), Value: input}, nil
	case f.separator == "":
		return &kgo.Record{Value: input}, nil
	}
	key, value, ok := bytes.Cut(input, []byte(f.separator))
	if !ok {
		return nil, fmt.Errorf("it has no %q to end its key", f.separator)
	}
	return &kgo.Record{Key: key, Value: value}, nil
}
