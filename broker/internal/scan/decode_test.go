package scan

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/schema"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/private"
)

// slowRegistry has the same schema under every ID. Each answer takes longer than a call may.
type slowRegistry struct{ down bool }

func (r *slowRegistry) Find(context.Context, schema.ID, string) (schema.Registered, error) {
	time.Sleep(maxCallTime + time.Millisecond)
	if r.down {
		return schema.Registered{}, errors.New("no leader")
	}
	return schema.Registered{Source: schema.Source{Text: `{"type":"map","values":"int"}`}}, nil
}

func TestASearchPassesNoRecordThatItCouldNotDecodeYet(t *testing.T) {
	withNode(t, nil, func(f fixture) {
		withID := func(id int32) batch.Record {
			return batch.Record{Value: append(schema.AppendID(nil, id), "\x02\x02n\x0e\x00"...)}
		}
		f.store(batch.Build(batch.NoProducer(), []batch.Record{{Value: []byte(`{"n":7}`)}, withID(1), withID(2)}))
		f.store(batch.Build(batch.NoProducer(), []batch.Record{withID(2)}))

		registry := &slowRegistry{down: true}
		cache, args := schema.NewCache(registry), wholeLog()
		args.Filter.Fields = []private.FieldCondition{{Path: []string{"n"}, Value: []byte("7")}}
		// Each call finds one record, and then runs out of time or cannot go on.
		for offset, want := range []error{kerr.CoordinatorNotAvailable, nil, nil, nil} {
			result, err := f.scans.Search(f.t.Context(), args, Schemas{Reader: cache.NewReader(nil), Topic: "t"})
			if err != nil {
				f.t.Fatal(err)
			}
			p := result.Partitions[0]
			if !errors.Is(p.Err(), want) || len(result.Matches) != 1 || p.Next.From != int64(offset)+1 {
				f.t.Fatalf("call %d found %d records and ended at %d with %v", offset, len(result.Matches), p.Next.From, p.Err())
			}
			args.Cursors[0], registry.down = p.Next, false
		}
	})
}
