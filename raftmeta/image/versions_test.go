package image

import (
	"bytes"
	"encoding/hex"
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/klamm-mq/klamm/internal/format"
)

// storedVersion is one version of one kind of record.
type storedVersion struct {
	kind    recordKind
	version int16
}

// storedRecords has every version of every kind of record, with the level that introduced it and the bytes that follow a
// command's header. Rows are only ever added: data directories hold these bytes.
var storedRecords = []struct {
	level  format.Level
	record Record
	hex    string
}{
	{1, &ClusterRecord{"c", 2}, "0200026304"},
	{1, &VotersRecord{[]int32{1, 2}}, "0400040204"},
	{1, &FeatureRecord{"f", 3}, "0600026606"},
	{1, &BrokerRecord{Broker{ID: 1, Epoch: 2, Fenced: true}}, "08000204" + zeroID + zeroID + "00000002000000"},
	{2, &BrokerRecord{Broker{ID: 1, Epoch: 2, Fenced: true, Sickness: DiskFull}}, "08020204" + zeroID + zeroID + "0000000200000028"},
	{1, &RemoveBrokerRecord{1}, "0a0002"},
	{1, &TopicRecord{Name: "t"}, "0c000274" + zeroID},
	{1, &PartitionRecord{Partition: &Partition{Replicas: []int32{1}, Leader: 1}}, "0e00" + zeroID + "00020000000202000000000000"},
	{1, &RemoveTopicRecord{}, "1000" + zeroID},
	{1, &ConfigsRecord{GroupConfig, "g", map[string]string{"k": "v"}}, "120040026702026b0276"},
	{1, &ProducerIDsRecord{1}, "140002"},
	{1, &ReplyRecord{Reply: []byte("r")}, "1600" + zeroID + "0272"},
	{1, &ACLRecord{ACL{2, "t", 3, "p", "*", 4, 3}, true}, "1800040274060270022a080602"},
	{1, &CredentialRecord{"u", ScramSHA256, 1, []byte("a"), []byte("b"), []byte("c")}, "1a0002750202026102620263"},
	{1, &QuotaRecord{QuotaEntity{User: EntityName{EntityNamed, "u"}}, 1, 2, 0, 0, 0}, "1c0004027500000204"},
	{2, &QuotaRecord{QuotaEntity{IP: EntityName{EntityNamed, "a"}}, 0, 0, 2, 0, 3}, "1c02000000000000040261068080808080808080800100"},
	{1, &SeededRecord{}, "1e00"},
	{
		2, &RemotePointerRecord{Pointer: RemotePointer{RemoteTiered, 4, ObjectName{1, 2, 3}, 5, 6, 8, 9, 7, true, RemoteSummary{From: 1}}},
		"3800" + zeroID + "00" + "02" + "020406" + "080a0c0e" + "101202" + "020000000000",
	},
	{2, &RestoredTopicRecord{Replicas: 3}, "3a00" + zeroID + zeroID + "06"},
	{2, &Bucket{1, BucketLost, 2, []KeptSnapshot{{SnapshotName{3, 5}, 4}}, "b", 3, false}, "3c00" + "020402" + "0206080a" + "02620600"},
	{2, &DeletedTopic{Name: "t", Replicas: 1, LeaderEpoch: 2, LastSnapshot: 3, Index: 4}, "3e000274" + zeroID + zeroID + "000204000608"},
	{2, &PurgeTopicRecord{}, "4000" + zeroID},
	{2, &MirrorRecord{Mirror{"m", "s", "c", "t", "g", true, false, true}, false}, "2c00026d02730263027402670200" + "0200"},
	{
		2, &TopicMirrorRecord{TopicMirror: TopicMirror{"m", MirrorFailed, "c", [16]byte{}, "f", "d", []MirroredPartition{{1, 2, 3, 4, 5}}}},
		"2e00" + zeroID + "026d060263" + zeroID + "02660264" + "02020406080a",
	},
	{2, &MirroredACLRecord{ACL{2, "t", 3, "p", "*", 4, 3}, "m"}, "3000040274060270022a0806026d"},
	{2, &GrowingTopicRecord{Growing: true}, "2000" + zeroID + "02"},
	{2, &BrokerRecord{Broker{ID: 1, Epoch: 2, Fenced: true, StartedCordoned: true}}, "08040204" + zeroID + zeroID + "000000020000000002"},
	{
		2, &BalancePlanRecord{"p", Drain, true, []int32{4}, 1, []PlannedMove{{From: []int32{4}, To: []int32{1}, Bytes: 3}}},
		"220002700402020802" + "02" + zeroID + "00020802020600",
	},
	{2, &BalanceProgressRecord{PlanRunning, 5, 1, []int32{0}, 2, 3, 4, 6, 7}, "2400020a0200020406080c0e"},
	{2, &PinnedPartitionsRecord{[]PartitionRef{{Partition: 1}}}, "260002" + zeroID + "02"},
}

const zeroID = "00000000000000000000000000000000"

// commandOf wraps one encoded record in a command with base 0 and term 1.
func commandOf(t *testing.T, level format.Level, recordHex string) []byte {
	record, err := hex.DecodeString(recordHex)
	if err != nil {
		t.Fatal(err)
	}
	return reseal(slices.Concat([]byte{0, 0, 0, 0, commandTag, 0, byte(level), 0, 2, 2}, record))
}

func TestEveryVersionOfEveryRecordIsStillRead(t *testing.T) {
	covered := map[storedVersion]bool{}
	for _, stored := range storedRecords {
		covered[storedVersion{stored.record.kind(), versionOf(stored.record)}] = true
		data, want := commandOf(t, stored.level, stored.hex), Command{0, 1, []Record{stored.record}}
		if got, err := DecodeCommand(data); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%+v is read as %+v, %v", stored.record, got.Records, err)
		}
		if got := want.Encode(); !bytes.Equal(got, data) {
			t.Errorf("%+v is written as %x, want %x", stored.record, got, data)
		}
	}

	for kind := range recordKind(256) {
		versions := recordVersions(kind)
		if (newRecord(kind) == nil) != (len(versions) == 0) {
			t.Errorf("kind %d must have both a type and versions, or neither", kind)
		}
		for version := range versions {
			if !covered[storedVersion{kind, int16(version)}] {
				t.Errorf("storedRecords lacks version %d of kind %d", version, kind)
			}
		}
	}
}

func TestNextVersionOfEveryRecordIsRefused(t *testing.T) {
	for _, stored := range storedRecords {
		next := hex.EncodeToString([]byte{byte(2 * len(recordVersions(stored.record.kind())))})
		_, err := DecodeCommand(commandOf(t, stored.level, stored.hex[:2]+next+stored.hex[4:]))
		if !errors.Is(err, ErrUnknownFormat) {
			t.Errorf("the next version of %T gives %v", stored.record, err)
		}
	}
}

func TestNoRecordPassesAboveTheFinalizedLevel(t *testing.T) {
	for level := format.Oldest; level <= format.Newest; level++ {
		m := commit(t, Empty(), &FeatureRecord{FormatVersion, int16(level)})
		for _, stored := range storedRecords {
			err := m.CheckFormatLevel([]Record{stored.record})
			if (err == nil) != (stored.level <= level) {
				t.Errorf("at level %d, %+v of level %d gives %v", level, stored.record, stored.level, err)
			}
		}
		if got := EncodedLevel(snapshotOf(t, m)); got != level {
			t.Errorf("a snapshot at level %d claims level %d", level, got)
		}
	}
}
