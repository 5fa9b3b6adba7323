package config

import (
	"fmt"
	"path/filepath"
	"strings"
)

// CheckCordonedDirs fails unless a value of cordoned.log.dirs is empty, is *, or names the broker's data directory.
func (b *Broker) CheckCordonedDirs(value string) error {
	dirs := splitList(strings.TrimSpace(value))
	if len(dirs) == 1 && dirs[0] == "*" {
		return nil
	}
	for _, dir := range dirs {
		if filepath.Clean(dir) != filepath.Clean(b.LogDir) {
			return fmt.Errorf("cordoned.log.dirs must be * alone or the data directory, %q, and not %.200q", b.LogDir, dir)
		}
	}
	return nil
}
