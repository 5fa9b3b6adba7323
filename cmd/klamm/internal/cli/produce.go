package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
)

type produceFlags struct {
	key, separator, delimiter string
	headers                   []string
	partition                 int32
	compression, acks         string
	whole, tombstones, text   bool
	keepPartitions            bool
	schemas                   encodingFlags
	encoders                  []partEncoder

	// These say which flags were given, where leaving one out differs from its zero value.
	hasKey, hasPartition, hasText, hasKeepPartitions bool
}

func (a *app) produceCommand() *cobra.Command {
	var opts produceFlags
	cmd := &cobra.Command{
		Use:               "produce TOPIC",
		Short:             "Send records from standard input",
		Args:              argCount(1, 1),
		ValidArgsFunction: a.completeFromCluster(topicNames),
		Long: `Send each line of standard input as a record. A line may end in LF or CRLF.
A byte-order mark is dropped, and UTF-16 with one is sent as UTF-8. Other bytes stay as they are.
The exit status is 0 only if every record was acknowledged.`,
		Example: `  echo hello | klamm produce greetings
  echo 'order-7:paid' | klamm produce orders --key-separator : --header source=shop
  echo '{"id": 7, "total": 9.5}' | klamm produce orders --schema orders-value
  klamm produce photos --key cat --whole < cat.jpg
  klamm consume orders --exit --json | klamm produce orders-copy --json --keep-partitions`,
	}

	flags := cmd.Flags()
	flags.StringVarP(&opts.key, "key", "k", "", "the `KEY` of every record")
	flags.StringVarP(&opts.separator, "key-separator", "K", "", "split each line into key and value at the first `TEXT`, such as : or \\t")
	flags.StringArrayVarP(&opts.headers, "header", "H", nil, "a header for every record, as `KEY=VALUE`; repeatable")
	flags.Int32VarP(&opts.partition, "partition", "p", 0, "send to partition `NUMBER` (default: by key, as the Java client does)")
	flags.StringVarP(&opts.delimiter, "delimiter", "D", "", "end records at exactly `TEXT`, such as \\0, and not at line ends")
	flags.BoolVar(&opts.whole, "whole", false, "send all the input as one record")
	flags.BoolVar(&opts.text, "text", false,
		"heed a byte-order mark, or with =false do not (default: yes, except with --whole or a \\0 delimiter)")

	flags.BoolVarP(&opts.tombstones, "tombstones", "Z", false, "send an empty value as null, which deletes its key in a compacted topic")
	flags.StringVarP(&opts.compression, "compression", "z", "none", "the `CODEC`: none, gzip, snappy, lz4 or zstd")
	flags.StringVar(&opts.acks, "acks", "all", "`WHO` must have a record before it counts: all, 1 (the leader) or 0 (nobody)")
	flags.BoolVar(&a.json, "json", false, "read each line as JSON, as consume --json writes it")
	flags.BoolVar(&opts.keepPartitions, "keep-partitions", false, "with --json, send each record to the partition that its line names")
	opts.schemas.add(cmd)
	a.addRegistryFlag(cmd)
	completeFlag(cmd, "compression", "none", "gzip", "snappy", "lz4", "zstd")
	completeFlag(cmd, "acks", "all", "1", "0")
	cmd.MarkFlagsMutuallyExclusive("key", "key-separator", "json")
	cmd.MarkFlagsMutuallyExclusive("whole", "delimiter")
	cmd.MarkFlagsMutuallyExclusive("partition", "keep-partitions")

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		opts.hasKey = flags.Changed("key")
		opts.hasPartition = flags.Changed("partition")
		opts.hasText = flags.Changed("text")
		opts.hasKeepPartitions = flags.Changed("keep-partitions")
		if opts.keepPartitions && !a.json {
			return usageError(cmd, errors.New("--keep-partitions needs --json, since other input names no partitions"))
		}
		opts.separator, opts.delimiter = unescape(opts.separator), unescape(opts.delimiter)
		return s.produce(ctx, args[0], opts)
	})
}

// unescape reads the escapes that are awkward to give a shell.
func unescape(s string) string {
	return strings.NewReplacer(`\\`, `\`, `\n`, "\n", `\r`, "\r", `\t`, "\t", `\0`, "\x00").Replace(s)
}

func (f produceFlags) clientOptions() ([]kgo.Opt, error) {
	codecs := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
	codec, ok := codecs[normalize(f.compression)]
	if !ok {
		return nil, fmt.Errorf("--compression %q: want none, gzip, snappy, lz4 or zstd", f.compression)
	}

	opts := []kgo.Opt{kgo.ProducerBatchCompression(codec), kgo.AllowAutoTopicCreation(), kgo.MaxBufferedBytes(2 * maxInputBytes)}
	switch normalize(f.acks) {
	case "all", "-1":
		// Without this, kgo would not give up on a record that it has sent, and --timeout could not end the command.
		opts = append(opts, kgo.AllowIdempotentProduceCancellation())
	case "1":
		opts = append(opts, kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite())
	case "0":
		opts = append(opts, kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite())
	default:
		return nil, fmt.Errorf("--acks %q: want all, 1 or 0", f.acks)
	}

	if f.hasPartition || f.keepPartitions {
		opts = append(opts, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	return opts, nil
}

// produce sends standard input to the topic. It returns nil only if every record was acknowledged.
func (s *session) produce(ctx context.Context, topic string, f produceFlags) error {
	headers, err := parseHeaders(f.headers)
	if err != nil {
		return err
	}
	f.encoders, err = s.newEncoders(ctx, f.schemas)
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

	d := newDelivery(ctx, p, s.config.timeout)
	progress := s.newProgress()
	blankAtEnd, fromLaterPartitions := 0, false
	inputErr := f.eachRecord(s.In, s.json, p.checkPartition, func(r *kgo.Record) bool {
		blankAtEnd++
		if len(bytes.TrimSpace(r.Value)) > 0 {
			blankAtEnd = 0
		}
		// Reading the clock for every record would slow a large input down.
		if !s.InTerminal && d.sent.Load()%1024 == 1023 {
			progress.update("%s sent", plural(d.sent.Load(), "record"))
		}
		r.Headers = append(r.Headers, headers...)
		fromLaterPartitions = fromLaterPartitions || r.Partition > 0
		if !f.keepPartitions {
			r.Partition = f.partition
		}
		return d.send(r)
	})

	// The records before a bad line are still delivered, so that the count in the error is final.
	sendErr := d.finish()
	progress.clear()
	if err := errors.Join(resourceError("topic", topic, sendErr, ""), inputErr); err != nil {
		return fmt.Errorf("%w (%s acknowledged)", err, plural(d.acknowledged.Load(), "record"))
	}

	// Blank lines after the last record are probably an editor's doing. Input that is all blank is probably meant.
	plainLines := !s.json && f.splitsAtLineEnds() && f.separator == "" && f.encoders == nil
	if plainLines && 0 < blankAtEnd && int64(blankAtEnd) < d.sent.Load() {
		s.remark("klamm: the input ends in %s, and each was sent as a record", plural(blankAtEnd, "blank line"))
	}
	if fromLaterPartitions && !f.hasKeepPartitions && !f.hasPartition {
		s.remark("klamm: the records were partitioned anew, by key; --keep-partitions keeps the partitions that the input names")
	}
	if s.ErrTerminal {
		s.remark("Sent %s to %s.", plural(d.acknowledged.Load(), "record"), topic)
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
