// Package find is the client's side of Search, for the CLI and the console. It reads the conditions that a user has typed, repeats
// the call on each partition's leader until the search is done, and reads a large record piece by piece. It is not a supported API.
//
// A cursor moves only with the reply that holds its matches, and a call changes nothing on the broker. So a call that fails is
// simply made again, perhaps to another leader, and no match is missed or repeated.
//
// A Search is for one goroutine, and the package takes no locks. Read search.go first.
package find
