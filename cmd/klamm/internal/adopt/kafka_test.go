package adopt

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/cmd/klamm/internal/kafkadir"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/segment"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// These tests build directories as Kafka lays them out. Those in integration/adoption have Kafka itself write them.

const clusterID = "AAAAAAAAAAAAAAAAAAAAAQ"

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tag is a tagged field, which follows all others.
type tag struct {
	number uint32
	value  any
}

func appendField(dst []byte, field any) []byte {
	switch v := field.(type) {
	case int8:
		return kbin.AppendInt8(dst, v)
	case int16:
		return kbin.AppendInt16(dst, v)
	case int32:
		return kbin.AppendInt32(dst, v)
	case int64:
		return kbin.AppendInt64(dst, v)
	case float64:
		return kbin.AppendFloat64(dst, v)
	case string:
		return kbin.AppendCompactString(dst, v)
	case [16]byte:
		return kbin.AppendUuid(dst, v)
	case []int32:
		dst = kbin.AppendCompactArrayLen(dst, len(v))
		for _, n := range v {
			dst = kbin.AppendInt32(dst, n)
		}
		return dst
	}
	return append(dst, 0) // It is null.
}

// record encodes version 0 of a metadata record.
func record(recordType byte, fields ...any) []byte {
	value := []byte{1, recordType, 0}
	var tags []byte
	var count byte
	for _, field := range fields {
		if tagged, ok := field.(tag); ok {
			content := appendField(nil, tagged.value)
			tags, count = append(append(tags, byte(tagged.number), byte(len(content))), content...), count+1
		} else {
			value = appendField(value, field)
		}
	}
	return append(append(value, count), tags...)
}

func idOf(topic string) [16]byte {
	sum := sha256.Sum256([]byte(topic))
	return [16]byte(sum[:])
}

func featureRecord(level int16) []byte { return record(12, "metadata.version", level) }

func brokerRecord(id int32) []byte {
	return record(0, id, [16]byte{1}, int64(5), []int32{}, []int32{}, nil, int8(0))
}

func topicRecords(topic string, replicas ...int32) [][]byte {
	return [][]byte{
		record(2, topic, idOf(topic)),
		record(3, int32(0), idOf(topic), replicas, replicas, []int32{}, []int32{}, replicas[0], int32(0), int32(0)),
	}
}

func changeRecord(topic string, changes ...any) []byte {
	return record(5, append([]any{int32(0), idOf(topic)}, changes...)...)
}

func configRecord(kind kmsg.ConfigResourceType, resource, name string, value any) []byte {
	return record(4, int8(kind), resource, name, value)
}

func quotaRecord(user, key string, value float64) []byte {
	const oneElement, noTags, notRemoved = int8(2), int8(0), int8(0)
	return record(14, oneElement, "user", user, noTags, key, value, notRemoved)
}

// fakeKafka is one stopped broker's directory.
type fakeKafka struct {
	testing.TB
	dir      string
	metadata []byte
	next     int64 // It is the end of the metadata log.
}

// newKafka returns a broker that has the topic "orders", on all of the brokers and without a directory yet.
func newKafka(t testing.TB, node int32, brokers ...int32) *fakeKafka {
	k := &fakeKafka{TB: t, dir: t.TempDir()}
	k.write("meta.properties", fmt.Appendf(nil, "#\r\ncluster.id=%s\r\nnode.id=%d\r\nversion=1\r\n", clusterID, node))
	k.write(".kafka_cleanshutdown", []byte(`{"version":0,"brokerEpoch":5}`))
	k.commit(featureRecord(27))
	for _, id := range brokers {
		k.commit(brokerRecord(id))
	}
	k.commit(topicRecords("orders", brokers...)...)
	return k
}

// newLoneKafka returns a broker whose "orders" has the offsets 0 to 8 in three segments, from 1 on and committed below 7.
func newLoneKafka(t testing.TB) *fakeKafka {
	k := newKafka(t, 1, 1)
	for base := int64(0); base < 9; base += 3 {
		k.segment("orders", base, batchAt(base, 0), batchAt(base+1, 0), batchAt(base+2, 0))
	}
	k.write("log-start-offset-checkpoint", []byte("0\n1\norders 0 1\n"))
	k.write("replication-offset-checkpoint", []byte("0\n1\norders 0 7\n"))
	return k
}

func (k *fakeKafka) path(name string) string { return filepath.Join(k.dir, name) }

func (k *fakeKafka) write(name string, data []byte) {
	must(k, os.MkdirAll(filepath.Dir(k.path(name)), 0o750))
	must(k, os.WriteFile(k.path(name), data, 0o600))
}

func (k *fakeKafka) remove(name string) { must(k, os.RemoveAll(k.path(name))) }

// commit adds to the metadata log.
func (k *fakeKafka) commit(values ...[]byte) {
	for _, value := range values {
		k.metadata = append(k.metadata, place(batch.Build(batch.NoProducer(), []batch.Record{{Value: value}}), k.next, 1)...)
		k.next++
	}
	k.write(segment.Path(kafkadir.MetadataDir, 0, segment.LogSuffix), k.metadata)
}

func (k *fakeKafka) segment(topic string, base int64, batches ...[]byte) {
	var data []byte
	for _, b := range batches {
		data = append(data, b...)
	}
	k.write(topic+"-0/partition.metadata", []byte("version: 0\ntopic_id: "+manifest.FormatUUID(idOf(topic))))
	k.write(segment.Path(topic+"-0", base, segment.LogSuffix), data)
	k.write(segment.Path(topic+"-0", base, segment.IndexSuffix), []byte("not in Klamm's format"))
}

// groupRecord adds __consumer_offsets, with one record about a group.
func (k *fakeKafka) groupRecord(keyType int16, values ...[]byte) {
	var records []batch.Record
	for _, value := range values {
		records = append(records, batch.Record{Key: kbin.AppendString(kbin.AppendInt16(nil, keyType), "workers"), Value: value})
	}
	k.commit(topicRecords("__consumer_offsets", 1)...)
	k.segment("__consumer_offsets", 0, place(batch.Build(batch.NoProducer(), records), 0, 0))
}

func place(b batch.Batch, offset int64, epoch int32) []byte {
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(epoch)
	return b
}

// batchAt returns a batch of one record, whose value names its offset and epoch.
func batchAt(offset int64, epoch int32) []byte { return batchOf(batch.NoProducer(), offset, epoch) }

func batchOf(header batch.Header, offset int64, epoch int32) []byte {
	value := fmt.Appendf(nil, "%d/%d", offset, epoch)
	return place(batch.Build(header, []batch.Record{{Timestamp: time.Now().UnixMilli(), Value: value}}), offset, epoch)
}

func (k *fakeKafka) options() Options {
	return Options{KafkaDirs: []string{k.dir}, DataDir: filepath.Join(k.TempDir(), "data"), FS: vfs.OS()}
}

func (k *fakeKafka) adopt(options Options) (*Plan, error) {
	p, err := NewPlan(options)
	if err != nil {
		return nil, err
	}
	return p, p.Run(k.Context(), func(int64) {})
}

func (k *fakeKafka) mustAdopt(options Options) *Plan {
	k.Helper()
	p, err := k.adopt(options)
	must(k, err)
	return p
}

// expectUnchanged fails the test if, at its end, any of the files has changed, come or gone.
func (k *fakeKafka) expectUnchanged() {
	read := func() map[string]string {
		files := map[string]string{}
		must(k, filepath.WalkDir(k.dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			info, err := entry.Info()
			must(k, err)
			data, err := os.ReadFile(path)
			files[path] = fmt.Sprint(info.ModTime(), info.Mode(), sha256.Sum256(data))
			return err
		}))
		return files
	}
	before := read()
	k.Cleanup(func() {
		if after := read(); !maps.Equal(before, after) {
			k.Errorf("Kafka's files have changed from\n%v\nto\n%v", before, after)
		}
	})
}
