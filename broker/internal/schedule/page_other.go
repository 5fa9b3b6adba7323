//go:build !unix

package schedule

func newPage() page { return page{entries: make([]entry, 0, pageEntries)} }

func (page) free() {}
