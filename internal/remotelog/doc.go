// Package remotelog is the part of a partition's log that lies in a bucket: the names and bytes of its objects, and how they are
// written, read and found to be garbage. When any of that happens is for package tier and package replica to decide.
// docs/storage-format.md describes the objects. It is not a supported API.
//
// The metadata has one pointer for each partition, which names a manifest. That lists objects, the older ones by way of pages. An
// object is blocks of unchanged batches and then a footer, which lists the blocks and the aborted transactions.
//
// # Invariants
//
//   - No key is written twice, so whatever has been read can be kept for as long as there is room.
//   - An object counts only once a committed pointer leads to it. One that a pointer no longer leads to is never listed again.
//   - A footer lists every aborted transaction that overlaps its object, so a read needs no other object.
//   - A block passes its checksum when it is downloaded, and each batch its own whenever it is served from a file.
//   - A buffer is filled again, or given back, only when its block has left the cache and no slice holds it.
//
// # Locks
//
// Reader.mu and a block's mutex guard memory only, and are leaves. A block's file is opened and closed under a one-slot channel.
//
// Read manifest.go first, then writer.go and read.go. read_ahead.go says what is downloaded early, cache.go and block.go keep what was
// downloaded, and garbage.go says what may leave the bucket.
package remotelog
