package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// memoryCgroup is a cgroup that holds one broker for the length of a trial, to cap its page cache.
// What the broker had allocated before stays charged to the cgroup that it came from.
type memoryCgroup struct {
	dir, origin string // origin is the benchmark's own cgroup, to which the broker returns.
	pid         string

	// The two versions of cgroups have different names for the file of the limit, and for the line of memory.stat that counts the heap.
	limitFile, heapStat string
}

// enterMemoryCgroup moves a process into a new cgroup that has no limit yet. The caller closes it.
func enterMemoryCgroup(pid int) (*memoryCgroup, error) {
	g := &memoryCgroup{pid: strconv.Itoa(pid)}
	parent, err := g.findParent()
	if err == nil {
		g.dir, err = os.MkdirTemp(parent, "klamm-bench-")
	}
	if err != nil {
		return nil, fmt.Errorf("make a memory cgroup, which needs root, and the memory controller writable under /sys/fs/cgroup: %w", err)
	}
	if err := g.moveTo(g.dir); err != nil {
		return nil, errors.Join(fmt.Errorf("move the broker into a cgroup, which needs root: %w", err), os.Remove(g.dir))
	}
	return g, nil
}

// findParent returns the directory in which to make the cgroup, and fills in what depends on the version; see cgroups(7).
func (g *memoryCgroup) findParent() (string, error) {
	const root = "/sys/fs/cgroup"
	text, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	for entry := range strings.Lines(string(text)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(entry), ":")
		controllers, path, _ := strings.Cut(rest, ":")
		switch controllers {
		case "memory":
			g.origin, g.limitFile, g.heapStat = filepath.Join(root, "memory", path), "memory.limit_in_bytes", "rss"
			return g.origin, nil
		case "":
			g.origin, g.limitFile, g.heapStat = filepath.Join(root, path), "memory.max", "anon"
		}
	}

	// In version 2 a cgroup that holds processes cannot give its children a controller, so the nearest one that does is taken.
	for dir := g.origin; strings.HasPrefix(dir, root); dir = filepath.Dir(dir) {
		controllers, err := readWords(dir, "cgroup.subtree_control")
		if err != nil || slices.Contains(controllers, "memory") {
			return dir, err
		}
	}
	return "", errors.New("no cgroup gives its children the memory controller")
}

func readWords(dir, name string) ([]string, error) {
	text, err := os.ReadFile(filepath.Join(dir, name))
	return strings.Fields(string(text)), err
}

func (g *memoryCgroup) moveTo(dir string) error {
	return os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(g.pid), 0)
}

// capPageCache sets the limit to size above what the heap takes now. One fixed limit would leave less cache to the larger heap.
func (g *memoryCgroup) capPageCache(size int64) error {
	stats, err := readWords(g.dir, "memory.stat")
	if err != nil {
		return err
	}
	at := slices.Index(stats, g.heapStat)
	if at < 0 {
		return fmt.Errorf("the memory.stat of %s has no %s", g.dir, g.heapStat)
	}
	heap, err := strconv.ParseInt(stats[at+1], 10, 64)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(g.dir, g.limitFile), strconv.AppendInt(nil, heap+size, 10), 0)
}

// close moves the broker back, unless it has ended, and removes the cgroup.
func (g *memoryCgroup) close() error {
	moveErr := g.moveTo(g.origin)
	if err := os.Remove(g.dir); err != nil {
		return errors.Join(moveErr, err)
	}
	return nil
}
