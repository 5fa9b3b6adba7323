package tier

import (
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/vfs"
)

func TestSchemasAreUploadedAtOnceAndGroupOffsetsWithEachSnapshot(t *testing.T) {
	store, err := storage.Open(storage.Options{FS: vfs.NewMem(), Dir: "/data", Config: config.Defaults})
	if err != nil {
		t.Fatal(err)
	}
	p, cfg := &partition{m: &Manager{Options: Options{Config: config.Defaults}}}, config.Defaults().Topic(nil)
	var id byte
	for topic, want := range map[string]time.Duration{config.SchemasTopic: 0, systopic.Offsets: time.Minute, "orders": 5 * time.Minute} {
		id++
		log := store.Log(storage.ID{Topic: topic, TopicID: [16]byte{id}}, cfg)
		if age, _, _ := p.uploadLimits(state{cfg: cfg, log: log}); age != want {
			t.Errorf("%s is uploaded after %v, want %v", topic, age, want)
		}
	}
	if err := store.Close(-1); err != nil {
		t.Error(err)
	}
}
