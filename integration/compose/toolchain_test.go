//go:build compose

package compose

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// importToolchain makes a stand-in for the golang image, which the test's own
// engine has no network to pull. It holds this machine's Go, the modules, and
// the packages already compiled, each at the path that it has here.
func (e *engine) importToolchain() (buildFlags []string) {
	goEnv := strings.Split(e.run("go", "env", "GOROOT", "GOMODCACHE", "GOCACHE"), "\n")
	goRoot, modules, cache := goEnv[0], filepath.Join(goEnv[1], "cache", "download"), goEnv[2]
	files := slices.Concat(e.moduleFiles(modules), e.compiledFiles(cache))
	for _, part := range []string{"VERSION", "go.env", "bin/go", "pkg", "lib"} {
		files = append(files, filepath.Join(goRoot, part))
	}
	sources, err := filepath.Glob(filepath.Join(goRoot, "src", "*"))
	must(e.T, err)
	files = append(files, slices.DeleteFunc(sources, func(path string) bool { return filepath.Base(path) == "cmd" })...)

	buildFlags, err = e.docker.StandIns(files, []string{
		"PATH=" + goRoot + "/bin:/usr/bin", "GOPROXY=file://" + modules, "GOCACHE=" + cache, "GOPATH=/go", "TMPDIR=/go",
	})
	must(e.T, err)
	return buildFlags
}

// moduleFiles returns what go mod download reads from a proxy, whose layout the download cache shares.
func (e *engine) moduleFiles(downloads string) (files []string) {
	for line := range strings.Lines(e.run("go", "mod", "download", "-json")) {
		if _, path, found := strings.Cut(line, `"`+downloads); found {
			files = append(files, downloads+strings.TrimRight(path, "\",\n"))
		}
	}
	// It also reads the go.mod of versions that lost to later ones.
	sums, err := os.ReadFile(filepath.Join(root, "go.sum"))
	must(e.T, err)
	for line := range strings.Lines(string(sums)) {
		fields := strings.Fields(line)
		if version, found := strings.CutSuffix(fields[1], "/go.mod"); found {
			path := filepath.Join(downloads, escapeCapitals(fields[0]), "@v", version+".mod")
			if _, err := os.Stat(path); err == nil && !slices.Contains(files, path) {
				files = append(files, path)
			}
		}
	}
	return files
}

func escapeCapitals(module string) string {
	for c := 'A'; c <= 'Z'; c++ {
		module = strings.ReplaceAll(module, string(c), "!"+strings.ToLower(string(c)))
	}
	return module
}

// compiledFiles returns the build cache's entries for the broker's packages: each
// output, and the index entries that name it. Any that are missed get compiled again.
func (e *engine) compiledFiles(cache string) (files []string) {
	outputs := map[string]bool{}
	exports := e.run("env", "CGO_ENABLED=0", "go", "list", "-trimpath", "-pgo", "cmd/klamm/klamm.pgo",
		"-deps", "-export", "-f", "{{.Export}}", "./cmd/klamm")
	for _, path := range strings.Fields(exports) {
		files, outputs[strings.TrimSuffix(filepath.Base(path), "-d")] = append(files, path), true
	}
	entries, err := filepath.Glob(filepath.Join(cache, "??", "*-a"))
	must(e.T, err)
	for _, path := range entries {
		entry, _ := os.ReadFile(path) // the cache may be trimmed meanwhile
		if fields := strings.Fields(string(entry)); len(fields) > 2 && outputs[fields[2]] {
			files = append(files, path)
		}
	}
	return files
}
