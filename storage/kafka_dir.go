package storage

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/klamm-mq/klamm/storage/manifest"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// This file is about a broker that is given Kafka's data directory, as when it takes the place of a Kafka image.

const (
	// DirInKafkas is where an adopted data directory can lie inside Kafka's own, as it must on a container's only volume. Kafka
	// refuses to start beside a directory that is no partition's, but passes over every partition of its metadata topic.
	DirInKafkas = "__cluster_metadata-1"

	// kafkaIdentityFile marks a directory as Kafka's.
	kafkaIdentityFile = "meta.properties"
	// kafkaStopFile is Kafka's mark of a clean stop. From Kafka 3.7 on it holds the broker epoch, which differs for each run.
	kafkaStopFile = ".kafka_cleanshutdown"
	// adoptedStopFile is the copy of that mark which a directory inside Kafka's keeps.
	adoptedStopFile = "adopted-stop"
)

// ResolveDir returns the data directory that a broker uses when it is given dir. That is dir itself, unless it has an adoption
// inside it. If Kafka has run since the adoption, each of the two may have records that the other lacks, and the operator must choose.
func ResolveDir(fsys vfs.FS, dir string) (string, error) {
	inner := filepath.Join(dir, DirInKafkas)
	if !hasFile(fsys, inner, manifest.IdentityFile) {
		return dir, nil
	}
	if !hasFile(fsys, dir, kafkaIdentityFile) || !hasFile(fsys, inner, adoptedStopFile) {
		return inner, nil
	}

	then, err := vfs.ReadFile(fsys, filepath.Join(inner, adoptedStopFile))
	if err != nil {
		return "", err
	}
	now, err := vfs.ReadFile(fsys, filepath.Join(dir, kafkaStopFile))
	if errors.Is(err, fs.ErrNotExist) || err == nil && !bytes.Equal(then, now) {
		return "", fmt.Errorf("cannot use data directory %[1]s: Kafka has run on it since it was adopted. To go on with Klamm's data, "+
			"set log.dirs to %[2]s. To go on with Kafka's, delete %[2]s and run: %[3]s", dir, inner, AdoptCommand(dir))
	}
	return inner, err
}

func hasFile(fsys vfs.FS, dir, name string) bool {
	_, err := fsys.Size(filepath.Join(dir, name))
	return err == nil
}

// noteKafkasStop lets ResolveDir tell whether Kafka has run since now, if the store lies inside Kafka's directory.
func (s *Store) noteKafkasStop() error {
	outer := filepath.Dir(s.dir)
	if filepath.Base(s.dir) != DirInKafkas || !hasFile(s.fs, outer, kafkaStopFile) {
		return nil
	}
	stop, err := vfs.ReadFile(s.fs, filepath.Join(outer, kafkaStopFile))
	if err != nil {
		return err
	}
	return s.replaceFile(s.path(adoptedStopFile), stop)
}

// AdoptCommand returns the command that adopts Kafka's directory into itself. It needs no shell, unless the path does.
func AdoptCommand(dir string) string {
	return fmt.Sprintf("klamm adopt %s --data %s --link", QuotePath(dir), QuotePath(filepath.Join(dir, DirInKafkas)))
}

// QuotePath returns a path as one word of a command line.
func QuotePath(path string) string {
	if !strings.ContainsAny(path, " \t\n\"'\\$`&|;<>()*?[]{}#~!") {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
