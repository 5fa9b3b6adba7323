// Package segment reads and describes one segment of a log: a file of Kafka's record batches, with an index of offsets and
// times, and an index of aborted transactions. It knows nothing of the segments before and after it. Read segment.go first,
// and then view.go. docs/storage-format.md describes the files. It is not a supported API.
//
// # Invariants
//
//   - A Segment in memory is the authority on what its files should hold. Whatever a read finds that disagrees with it is a
//     Fault, and is never returned as data.
//   - A batch's CRC leaves out its length, base offset and leader epoch. Those are checked against the batch before it,
//     against the index's OffsetSum where compaction has left gaps, and against the log's history of epochs.
//   - The indexes follow from the batches, so a bad index is rebuilt and costs no record.
//
// # Locks
//
// The package takes no lock of its own. The log's mutex guards a Segment, whose methods do no I/O, except that Base, File and
// Path never change and need no lock. A View is a copy, taken under that mutex, and does its I/O with no lock held.
package segment
