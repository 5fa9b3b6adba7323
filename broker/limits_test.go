package broker

import (
	"net"
	"net/http"
	"testing"
	"time"
)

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

func TestIdleHTTPConnectionsDoNotLockOutHealthChecks(t *testing.T) {
	b, err := Start(Config{DataDir: t.TempDir(), Listen: "127.0.0.1:0", HTTP: "127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Abort()
	// Were none closed, the check would wait for three rounds of the server's ReadTimeout, of 10 s each.
	for range 3 * b.fileShares().http {
		conn, err := net.Dial("tcp", b.HTTPAddr())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
	}

	client := http.Client{Timeout: 15 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get("http://" + b.HTTPAddr() + "/healthz")
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		t.Errorf("/healthz answers %s", resp.Status)
	}
}
