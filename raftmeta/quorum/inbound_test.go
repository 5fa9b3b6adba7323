package quorum

import (
	"fmt"
	"testing"

	"github.com/hashicorp/raft"
)

func TestDropAppliedCommitsNothingBeyondTheRequest(t *testing.T) {
	for applied, want := range map[uint64]string{3: "4/2 [5 6] 9", 4: "0/0 [5 6] 6", 5: "0/0 [6] 6", 8: "0/0 [] 6"} {
		req := &raft.AppendEntriesRequest{
			PrevLogEntry: 4, PrevLogTerm: 2, Entries: []*raft.Log{{Index: 5}, {Index: 6}}, LeaderCommitIndex: 9,
		}
		dropApplied(req, applied)
		var indexes []uint64
		for _, e := range req.Entries {
			indexes = append(indexes, e.Index)
		}
		if got := fmt.Sprintf("%d/%d %v %d", req.PrevLogEntry, req.PrevLogTerm, indexes, req.LeaderCommitIndex); got != want {
			t.Errorf("with %d applied the request is %q, want %q", applied, got, want)
		}
	}
}
