package group

import (
	"testing"

	"github.com/klamm-mq/klamm/protocol/batch"
)

func TestLoadPassesOverUnknownRecords(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.code(f.commit("", -1, "a", 0, 5), nil)
		f.equal(f.do(f.ctx, testGroup, func(s *shard) error {
			s.Put([]byte("no such type"), []byte("value"))
			s.Put([]byte("no such type"), nil)
			s.Put([]byte{0}, []byte("a key that is cut short"))
			s.Put(recordKey{kindOffset, testGroup, "a", 0}.appendTo(nil), []byte{0, 99})
			return nil
		}), nil)
		f.code(f.commit("", -1, "a", 1, 6), nil)
		f.failOver()
		f.offsetsAre("a-0=5", "a-1=6")
	})
}

// An adopted log may hold these for ever, so they are not even reported as unknown.
func TestKafkasOwnRecordsAreNoFault(t *testing.T) {
	for _, kind := range []recordKind{4, 15, 17, 18, 19, 20, 21, 22, 23} {
		record := batch.Record{Key: recordKey{kind: kind, group: testGroup}.appendTo(nil), Value: []byte{0, 0}}
		if err := new(shard).Replay(nil, record); err != nil {
			t.Errorf("type %d: %v", kind, err)
		}
	}
}
