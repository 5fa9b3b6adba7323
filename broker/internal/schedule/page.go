package schedule

const pageEntries = 4096

// page holds up to pageEntries entries. Full-sized pages lie outside Go's heap
// where they can: the collector lets garbage grow to the size of all that is
// live, which would double the cost of a pending record.
type page struct {
	entries []entry
	mapping []byte // nil if entries is on the heap
}
