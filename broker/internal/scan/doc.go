// Package scan serves Search: it looks through the logs that this broker leads for records that match a filter. A call scans a
// bounded part and returns cursors, and the package remembers nothing of it. So a search streams, stops when its client stops
// asking, and goes on with another leader.
//
// These invariants hold:
//   - A scan sees what a consumer would: nothing above the high watermark, nothing that a delay holds back, and no batch that has
//     not passed the checks of a fetch, its CRC among them.
//   - A returned cursor has passed exactly the records that were judged, and every match among those is in the reply.
//   - All searches together read one slice of one log at a time, and hold one decompressed batch. While the broker takes writes they
//     rest for as long as they work, and so take at most half of one core. They take none of the slots that producers' batches are
//     decompressed in.
//
// A record with a schema is searched as the JSON that it stands for, if the caller may see that schema. While the registry does not
// answer, the cursor stays at such a record.
//
// The only locks are a user's turn and then Service.turn, channels that are held across a read and its rest. The package has no
// goroutine.
//
// Read service.go first, then partition.go for one cursor's turn, and match.go for the filter.
package scan
