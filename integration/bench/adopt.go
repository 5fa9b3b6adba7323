package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-mq/klamm/integration/process"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/offline"
	"github.com/klamm-mq/klamm/storage/segment"
)

// The row adopt lays a directory out as Kafka does, with one topic. Each partition has closed segments, which are linked, and a
// half-full last one, which is copied.
const (
	adoptedBytes      = 2 << 30
	adoptedPartitions = 4
	closedSegments    = 16
)

func adoptRow() row {
	return row{
		name: "adopt", title: "klamm adopt --link on 2 GiB of Kafka's logs, not cached", klammOnly: true,
		measure: sizedRow(adoptLinked).withGrowth(adoptedBytes), floor: floorRow{measure: sizedRow(adoptFloor).at(adoptedBytes)},
		lines: []line{{elapsed, floor, 1.25, false}, shown(memory), under(memoryGrowth, 1.5)},
	}
}

// kafkaDir is that directory.
type kafkaDir struct {
	path     string
	segments []string
	records  int64
}

// withKafkaDir runs a measurement on a directory of about size bytes, none of which are in the page cache.
func (t *trial) withKafkaDir(size int, measure func(*kafkaDir) (figures, error)) (f figures, err error) {
	root, err := os.MkdirTemp(t.disk, "adopt-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(root)) }()

	d := &kafkaDir{path: filepath.Join(root, "kafka")}
	watermarks := fmt.Appendf(nil, "0\n%d\n", adoptedPartitions)
	for partition := range adoptedPartitions {
		end, err := d.writeLog(partition, t.scaled(size)/adoptedPartitions/closedSegments)
		if err != nil {
			return nil, err
		}
		watermarks = fmt.Appendf(watermarks, "orders %d %d\n", partition, end)
	}
	err = errors.Join(
		d.write("meta.properties", []byte("version=1\nnode.id=1\ncluster.id=AAAAAAAAAAAAAAAAAAAAAQ\n")),
		d.write(".kafka_cleanshutdown", nil),
		d.write("replication-offset-checkpoint", watermarks),
		d.write(segment.Path("__cluster_metadata-0", 0, segment.LogSuffix), kafkaMetadataLog()),
	)
	if err != nil {
		return nil, err
	}
	return measure(d)
}

func (d *kafkaDir) write(name string, data []byte) error {
	path := filepath.Join(d.path, name)
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o750), os.WriteFile(path, data, 0o600), dropFromCache(path))
}

func (d *kafkaDir) writeLog(partition, segmentBytes int) (end int64, err error) {
	dir, b := fmt.Sprint("orders-", partition), mediumShape().batch()
	b.SetLeaderEpoch(0)
	var data []byte
	for i := range closedSegments + 1 {
		if i == closedSegments {
			segmentBytes /= 2
		}
		name := segment.Path(dir, end, segment.LogSuffix)
		for data = data[:0]; len(data) < segmentBytes; end += int64(b.Count()) {
			b.SetBaseOffset(end)
			data = append(data, b...)
		}
		if err := d.write(name, data); err != nil {
			return 0, err
		}
		d.segments = append(d.segments, filepath.Join(d.path, name))
	}
	d.records += end
	return end, d.write(filepath.Join(dir, manifest.TopicIDFile), manifest.EncodeTopicID([16]byte{1}))
}

// kafkaMetadataLog returns a FeatureLevelRecord, a RegisterBrokerRecord, a TopicRecord and its PartitionRecords, in version 0.
func kafkaMetadataLog() []byte {
	const noTags, emptyList = 0, 1
	topicID, broker := kbin.AppendUuid(nil, [16]byte{1}), kbin.AppendInt32(nil, 1)
	onlyBroker := slices.Concat(kbin.AppendCompactArrayLen(nil, 1), broker)
	record := func(recordType byte, fields ...[]byte) batch.Record {
		return batch.Record{Value: slices.Concat([]byte{1, recordType, 0}, slices.Concat(fields...), []byte{noTags})}
	}

	records := []batch.Record{
		record(12, kbin.AppendCompactString(nil, "metadata.version"), kbin.AppendInt16(nil, 27)),
		record(0, broker, make([]byte, 16+8), []byte{emptyList, emptyList, 0, 0}),
		record(2, kbin.AppendCompactString(nil, "orders"), topicID),
	}
	for partition := range int32(adoptedPartitions) {
		records = append(records, record(3, kbin.AppendInt32(nil, partition), topicID, onlyBroker, onlyBroker,
			[]byte{emptyList, emptyList}, broker, make([]byte, 4+4)))
	}
	return batch.Build(batch.NoProducer(), records)
}

// adoptLinked times the whole command, and then checks that every record has arrived.
func adoptLinked(ctx context.Context, t *trial, size int) (figures, error) {
	return t.withKafkaDir(size, func(d *kafkaDir) (figures, error) {
		data := d.path + "-klamm"
		cmd := exec.Command(t.binary, "adopt", d.path, "--data", data, "--link")
		var stderr strings.Builder
		cmd.Stderr = &stderr
		start := time.Now()
		child, err := process.Spawn(cmd)
		if err != nil {
			return nil, err
		}
		defer child.Kill()

		// The peak that wait4 reports would include this process's, so the child's own is read for as long as it runs.
		f := figures{}
		for child.Running() && ctx.Err() == nil {
			if peak, err := peakMiB([]*process.Node{{Child: child}}); err == nil {
				f[memory] = peak
			}
			time.Sleep(2 * time.Millisecond)
		}
		f[elapsed] = millis(time.Since(start))
		if err := child.Wait(ctx); err != nil {
			child.Kill()
			return nil, fmt.Errorf("klamm adopt: %w: %s", err, &stderr)
		}
		return f, checkAdopted(data, d.records)
	})
}

func checkAdopted(data string, want int64) error {
	dir, err := offline.Open(data)
	if err != nil {
		return err
	}
	defer dir.Close()
	reports, err := dir.Verify(func(int) {})
	var records int64
	for _, report := range reports {
		records += report.Records
		err = errors.Join(err, errors.Join(report.Damage...))
	}
	if err == nil && records != want {
		err = fmt.Errorf("%d of %d records were adopted", records, want)
	}
	return err
}

// adoptFloor reads each segment once, and does nothing with it.
func adoptFloor(_ context.Context, t *trial, size int) (figures, error) {
	return t.withKafkaDir(size, func(d *kafkaDir) (figures, error) {
		start, buffer := time.Now(), make([]byte, 256<<10)
		for _, path := range d.segments {
			file, err := os.Open(path)
			if err != nil {
				return nil, err
			}
			for err == nil {
				_, err = file.Read(buffer)
			}
			if closeErr := file.Close(); !errors.Is(err, io.EOF) || closeErr != nil {
				return nil, errors.Join(err, closeErr)
			}
		}
		return figures{elapsed: millis(time.Since(start))}, nil
	})
}
