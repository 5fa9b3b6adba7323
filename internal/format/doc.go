// Package format says which format level allows each thing that Klamm stores or sends to another broker. It is not a
// supported API.
//
// A cluster has one finalized level, which is the feature klamm.format.version. A new cluster starts at the newest level. An
// upgraded one keeps its level until the operator raises it. Until then it writes nothing that the earlier release cannot
// read, so it can still roll back.
//
// # Invariants
//
//   - A writer asks Level.Allows or Level.Require before it uses an Item above the oldest level.
//   - A reader takes everything in the table, whatever the level.
//   - An item's level never changes once it has been released.
//
// The package takes no locks. Read table.go first: a new stored record, peer request or private tag starts as a row there.
package format
