package vfs

func (osFS) Sync(paths ...string) error { return syncEach(paths) }

// DropCache does nothing: Darwin has no call that evicts one file's pages.
func (f *osFile) DropCache() error { return nil }
