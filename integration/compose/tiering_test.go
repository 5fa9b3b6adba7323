//go:build compose

package compose

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/integration/minio"
	"github.com/klamm-mq/klamm/internal/retry"
)

// testTiering reads records back that only the store of deploy/tiering has.
func testTiering(s stack) {
	s.file = "deploy/tiering/docker-compose.yml"
	if s.docker.Own() {
		s.importStore()
	}
	s.removeAtEnd()
	s.do("up", "--wait", "--no-build")
	s.fromHost("produce", outside, 0, recordsPerStep)
	s.do("exec", "-T", "klamm-1", "klamm", "topic", "alter", "numbers",
		"--set", "remote.storage.enable=true", "--set", "local.retention.ms=1")
	s.awaitEmptyLogs()
	s.fromHost("consume", outside, 0, recordsPerStep)
}

// importStore makes a stand-in for the store's image, under the name that the file gives.
func (s *stack) importStore() {
	images := strings.Fields(s.do("config", "--images"))
	store := slices.IndexFunc(images, func(name string) bool { return strings.HasPrefix(name, "minio/") })
	if store < 0 {
		s.Fatalf("none of the images %v is MinIO's", images)
	}
	program, err := minio.Binary()
	must(s.T, err)
	must(s.T, s.docker.StandInWith(images[store], program))
}

func (s *stack) awaitEmptyLogs() {
	type partition struct {
		End    int64 `json:"end_offset"`
		Remote struct {
			LocalStart int64 `json:"local_start_offset"`
		}
	}
	ctx, cancel := context.WithTimeout(s.Context(), time.Minute)
	defer cancel()
	for {
		var topic struct{ Partitions []partition }
		described := s.do("exec", "-T", "klamm-1", "klamm", "topic", "describe", "numbers", "--json")
		must(s.T, json.Unmarshal([]byte(described), &topic))
		hasLocalRecords := func(p partition) bool { return p.End == 0 || p.Remote.LocalStart < p.End }
		if len(topic.Partitions) > 0 && !slices.ContainsFunc(topic.Partitions, hasLocalRecords) {
			return
		}
		if !retry.Sleep(ctx, nil, 250*time.Millisecond) {
			s.Fatalf("the leaders still have records: %s", described)
		}
	}
}
