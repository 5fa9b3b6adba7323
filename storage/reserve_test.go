package storage

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/storage/vfs"
)

// fillDisk leaves no byte free, as another program might.
func (r *rig) fillDisk() { r.disk.SetCapacity(r.disk.Used()) }

func (r *rig) reserveHeld() int64 {
	held, _ := r.store.ReserveBytes()
	return held
}

func TestCommitsUseOnlyTheirHalfOfTheReserve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, inBackground, oneSegment, func(r *rig) { r.disk.SetCapacity(16 << 20) })
		defer r.stop()
		const target = 1 << 20
		r.fill(1)
		equal(t, "the reserve of a small disk", r.reserveHeld(), target)
		r.fillDisk()
		wantError(t, r.try(sized(100)), ErrDiskFull)
		equal(t, "the reserve after a producer's write", r.reserveHeld(), target)

		offsets := r.store.Log(ID{Topic: "__consumer_offsets"}, r.topic)
		commitUntilRefused := func() (commits int) {
			for {
				commit := plain(record("k", strings.Repeat("v", 100_000)))
				offsets.Append(0, commit)
				if commit.Err != nil {
					wantError(t, commit.Err, ErrDiskFull)
					return commits
				}
				commits++
			}
		}
		equal(t, "commits that fit half of the reserve", commitUntilRefused(), 5)
		equal(t, "what is left", r.reserveHeld(), target/2)

		metadata := func() error { return vfs.WriteFile(r.disk, testDir+"/raft.db", make([]byte, 250_000)) }
		must(t, r.store.WithReserve(metadata))
		equal(t, "commits in the space that the metadata left over", commitUntilRefused(), 0)
		wantError(t, r.try(sized(100)), ErrDiskFull)
		must(t, r.store.Flush())

		r.disk.SetCapacity(16 << 20)
		r.fill(1)
		time.Sleep(time.Minute)
		equal(t, "the reserve once there is room", r.reserveHeld(), target)
	})
}

func TestStoreStopsAndStartsWithNoByteFree(t *testing.T) {
	r := newRig(t, inBackground)
	r.fill(20)
	r.fillDisk()
	r.stop()
	r.fillDisk()
	r.open()
	defer r.stop()
	equal(t, "previous broker epoch", r.store.PreviousBrokerEpoch(), 7)
	_, free, err := r.store.Space()
	must(t, err)
	equal(t, "there is room to open the metadata", free >= startupBytes, true)
	r.fillDisk()
	must(t, r.AdvanceStart(20))
}
