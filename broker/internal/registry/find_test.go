package registry

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/schema"
	"github.com/klamm-mq/klamm/protocol/private"
)

func TestAGUIDCountsOnlyInTheContextThatIsAskedFor(t *testing.T) {
	f := newFixture(t, stored("unrelated", 1, 1, `"int"`), stored(":.other:t-value", 1, 1, `"int"`))
	id := schema.ID{GUID: newVersion(versionKey{"s", 1}.recordKey(), schemaValue{content: content{Text: `"int"`}}).guid}
	cache := schema.NewCache(f.service)
	for name, want := range map[string]bool{".": false, ".other": true, "": true} {
		entry, err := cache.Get(t.Context(), schema.Use{ID: id, Topic: "t", Part: schema.Value, Context: name})
		if err != nil || entry.In("t-value") != want {
			t.Errorf("in the context %q: got %+v, %v", name, entry, err)
		}
	}
	if _, err := cache.Get(t.Context(), schema.Use{ID: id, Context: ".third"}); !errors.Is(err, schema.ErrNotFound) {
		t.Errorf("in a context without the schema: got %v", err)
	}
}

func TestABrokerThatCannotAskTheControllerDoesNotCallTheRegistryEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.service.opts.CatchUp = func(context.Context) error { return errors.New("there is no controller") }
		f.refused("GET /schemas/ids/1", "", subjects.NoLeader, "cannot tell")
		f.want("GET /associations/resources/-/t", "", `[]`)
		if reply, err := f.service.Answer(t.Context(), private.RegistryArgs{Method: "GET", Target: []byte("/subjects")}); err == nil {
			t.Errorf("a forwarded call got %s", reply.Body)
		}
		if _, err := schema.NewCache(f.service).Get(t.Context(), schema.Use{}); !errors.Is(err, schema.ErrUnreachable) {
			t.Errorf("a look-up got %v", err)
		}
	})
}
