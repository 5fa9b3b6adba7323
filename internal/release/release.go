// Package release names the build. It is not a supported API.
package release

import "runtime/debug"

// name is set by the linker in `make build`, and never written afterwards.
var name string

// Name returns the release, such as a tag or a commit. A build made without the Makefile falls back on the version that the
// Go toolchain recorded.
func Name() string {
	if name != "" {
		return name
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
