// Package image holds the cluster's metadata: the records of the Raft log, and the Image that results from applying them.
// It is what Kafka calls the MetadataImage. It is not a supported API.
//
// The controller decides on a list of Records, which Raft commits as one Command. Every node calls Image.Apply on each
// command and publishes the result on a Feed, from which the rest of the broker reads.
//
// # Invariants
//
//   - An Image and everything reachable from it is immutable, so it is read without locks. Callers must not change the
//     slices and maps that it returns.
//   - Applying a command makes a new Image that shares whatever did not change. Its cost follows the size of the change,
//     and so does the cost of comparing two images.
//   - Applying is deterministic. It depends on no clock, random number or local setting, so all nodes agree.
//   - Every stored record has a kind and a version. Readers take every version that they know, and CheckFormatLevel keeps
//     the controller from writing one above the cluster's finalized format level.
//
// The package takes no locks, so there is no lock order.
//
// Read image.go first, then records.go and apply.go. To add a field to a record, see versions.go.
package image
