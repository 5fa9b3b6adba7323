//go:build compose

package compose

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

func owner() string { return fmt.Sprintf("%d:%d", os.Getuid(), os.Getgid()) }

func testDropIn(s stack) {
	const records = 60
	disk := s.TempDir()
	must(s.T, os.Mkdir(filepath.Join(disk, "lost+found"), 0))
	s.project, s.file = project+"-drop-in", "integration/compose/testdata/drop-in.yml"
	s.docker.Env = slices.Concat(s.docker.Env, []string{"FRESH_DISK=" + disk, "OWNER=" + owner()})
	s.removeAtEnd()
	s.do("up", "--wait")
	for outside, inside := range map[string]string{
		"19101": "apache:19092", "19111": "trio-3:19092", "19102": "bitnami:9092", "19103": "confluent:29092", "19104": "bare:9092",
		"19105": "", "19106": "",
	} {
		s.fromHost("produce", "127.0.0.1:"+outside, 0, records)
		if inside != "" {
			s.fromContainer("consume", inside, 0, records)
		} else {
			s.fromHost("consume", "127.0.0.1:"+outside, 0, records)
		}
	}
	s.logs("confluent", "zookeeper", 1)
	s.logs("bare", `"level":"warn"`, 1)
	s.logs("bare", "no authentication", 1)
	s.logs("apache", "advertised.listeners", 0)
	for service, id := range map[string]string{
		"trio-2:/tmp/kraft-combined-logs": "dHJpby1jbHVzdGVyLWlkMQ", "bitnami:/bitnami/kafka/data": "Yml0bmFtaS1jbHVzdGVyMQ",
	} {
		path := filepath.Join(s.TempDir(), "meta")
		s.do("cp", service+"/klamm.meta", path)
		if text, err := os.ReadFile(path); !strings.Contains(string(text), id) {
			s.Errorf("%s is not of cluster %s: %q, %v", service, id, text, err)
		}
	}

	// New containers find the data in the volumes that the other images use.
	s.do("up", "--wait", "--force-recreate", "--renew-anon-volumes", "bitnami", "confluent")
	s.fromHost("consume", "127.0.0.1:19102", 0, records)
	s.fromHost("consume", "127.0.0.1:19103", 0, records)
}

// logs checks how many lines of a service's log have the text.
func (s *stack) logs(service, text string, want int) {
	s.Helper()
	lines := slices.Collect(strings.Lines(s.do("logs", service)))
	if got := slices.DeleteFunc(lines, func(line string) bool { return !strings.Contains(line, text) }); len(got) != want {
		s.Errorf("want %d lines with %q in the log of %s, got %q", want, text, service, got)
	}
}

func testRefusals(s stack) {
	kafkaData := s.TempDir()
	must(s.T, os.WriteFile(filepath.Join(kafkaData, "meta.properties"), []byte("version=1\nnode.id=1\n"), 0o600))
	for want, options := range map[string][]string{
		"klamm adopt /var/lib": {"--user", owner(), "--volume", kafkaData + ":/var/lib/kafka/data"},
		"advertised.listeners": {"--env", "KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://0.0.0.0:9092"},
		"process.roles":        {"--env", "KAFKA_PROCESS_ROLES=controller"},
	} {
		_, err := s.docker.Run(slices.Concat([]string{"docker", "run", "--rm", "--network", "none"}, options, []string{image})...)
		if err == nil || !strings.Contains(err.Error(), want) {
			s.Errorf("%v: want a refusal that names %s, got %v", options, want, err)
		}
	}
	if entries, err := os.ReadDir(kafkaData); len(entries) != 1 {
		s.Errorf("Kafka's directory now holds %v (%v)", entries, err)
	}
}
