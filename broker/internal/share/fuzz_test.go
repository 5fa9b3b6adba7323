package share

import (
	"bytes"
	"testing"

	"github.com/klamm-mq/klamm/broker/internal/group"
)

func FuzzStateRequests(f *testing.F) {
	encode := func(calls ...stateRequest) (dst []byte) {
		for _, call := range calls {
			dst = call.appendTo(dst)
		}
		return dst
	}
	f.Add(encode(stateRequest{key: group.ShareKey{Group: "g", Partition: 1}, kind: openState, epoch: 2, sequence: 3}, stateRequest{}))
	f.Fuzz(func(t *testing.T, data []byte) {
		calls, err := parseRequests(data)
		if err != nil {
			return
		}
		if again, err := parseRequests(encode(calls...)); err != nil || !bytes.Equal(encode(again...), encode(calls...)) {
			t.Fatalf("%v comes back as %v, %v", calls, again, err)
		}
	})
}
