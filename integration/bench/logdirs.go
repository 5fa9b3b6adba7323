package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// copyIdentity formats a further log directory of a Kafka node. It leaves out the directory's ID, and Kafka makes a new one at its start.
func copyIdentity(from, to string) error {
	const name = "meta.properties"
	text, err := os.ReadFile(filepath.Join(from, name))
	if err != nil {
		return err
	}
	if err := os.Mkdir(to, 0o750); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(to, name), regexp.MustCompile(`directory\.id=.*\n`).ReplaceAll(text, nil), 0o600)
}

// chooseLogDir tells Kafka which log directory a topic that does not exist yet is to have.
func (t *trial) chooseLogDir(ctx context.Context, topic string, partitions int) error {
	if t.tmpfsDir == "" {
		return nil
	}
	wanted := kmsg.AlterReplicaLogDirsRequestDirTopic{Topic: topic}
	for p := range int32(partitions) {
		wanted.Partitions = append(wanted.Partitions, p)
	}

	for _, n := range t.Nodes {
		req := &kmsg.AlterReplicaLogDirsRequest{Version: 2, Dirs: []kmsg.AlterReplicaLogDirsRequestDir{
			{Dir: t.logDir(n, t.onDisk), Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{wanted}},
		}}
		// Kafka answers that there is no such replica, and remembers the choice.
		if _, err := ask(ctx, n.Addr, req); err != nil {
			return err
		}
	}
	return nil
}

// checkLogDir fails if Kafka has put any of a topic on the wrong medium.
func (t *trial) checkLogDir(topic string) error {
	if t.tmpfsDir == "" {
		return nil
	}
	for _, n := range t.Nodes {
		if stray, _ := filepath.Glob(filepath.Join(t.logDir(n, !t.onDisk), topic+"-*")); len(stray) > 0 {
			return fmt.Errorf("%s is in the wrong log directory", stray[0])
		}
	}
	return nil
}
