package replica

import (
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
)

// Writers overfill a window by up to a batch each. If a reply counted as one period's copying however long it took, each slow
// reply would make the next one larger, until the follower lagged out of the ISR.
func TestAWindowFollowsTheFollowersRateAndNotTheSizeOfItsReplies(t *testing.T) {
	const perPartition, partitions = 2 << 20, 4
	for took, want := range map[time.Duration]int64{
		500 * time.Millisecond: 8 << 20,
		2 * time.Second:        4 << 20,
		16 * time.Second:       1 << 20, // This is the floor.
	} {
		cfg, sentAt := config.Defaults(), time.Minute
		pending := backlog{window: new(sendWindows).of(2, 0, cfg)}
		pending.add(partitions*perPartition, sentAt)
		for range partitions {
			pending.window.noteProgress(perPartition, sentAt+took, cfg)
		}
		if got := pending.window.size.Load(); got != want {
			t.Errorf("after a reply of 8 MiB that took %v, the window is %d bytes, want %d", took, got, want)
		}
	}
}
