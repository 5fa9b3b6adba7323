package fetch

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestOnlyAChangeOfSessionsTakesTheCachesLock(t *testing.T) {
	var cache sessionCache
	serve := func(id, epoch int32) int32 {
		t.Helper()
		s, err := cache.acquire(&kmsg.FetchRequest{Version: firstVersionWithTopicIDs, SessionID: id, SessionEpoch: epoch}, 1, time.Now())
		if err != nil {
			t.Fatal(err)
		}
		return cache.release(s, true)
	}
	id := serve(0, newSessionEpoch)

	cache.mu.Lock()
	defer cache.mu.Unlock()
	if resumed, without := serve(id, 1), serve(0, noSessionEpoch); resumed != id || without != 0 {
		t.Fatalf("the replies name the sessions %d and %d, want %d and 0", resumed, without, id)
	}
}
