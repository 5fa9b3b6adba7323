package sharestate

// Letters is how far a window has got with its dead records.
//
// Their letters go out in batches, of which at most one is open. A batch is stored before it is sent, so every leader sends the
// same records to the same partition under the same number, and the target drops all but the first.
type Letters struct {
	// Written and Dropped count the dead records that were finished with a letter and without one.
	Written, Dropped int64
	// Batch is the newest one. It is open while any record is in it.
	Batch Batch
}

// Batch identifies a batch of dead letters to its target.
type Batch struct {
	ProducerID int64 // It is 0 before the first batch.
	Number     int64
	TopicID    [16]byte
	Partition  int32
	Copies     bool // The target may have copies of the records.
}

// DeadRecord is a record that is Rejected or Exhausted.
type DeadRecord struct {
	Offset     int64
	Deliveries int16
	Cause      State
}

// Dead returns how many records are dead, those of the open batch included.
func (w *Window) Dead() int { return w.dead }

// Batch returns the newest batch, and its records if it is open.
func (w *Window) Batch() (Batch, []DeadRecord) { return w.letters.Batch, w.listDead(true) }

// Unbatched returns the dead records that are not in the open batch.
func (w *Window) Unbatched() []DeadRecord { return w.listDead(false) }

func (w *Window) listDead(inBatch bool) (list []DeadRecord) {
	for i, r := range w.records {
		if r.state.dead() && r.inBatch == inBatch {
			list = append(list, DeadRecord{Offset: w.start + int64(i), Deliveries: r.deliveries, Cause: r.state})
		}
	}
	return list
}

// OpenBatch puts some of the records that Unbatched returned into a new batch. No other may be open.
func (w *Window) OpenBatch(b Batch, records []DeadRecord) {
	w.letters.Batch = b
	for _, r := range records {
		w.records[r.Offset-w.start].inBatch = true
	}
}

// FinishBatch finishes the records of the open batch, which its target has committed.
func (w *Window) FinishBatch() { w.letters.Written += int64(len(w.finishDead(true))) }

// AbandonBatch closes the open batch and leaves its records dead. Only the deletion of its target makes that safe.
func (w *Window) AbandonBatch() {
	for i := range w.records {
		w.records[i].inBatch = false
	}
}

// DropUnbatched finishes the dead records that are not in the open batch, without letters, and returns them.
func (w *Window) DropUnbatched() []DeadRecord {
	dropped := w.finishDead(false)
	w.letters.Dropped += int64(len(dropped))
	return dropped
}

func (w *Window) finishDead(inBatch bool) []DeadRecord {
	list := w.listDead(inBatch)
	for _, r := range list {
		w.records[r.Offset-w.start] = record{state: Finished}
	}
	w.dead -= len(list)
	w.trim()
	return list
}
