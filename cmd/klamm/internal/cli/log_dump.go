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

	"github.com/klamm-mq/klamm/internal/admin/recordjson"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/offline"
)

// dumpedBatch is one line of klamm log dump --json. Its records have the form that klamm produce --json reads.
type dumpedBatch struct {
	File          string              `json:"file"`
	Position      int64               `json:"position"`
	Bytes         int                 `json:"bytes"`
	BaseOffset    int64               `json:"base_offset"`
	LastOffset    int64               `json:"last_offset"`
	Count         int32               `json:"count"`
	LeaderEpoch   int32               `json:"leader_epoch"`
	Timestamp     int64               `json:"max_timestamp"`
	Codec         string              `json:"codec"`
	ProducerID    int64               `json:"producer_id"`
	ProducerEpoch int16               `json:"producer_epoch"`
	Sequence      int32               `json:"base_sequence"`
	Transactional bool                `json:"transactional"`
	Marker        string              `json:"marker,omitempty"`
	Control       string              `json:"control,omitempty"` // It names a control batch that is no marker.
	Damage        string              `json:"damage,omitempty"`
	Records       []recordjson.Record `json:"records,omitempty"`
}

// dumper is one run of klamm log dump.
type dumper struct {
	*app
	out         *bufio.Writer
	from        int64
	onlyBatches bool
	damaged     int // It counts batches, over all paths.
	// start and end span the offsets of the batches that have been read from one path. end is 0 before the first.
	start, end int64
}

func (a *app) logDump() *cobra.Command {
	d := dumper{app: a}
	var from string
	cmd := &cobra.Command{
		Use:   "dump PATH...",
		Short: "Print the batches and records of a partition's directory or .log file",
		Args:  argCount(1, unlimited),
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
		return d.dumpPaths(paths, cmd.Flags().Changed("from"))
	}
	return cmd
}

// dumpPaths goes on after a file that it cannot read, since its purpose is to rescue what is left.
func (d *dumper) dumpPaths(paths []string, hasFrom bool) (err error) {
	d.out = bufio.NewWriterSize(d.Out, 64<<10)
	for _, path := range paths {
		d.end = 0
		files, pathErr := segmentsAt(path)
		for _, file := range files {
			pathErr = errors.Join(pathErr, d.dumpSegment(file))
		}
		if pathErr == nil && hasFrom {
			d.remarkOnFrom(path)
		}
		err = errors.Join(err, pathErr)
	}

	if d.damaged > 0 {
		err = errors.Join(err, fmt.Errorf("found damage in %s", plural(d.damaged, "batch")))
	}
	return errors.Join(err, d.out.Flush())
}

// remarkOnFrom says so if --from lies outside the batches that the path holds.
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

// segmentsAt returns the path itself if it is a file, or else the segments in that partition's directory.
func segmentsAt(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.Mode().IsRegular() {
		return []string{path}, nil
	}
	files, err := offline.SegmentFiles(path)
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("%s holds no .log file; name a partition's directory, such as orders-0 within the data directory", path)
	}
	return files, err
}

func (d *dumper) dumpSegment(path string) error {
	// The file's name heads its first batch that is shown. In JSON every batch carries the name.
	needsHeading := !d.json
	return offline.ReadSegment(path, func(position int64, b batch.Batch) error {
		if d.end == 0 {
			d.start = b.BaseOffset()
		}
		d.end = b.LastOffset() + 1
		if b.LastOffset() < d.from {
			return nil
		}

		if needsHeading {
			needsHeading = false
			fmt.Fprintf(d.out, "file %q\n", path)
		}
		dumped := d.decode(b)
		dumped.File, dumped.Position = path, position
		if d.json {
			return writeJSON(d.out, dumped, "")
		}
		return d.printBatch(dumped)
	})
}

// decode reports damage in the result, and not as an error, so that the dump goes on with the next batch.
func (d *dumper) decode(b batch.Batch) dumpedBatch {
	dumped := dumpedBatch{
		Bytes:         b.Size(),
		BaseOffset:    b.BaseOffset(),
		LastOffset:    b.LastOffset(),
		Count:         b.Count(),
		LeaderEpoch:   b.LeaderEpoch(),
		Timestamp:     b.MaxTimestamp(),
		Codec:         b.Codec().String(),
		ProducerID:    b.ProducerID(),
		ProducerEpoch: b.ProducerEpoch(),
		Sequence:      b.BaseSequence(),
		Transactional: b.Transactional(),
	}

	err := b.CheckCRC()
	switch {
	case err != nil:
	case b.Control():
		dumped.Marker = markerName(b)
		if dumped.Marker == "" {
			dumped.Control, err = controlName(b)
		}
	case !d.onlyBatches:
		dumped.Records, err = decodeRecords(b)
	}
	if err != nil {
		dumped.Damage = err.Error()
		d.damaged++
	}
	return dumped
}

// markerName is empty for a control batch that does not end a transaction.
func markerName(b batch.Batch) string {
	commit, _, err := b.Marker()
	switch {
	case err != nil:
		return ""
	case commit:
		return "commit"
	}
	return "abort"
}

// controlName goes by the last record, since a schedule's copy may have its order before it.
func controlName(b batch.Batch) (name string, err error) {
	err = b.Each(func(r batch.Record) error {
		name = batch.ControlName(r.Key)
		return nil
	})
	return name, err
}

// decodeRecords copies the records, since their bytes are valid only during the callback. With an error it returns those before it.
func decodeRecords(b batch.Batch) (records []recordjson.Record, err error) {
	err = b.Each(func(r batch.Record) error {
		j := recordjson.Record{
			Offset: r.Offset, Timestamp: &r.Timestamp, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value), Headers: []recordjson.Header{},
		}
		for key, value := range r.EachHeader {
			j.Headers = append(j.Headers, recordjson.Header{Key: bytes.Clone(key), Value: bytes.Clone(value)})
		}
		records = append(records, j)
		return nil
	})
	return records, err
}

func (d *dumper) printBatch(b dumpedBatch) error {
	heading := fmt.Sprintf("batch offsets=%d-%d count=%d position=%d bytes=%d epoch=%d codec=%s time=%s",
		b.BaseOffset, b.LastOffset, b.Count, b.Position, b.Bytes, b.LeaderEpoch, b.Codec, timestamp(b.Timestamp))
	if b.ProducerID >= 0 {
		heading += fmt.Sprintf(" producer=%d/%d sequence=%d", b.ProducerID, b.ProducerEpoch, b.Sequence)
	}
	if b.Marker != "" {
		heading += " marker=" + b.Marker
	} else if b.Transactional {
		heading += " transactional"
	}

	if b.Control != "" {
		heading += fmt.Sprintf(" control=%q", b.Control)
	}
	if b.Damage != "" {
		heading += fmt.Sprintf(" DAMAGE=%q", b.Damage)
	}
	_, err := fmt.Fprintln(d.out, heading)
	for _, r := range b.Records {
		fmt.Fprintf(d.out, "  %d %s key=%s value=%s", r.Offset, timestamp(*r.Timestamp), quoted(r.Key), quoted(r.Value))
		for _, h := range r.Headers {
			fmt.Fprintf(d.out, " %s=%s", quoted(h.Key), quoted(h.Value))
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

// quoted gives the bytes as a Go string literal, which holds nothing that a terminal would act on.
func quoted(p []byte) string {
	if p == nil {
		return "null"
	}
	return fmt.Sprintf("%q", p)
}
