package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/klamm-mq/klamm/storage/vfs"
)

// restartFloor does the work on files that a restart in manyPartitions needs, and nothing else: it has no client and no metadata.
// It makes durable what a killed process left, reads each log's topic ID, list of files and length, and then appends to each.
func restartFloor(_ context.Context, t *trial, count int) (f figures, err error) {
	root, err := os.MkdirTemp(t.disk, "floor-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(root)) }()

	dirs := make([]string, t.scaled(count))
	for i := range dirs {
		dirs[i] = filepath.Join(root, fmt.Sprint("topic-", i))
	}
	eachLog := func(work func(dir, idPath, logPath string) error) error {
		const workers = 8
		return inParallel(workers, func(worker int) (err error) {
			for i := worker; i < len(dirs) && err == nil; i += workers {
				err = work(dirs[i], filepath.Join(dirs[i], "id"), filepath.Join(dirs[i], "log"))
			}
			return err
		})
	}

	disk, data := vfs.OS(), randomBytes(170)
	err = eachLog(func(dir, idPath, logPath string) error {
		return errors.Join(disk.MkdirAll(dir), vfs.WriteFile(disk, idPath, data), vfs.WriteFile(disk, logPath, data))
	})
	if err != nil {
		return nil, err
	}

	start := time.Now()
	err = inParallel(2, func(task int) error {
		if task == 0 {
			return disk.Sync(dirs...)
		}
		return eachLog(func(dir, idPath, logPath string) error {
			_, idErr := vfs.ReadFile(disk, idPath)
			_, listErr := disk.ReadDir(dir)
			_, sizeErr := disk.Size(logPath)
			return errors.Join(idErr, listErr, sizeErr)
		})
	})
	if err != nil {
		return nil, err
	}
	err = eachLog(func(_, _, logPath string) error {
		file, err := disk.Open(logPath)
		if err != nil {
			return err
		}
		_, err = file.WriteAt(data, int64(len(data)))
		return errors.Join(err, file.Close())
	})
	return figures{restart: millis(time.Since(start))}, err
}
