// Package batch reads, checks and builds Kafka's record batches (magic 2, from KIP-98). A batch is the unit that producers
// send, the log stores and consumers fetch, and it is the same bytes in all three places. It is not a supported API.
//
// A batch is a header of 61 bytes followed by its records, which may be compressed. The CRC covers everything but the base
// offset, the length, the leader epoch, the magic and itself. A leader can therefore stamp a batch without reading it again.
//
// # Invariants
//
//   - Records are read in place, and nothing is allocated for a record.
//   - No input causes a panic in a function that returns an error, and no batch expands beyond MaxDecompressedSize.
//   - The codecs start no goroutines.
//
// Two semaphores in codec.go bound the memory that Validate uses to decompress. A goroutine holds at most one of them, and
// only while it computes, so there is no lock order.
//
// Read batch.go first for the header, then record.go for the records, and validate.go for what a Produce request must pass.
package batch
