package cli

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage"
)

type dumpedBatch struct {
	File          string       `json:"file"`
	Position      int64        `json:"position"`
	Bytes         int          `json:"bytes"`
	BaseOffset    int64        `json:"base_offset"`
	LastOffset    int64        `json:"last_offset"`
	Count         int32        `json:"count"`
	LeaderEpoch   int32        `json:"leader_epoch"`
	Timestamp     int64        `json:"max_timestamp"`
	Codec         string       `json:"codec"`
	ProducerID    int64        `json:"producer_id"`
	ProducerEpoch int16        `json:"producer_epoch"`
	Sequence      int32        `json:"base_sequence"`
	Transactional bool         `json:"transactional"`
	Marker        string       `json:"marker,omitempty"`
	Damage        string       `json:"damage,omitempty"`
	Records       []jsonRecord `json:"records,omitempty"`
}

type dumper struct {
	*app
	out         *bufio.Writer
	from        int64
	onlyBatches bool
	damaged     int
	// start and end span the offsets of the batches that have been read from one path. end is 0 before the first.
	start, end int64
}

func (a *app) logDump() *cobra.Command {
	d := dumper{app: a}
	var from string
	cmd := &cobra.Command{
		Use: "dump PATH...", Short: "Print the batches and records of a partition's directory or .log file", Args: takes(1, many),
		Long: `Print the batches and records of a partition's directory or .log file, as they are stored: markers and
aborted records too. It changes nothing, and reads Kafka's files as well. Keys and values are quoted.`,
		Example: `  klamm log dump /var/lib/klamm/orders-0
  klamm log dump /var/lib/klamm/orders-0 --from 1042 --batches
  klamm log dump orders-0 --json | jq -c '.records[]?' | klamm produce rescued --json`,
	}
	cmd.Flags().StringVarP(&from, "from", "o", "0", "start at the batch that holds `OFFSET`")
	cmd.Flags().BoolVar(&d.onlyBatches, "batches", false, "leave the records out")
	cmd.Flags().BoolVar(&a.json, "json", false, "print each batch as a line of JSON")
	cmd.RunE = func(_ *cobra.Command, paths []string) (err error) {
		// pflag would read the leading zeros of a segment's name as octal.
		d.from, err = strconv.ParseInt(strings.TrimSpace(from), 10, 64)
		if err != nil || d.from < 0 {
			return fmt.Errorf("--from %q: want an offset of 0 or more", from)
		}
		d.out = bufio.NewWriterSize(a.Out, 64<<10)
		for _, path := range paths {
			d.end = 0
			files, failed := segmentsAt(path)
			for _, file := range files {
				failed = errors.Join(failed, d.file(file))
			}
			if failed == nil && cmd.Flags().Changed("from") {
				d.remarkOnFrom(path)
			}
			err = errors.Join(err, failed)
		}
		if d.damaged > 0 {
			err = errors.Join(err, fmt.Errorf("found damage in %s", count(d.damaged, "batch")))
		}
		return errors.Join(err, d.out.Flush())
	}
	return cmd
}

func (d *dumper) remarkOnFrom(path string) {
	switch {
	case d.end == 0:
		d.remark("klamm: %s holds no batches", path)
	case d.from < d.start:
		d.remark("klamm: %s: offset %d is before its first batch, so the dump starts at %d", path, d.from, d.start)
	case d.from >= d.end:
		d.remark("klamm: %s: offset %d is past its end; its last offset is %d", path, d.from, d.end-1)
	}
}

func segmentsAt(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.Mode().IsRegular() {
		return []string{path}, nil
	}
	files, err := storage.SegmentFiles(path)
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("%s holds no .log file; name a partition's directory, such as orders-0 within the data directory", path)
	}
	return files, err
}

func (d *dumper) file(path string) error {
	named := d.json
	return storage.ReadSegment(path, func(position int64, b batch.Batch) error {
		if d.end == 0 {
			d.start = b.BaseOffset()
		}
		d.end = b.LastOffset() + 1
		if b.LastOffset() < d.from {
			return nil
		}
		if !named {
			named = true
			fmt.Fprintf(d.out, "file %q\n", path)
		}
		dumped := d.decode(b)
		if dumped.File, dumped.Position = path, position; d.json {
			return writeJSON(d.out, dumped, "")
		}
		return d.printBatch(dumped)
	})
}

func (d *dumper) decode(b batch.Batch) dumpedBatch {
	dumped := dumpedBatch{
		Bytes: b.Size(), BaseOffset: b.BaseOffset(), LastOffset: b.LastOffset(), Count: b.Count(), LeaderEpoch: b.LeaderEpoch(), Timestamp: b.MaxTimestamp(),
		Codec: b.Codec().String(), ProducerID: b.ProducerID(), ProducerEpoch: b.ProducerEpoch(), Sequence: b.BaseSequence(), Transactional: b.Transactional(),
	}
	err := b.CheckCRC()
	if err == nil && b.Control() {
		if commit, _, err := b.Marker(); err == nil {
			dumped.Marker = map[bool]string{true: "commit", false: "abort"}[commit]
		}
	} else if err == nil && !d.onlyBatches {
		err = b.Each(func(r batch.Record) error {
			j := jsonRecord{Offset: r.Offset, Timestamp: &r.Timestamp, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value), Headers: []jsonHeader{}}
			for key, value := range r.EachHeader {
				j.Headers = append(j.Headers, jsonHeader{bytes.Clone(key), bytes.Clone(value)})
			}
			dumped.Records = append(dumped.Records, j)
			return nil
		})
	}
	if err != nil {
		dumped.Damage = err.Error()
		d.damaged++
	}
	return dumped
}

func (d *dumper) printBatch(b dumpedBatch) error {
	about := fmt.Sprintf("batch offsets=%d-%d count=%d position=%d bytes=%d epoch=%d codec=%s time=%s",
		b.BaseOffset, b.LastOffset, b.Count, b.Position, b.Bytes, b.LeaderEpoch, b.Codec, timestamp(b.Timestamp))
	if b.ProducerID >= 0 {
		about += fmt.Sprintf(" producer=%d/%d sequence=%d", b.ProducerID, b.ProducerEpoch, b.Sequence)
	}
	if b.Marker != "" {
		about += " marker=" + b.Marker
	} else if b.Transactional {
		about += " transactional"
	}
	if b.Damage != "" {
		about += fmt.Sprintf(" DAMAGE=%q", b.Damage)
	}
	_, err := fmt.Fprintln(d.out, about)
	for _, r := range b.Records {
		fmt.Fprintf(d.out, "  %d %s key=%s value=%s", r.Offset, timestamp(*r.Timestamp), r.Key.quoted(), r.Value.quoted())
		for _, h := range r.Headers {
			fmt.Fprintf(d.out, " %s=%s", h.Key.quoted(), h.Value.quoted())
		}
		fmt.Fprintln(d.out)
	}
	return err
}

func timestamp(ms int64) string {
	if ms < 0 {
		return "none"
	}
	return time.UnixMilli(ms).UTC().Format("2006-01-02T15:04:05.000Z")
}

// quoted leaves nothing that a terminal would act on.
func (p payload) quoted() string {
	if p == nil {
		return "null"
	}
	return fmt.Sprintf("%q", []byte(p))
}
