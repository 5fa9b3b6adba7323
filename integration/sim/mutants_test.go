//go:build synctests

package sim

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/integration/sim/history"
)

// edit replaces text that occurs once in a file of the module.
type edit struct{ file, old, new string }

type mutant struct {
	name   string
	edits  []edit
	caught history.Kind
	test   string // whose schedules expose it, if not RandomFaultsLoseNothing
}

func mutants() []mutant {
	const replica = "broker/internal/replica/"
	// Left in, this guard stops the replica, and the schedule fails before the checker runs.
	cutAnything := edit{replica + "follow.go", "if first >= offsets.HighWatermark ||", "if true ||"}
	return []mutant{{
		name:   "the high watermark waits for no follower",
		edits:  []edit{{replica + "watermark.go", "f.end < watermark && p.waitsForLocked(f)", "f.end < watermark && false"}, cutAnything},
		caught: history.OffsetConflict,
	}, {
		name: "followers cut by length and not by epoch",
		edits: []edit{{
			replica + "read.go", "r.diverged = r.divergingEpoch < want.LastEpoch || r.divergingEnd < want.Offset",
			"r.diverged, r.divergingEpoch, r.divergingEnd = offsets.End < want.Offset, want.LastEpoch, offsets.End",
		}, cutAnything},
		caught: history.ReplicasDiffer,
	}, {
		name: "a retried batch is appended again",
		edits: []edit{
			{"storage/producer/validator.go", "recent.firstSequence == b.BaseSequence() &&", "false &&"},
			{"storage/producer/validator.go", "return want, sequence == want", "return want, sequence <= want"},
		},
		caught: history.Duplicate,
	}, {
		name:   "producers never wait for followers",
		edits:  []edit{{replica + "backpressure.go", "if !p.reserveAtOnce(size) {", "if false {"}},
		caught: history.Overrun,
	}, {
		name:   "a voter refuses a candidate that it does not know as a voter",
		edits:  []edit{{"raftmeta/quorum/inbound.go", "q.ignoreMembership(request.Command)", ""}},
		caught: noElection,
		test:   "RandomMembership",
	}}
}

// deliveryMutants replicate soundly, and show consumers the wrong records.
func deliveryMutants() []mutant {
	const internal = "broker/internal/"
	return []mutant{{
		name:   "a fetch lists no aborted transactions",
		edits:  []edit{{internal + "replica/read.go", "r.Records != nil && reader.Isolation == ReadCommitted", "false"}},
		caught: history.AbortedRead,
	}, {
		name:   "stored batches are served unchecked",
		edits:  []edit{{"storage/read.go", "if slice != nil && mode != unchecked {", "if false {"}},
		caught: history.Phantom,
	}, {
		name:   "followers ignore the delay",
		edits:  []edit{{internal + "delay/tags.go", "e.delayed.Swap(delayed)", "e.delayed.Swap(false)"}},
		caught: history.Early,
	}, {
		name:   "a cancellation counts only in its own partition",
		edits:  []edit{{internal + "schedule/notice.go", ".order.before(n.order) {", ".order.before(n.order) && false {"}},
		caught: history.Revived,
	}, {
		name:   "a repeating timer fires for each time that it missed",
		edits:  []edit{{internal + "schedule/repeat.go", "dueMs + (missed+1)*rule.everyMs", "dueMs + (missed*0+1)*rule.everyMs"}},
		caught: history.CaughtUp,
	}, {
		name:   "a repeating timer ends once it has been copied forward",
		edits:  []edit{{internal + "schedule/state.go", "e.flags |= repeats", "e.flags |= 0"}},
		caught: history.Phantom,
	}, {
		name:   "a repeated delivery of a schedule is appended again",
		edits:  []edit{{"storage/producer/numbered.go", "<= last.Number", "< last.Number"}},
		caught: history.Duplicate,
	}, {
		name:   "a share acknowledgement succeeds before it is stored",
		edits:  []edit{{internal + "share/partition.go", "case stored >= version:", "case stored >= 0:"}},
		caught: history.Redelivered,
	}, {
		name:   "a locked record is stored as finished",
		edits:  []edit{{internal + "sharestate/window.go", "Available, r.deliveries-1", "Finished, 0"}},
		caught: history.Skipped,
	}, {
		name:   "a new leader puts the dead letters of an open batch into a new one",
		edits:  []edit{{internal + "sharestate/window.go", "inBatch: span.InBatch", "inBatch: false"}},
		caught: history.Duplicate,
	}, {
		name:   "a dead letter is dropped if its write fails",
		edits:  []edit{{internal + "share/letters.go", "header, letters)); err != nil", "header, letters)); false"}},
		caught: history.Skipped,
	}, {
		// It spares the internal topics, whose keys do not begin as those of the load do.
		name:   "compaction drops the newest record of a key",
		edits:  []edit{{"storage/cleaner/filter.go", "aborted || r.Key == nil ||", "aborted || r.Key == nil || r.Key[0] == 'k' ||"}},
		caught: history.Unseen,
	}}
}

// registryMutants break the schema registry's promises.
func registryMutants() []mutant {
	const registry = "broker/internal/registry/"
	return []mutant{{
		name:   "a registration is acknowledged before it is committed",
		edits:  []edit{{registry + "call.go", "c.shards.Do(", "c.shards.DoWithoutWait("}},
		caught: history.Lost,
		test:   "RacingRegistrations",
	}, {
		name:   "the highest schema ID is forgotten with its record",
		edits:  []edit{{registry + "apply.go", "maps.Equal(s.highestIDs, s.recordedIDs)", "maps.Equal(s.highestIDs, s.highestIDs)"}},
		caught: history.Duplicate,
		test:   "CompactionFreesNoSchemaID",
	}}
}

// staleMutants act on metadata that lacks an acknowledged change.
func staleMutants() []mutant {
	const internal = "broker/internal/"
	return []mutant{{
		name:   "a change is acknowledged before the other brokers have it",
		edits:  []edit{{internal + "api/forward.go", "h.Meta.Announce(ctx, index)", "_ = index"}},
		caught: history.Stale,
	}, {
		name:   "a broker that is behind answers at once",
		edits:  []edit{{internal + "api/stale.go", "h.Meta.Behind() && !req.Peer", "false"}},
		caught: history.Stale,
	}, {
		name:   "a share group's start is chosen without catching up",
		edits:  []edit{{internal + "share/store.go", "p.manager.opts.CatchUp(p.ctx)", "error(nil)"}},
		caught: history.Skipped,
	}}
}

// sickMutants leave a broker in charge that should not be.
func sickMutants() []mutant {
	return []mutant{{
		name:   "a sick broker keeps its partitions",
		edits:  []edit{{"raftmeta/controller/sickness.go", "if !slices.ContainsFunc(c.ISR, d.sick) {", "if true {"}},
		caught: history.Stalled,
	}, {
		name:   "a broker that no voter hears keeps its lease",
		edits:  []edit{{"raftmeta/liveness/broker_lease.go", "l.SessionOutlasts(0) && l.CutOffAt().IsZero()", "l.SessionOutlasts(0)"}},
		caught: twoLeaders,
		test:   "CutOffLeaderRefusesBeforeItIsReplaced",
	}, {
		name:   "a step of the clock is believed until the next heartbeat",
		edits:  []edit{{"internal/clock/clock.go", "if step.Abs() <=", "if v.confirmed || step.Abs() <="}},
		caught: history.Early,
	}}
}

// tieringMutants harm the bucket, or what is read from it.
func tieringMutants() []mutant {
	const remotelog, schedules = "internal/remotelog/", "EitherTier"
	return []mutant{{
		name:   "records leave the disk before they are uploaded",
		edits:  []edit{{"storage/remote.go", "min(rules.keepFrom, l.uploaded.End)", "min(rules.keepFrom)"}},
		caught: history.Lost, test: "CannotCommitItsUpload",
	}, {
		name:   "a footer lists no aborted transactions",
		edits:  []edit{{remotelog + "writer.go", "range aborts {", "range aborts[:0] {"}},
		caught: history.AbortedRead, test: schedules,
	}, {
		name:   "a sweep deletes what was uploaded after the oldest snapshot",
		edits:  []edit{{remotelog + "garbage.go", "return isSettled && !needed[file]", "return (isSettled || true) && !needed[file]"}},
		caught: lostObject, test: schedules,
	}, {
		name:   "a sweep leaves what a failed upload has written",
		edits:  []edit{{remotelog + "garbage.go", "name.Sequence <= oldest.Sequence ||", "name.Sequence < 0 ||"}},
		caught: orphan, test: schedules,
	}, {
		name: "a restore leaves out the tombstones of a compacted topic",
		edits: []edit{{remotelog + "refill.go", "local.AppendReplica(batches,", "local.AppendReplica(withoutTombstones(batches),"}, {
			remotelog + "refill.go", "func (refill *Refill) append(", dropTombstones + "func (refill *Refill) append(",
		}},
		caught: history.ReplicasDiffer, test: schedules,
	}}
}

// dropTombstones is source for a mutant.
const dropTombstones = `func withoutTombstones(batches []byte) (kept []byte) {
	for b := range batchesOf(batches) {
		b, _ = b.Filter(func(r batch.Record) bool { return r.Value != nil || r.Key[0] != 'k' }, -1)
		kept = append(kept, b...)
	}
	return kept
}
`

// Building and running every broken broker takes too long for make test. This part is quick, and tells whoever changes
// one of the edited lines that the edit must follow.
func TestMutantsStillApply(t *testing.T) {
	for _, m := range allMutants() {
		t.Run(m.name, func(t *testing.T) { m.overlay(t, t.TempDir()) })
	}
}

func allMutants() []mutant {
	return slices.Concat(mutants(), deliveryMutants(), registryMutants(), staleMutants(), sickMutants(), tieringMutants(), mirrorMutants())
}

// overlay writes the edited files and their list, and returns the list's path.
func (m mutant) overlay(t *testing.T, dir string) string {
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	replace := map[string]string{}
	for _, e := range m.edits {
		original, err := filepath.Abs(filepath.Join("..", "..", e.file))
		must(err)
		source, err := os.ReadFile(cmp.Or(replace[original], original))
		must(err)
		if n := strings.Count(string(source), e.old); n != 1 {
			t.Fatalf("%s has %q %d times; the edit must follow the code", e.file, e.old, n)
		}
		replace[original] = filepath.Join(dir, strings.ReplaceAll(e.file, "/", "_"))
		must(os.WriteFile(replace[original], []byte(strings.Replace(string(source), e.old, e.new, 1)), 0o600))
	}
	list, err := json.Marshal(map[string]any{"Replace": replace})
	must(err)
	path := filepath.Join(dir, "overlay.json")
	must(os.WriteFile(path, list, 0o600))
	return path
}
