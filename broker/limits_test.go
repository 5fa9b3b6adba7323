package broker

import "testing"

func TestOpenFilesAreSharedOut(t *testing.T) {
	for files, want := range map[int]fileShares{
		256:     {logs: 85, http: 16, clients: 91},
		1024:    {logs: 341, http: 64, clients: 363},
		4096:    {logs: 1365, http: 256, clients: 1963},
		1 << 20: {logs: 4096, http: 256, clients: 1<<20 - 4096 - 256 - 512},
	} {
		if got := shareFiles(files, 4096); got != want {
			t.Errorf("of %d files: got %+v, want %+v", files, got, want)
		}
	}
}
