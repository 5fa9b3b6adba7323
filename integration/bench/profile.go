package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"github.com/klamm-mq/klamm/integration/process"
)

// profilerUser takes the profiles of a secured cluster.
const profilerUser = "profiler"

// samplingSource is added to cmd/klamm for -profile. Go's mutex and block profiles stay empty unless the program turns them on.
const samplingSource = `package main

import "runtime"

func init() {
	runtime.SetMutexProfileFraction(10)
	runtime.SetBlockProfileRate(1_000_000)
}
`

// buildWithSampling builds this checkout with samplingSource, and leaves the source tree as it is.
func buildWithSampling() (string, error) {
	root, err := process.Checkout()
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp("", "klamm-bench-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)

	source, overlay := filepath.Join(dir, "sampling.go"), filepath.Join(dir, "overlay.json")
	added := filepath.Join(root, "cmd", "klamm", "bench_sampling.go")
	text, err := json.Marshal(map[string]any{"Replace": map[string]string{added: source}})
	if err := errors.Join(err, os.WriteFile(source, []byte(samplingSource), 0o600), os.WriteFile(overlay, text, 0o600)); err != nil {
		return "", err
	}
	return process.Build("klamm-sampling", "-overlay", overlay)
}

func (s *system) isProfiled() bool { return s.name == klamm && s.profile != "" }

// startProfiles starts to profile every node, if -profile asks for it. The files are whole once stop returns.
func (t *trial) startProfiles(ctx context.Context) (stop func() error, err error) {
	if !t.isProfiled() {
		return func() error { return nil }, nil
	}
	if err := os.MkdirAll(t.profile, 0o750); err != nil {
		return nil, err
	}
	if t.profiles == nil {
		t.profiles = map[string]int{}
	}
	t.profiles[t.rowName]++

	stops := make([]func() error, len(t.Nodes))
	for i, n := range t.Nodes {
		prefix := filepath.Join(t.profile, fmt.Sprintf("%s-%d-node%d", t.rowName, t.profiles[t.rowName], n.ID))
		stops[i], err = t.profileNode(ctx, n.HTTPAddr, prefix)
		if err != nil {
			return nil, err
		}
	}
	return func() error { return inParallel(len(stops), func(i int) error { return stops[i]() }) }, nil
}

// profileNode starts one node's profiles. Those of waits count from the broker's start, so each is saved twice, for pprof's -base.
func (s *system) profileNode(ctx context.Context, addr, prefix string) (stop func() error, err error) {
	saveWaits := func(suffix string) error {
		for _, kind := range []string{"mutex", "block"} {
			w, err := s.requestProfile(ctx, addr, kind)
			if err != nil {
				return err
			}
			if err := saveProfile(w, prefix+"."+kind+suffix); err != nil {
				return err
			}
		}
		return nil
	}
	if err := saveWaits("-base"); err != nil {
		return nil, err
	}

	// The window's length is not always known. The handler ends its profile early, and still sends it, once the client stops writing.
	cpuConn, err := s.requestProfile(ctx, addr, "profile?seconds=3600")
	if err != nil {
		return nil, err
	}
	return func() error {
		return errors.Join(cpuConn.Conn.(*net.TCPConn).CloseWrite(), saveProfile(cpuConn, prefix+".cpu"), saveWaits(""))
	}, nil
}

func (s *system) requestProfile(ctx context.Context, addr, name string) (*rawConn, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+"/debug/pprof/"+name, nil)
	if err != nil {
		return nil, err
	}
	if s.profilerPassword != "" {
		req.SetBasicAuth(profilerUser, s.profilerPassword)
	}

	w, err := dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	if err := req.Write(w); err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

// saveProfile writes the answer to requestProfile to a file, and closes the connection.
func saveProfile(w *rawConn, path string) error {
	defer w.close()
	resp, err := http.ReadResponse(bufio.NewReader(w), nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()

	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("take the profile %s: %s: %s", path, resp.Status, body)
	}
	return os.WriteFile(path, body, 0o644)
}
