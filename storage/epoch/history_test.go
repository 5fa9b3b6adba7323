package epoch

import (
	"slices"
	"testing"
)

func TestAnEpochWithoutBatchesIsReplaced(t *testing.T) {
	var h History
	for _, start := range []Start{{2, 0}, {2, 1}, {5, 4}, {3, 4}, {None, 6}, {1, 7}} {
		h.Assign(start.Epoch, start.Offset)
	}
	if want := (History{{2, 0}, {3, 4}}); !slices.Equal(h, want) {
		t.Fatalf("history = %v, want %v", h, want)
	}
}

func TestTruncationKeepsTheEpochOfTheLastBatch(t *testing.T) {
	h := History{{1, 0}, {2, 4}, {3, 8}, {4, 12}}
	h.TruncateFromEnd(12)
	h.TruncateFromStart(8)
	if got := []int32{h.At(3), h.At(7), h.At(8), h.At(12)}; !slices.Equal(got, []int32{None, 2, 3, 3}) {
		t.Fatalf("epochs = %v", got)
	}
	if found, end := h.EndOf(1, 8, 12); found != 1 || end != 8 {
		t.Fatalf("a forgotten epoch ends as %d at %d, want 1 at the log's start", found, end)
	}
}
