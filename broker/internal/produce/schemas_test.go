package produce

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/replicatest"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/schema"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// fakeRegistry has one record type, n.R with a string, under each ID that has subjects. A GUID stands for ID 1.
type fakeRegistry struct {
	subjects map[int32][]string
	referred []string
	down     bool
	calls    int
}

func (f *fakeRegistry) Find(ctx context.Context, id schema.ID, _ string) (schema.Registered, error) {
	f.calls++
	if id.IsGUID() {
		id.Number = 1
	}
	switch {
	case f.down:
		<-ctx.Done()
		return schema.Registered{}, ctx.Err()
	case f.subjects[id.Number] == nil:
		return schema.Registered{}, schema.ErrNotFound
	}
	source := schema.Source{Text: `{"type":"record","name":"n.R","fields":[{"name":"s","type":"string"}]}`}
	return schema.Registered{Source: source, Subjects: f.subjects[id.Number], Referred: f.referred}, nil
}

type schemaFixture struct {
	*fixture
	*fakeRegistry
	t *testing.T
}

func withSchemas(t *testing.T, topicConfig map[string]string, test func(schemaFixture)) {
	synctest.Test(t, func(t *testing.T) {
		registry := &fakeRegistry{subjects: map[int32][]string{1: {"t-value"}, 2: {"other-value"}}}
		f := &fixture{Node: replicatest.Start(t, topicConfig, replicatest.Alone())}
		f.pipeline = New(Options{NodeID: 1, Config: f.Config, Replicas: f.Manager, Schemas: schema.NewCache(registry)})
		f.pipeline.SetHooks(Hooks{Transactions: f, Validator: f})
		test(schemaFixture{f, registry, t})
	})
}

func framed(id int32, payload string) []byte { return append(schema.AppendID(nil, id), payload...) }

// expect sends the records in every codec. They must be written if reason is empty, and otherwise the last must be refused for it.
func (f schemaFixture) expect(reason string, records ...batch.Record) {
	f.t.Helper()
	for codec := batch.None; codec <= batch.Zstd; codec++ {
		header, before := batch.NoProducer(), f.Offsets().End
		header.Codec = codec
		err := f.send("shop", batch.Build(header, records)).Err
		written := f.Offsets().End - before
		if reason == "" {
			if err != nil || written != int64(len(records)) {
				f.t.Errorf("%v: %d records were written: %v", codec, written, err)
			}
			continue
		}
		invalid, ok := errors.AsType[*batch.RecordsError](err)
		isRefused := ok && errors.Is(err, kerr.InvalidRecord) && written == 0
		if !isRefused || int(invalid.Records[0].Index) != len(records)-1 || !strings.Contains(err.Error(), reason) {
			f.t.Errorf("%v: %d records were written with %v, want a refusal for %q", codec, written, err, reason)
		}
	}
}

func TestARecordNeedsAnIDOfItsSubject(t *testing.T) {
	withSchemas(t, map[string]string{"confluent.value.schema.validation": "true"}, func(f schemaFixture) {
		good := batch.Record{Key: []byte("plain"), Value: framed(1, "not decoded")}
		byGUID := batch.Record{Value: []byte("x"), Headers: batch.WithHeaders(nil, "__value_schema_id", "\x010123456789abcdef")}
		f.expect("", good, batch.Record{}, byGUID, good)
		if f.calls != 2 {
			t.Errorf("two IDs took %d look-ups", f.calls)
		}
		f.expect("does not start with a schema ID", good, batch.Record{Value: []byte{}})
		f.expect("the registry has no schema 3", good, batch.Record{Value: framed(3, "")})
		f.expect("schema 2 is no version of the subject t-value", good, good, batch.Record{Value: framed(2, "")})

		f.subjects[2], f.subjects[3] = []string{"t-value", "other-value"}, []string{"t-value"}
		f.expect("", batch.Record{Value: framed(2, "")}, batch.Record{Value: framed(3, "")})
		if got, want := f.pipeline.SchemaStats(), (SchemaStats{Passed: 30, Invalid: 15}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}

		var many []batch.Record
		for id := range int32(maxSchemasPerBatch + 1) {
			many = append(many, batch.Record{Value: framed(id, "")})
		}
		f.expect("schemas at most", many...)
	})
}

func TestPayloadsAreCheckedAndMayNameTheirSubject(t *testing.T) {
	withSchemas(t, map[string]string{
		"confluent.key.schema.validation": "true", "confluent.key.subject.name.strategy": config.TopicRecordNameStrategy,
		"confluent.value.schema.validation": "true", "confluent.value.subject.name.strategy": config.RecordNameStrategy,
		"schema.validation.level": "payload",
	}, func(f schemaFixture) {
		good := framed(1, "\x02x")
		f.expect("the value fails the schema validation of topic t: schema 1 is no version", batch.Record{Value: good})
		f.subjects[1] = []string{"n.R"}
		f.expect("", batch.Record{Value: good})
		f.expect("the key fails", batch.Record{Value: good}, batch.Record{Key: good})
		f.subjects[1] = []string{"n.R", "t-n.R"}
		f.expect("", batch.Record{Key: good, Value: good})
		f.expect("field s: the data ends too early", batch.Record{Value: good}, batch.Record{Value: framed(1, "\x04x")})
		f.expect("", batch.Record{Value: []byte("\x02x"), Headers: batch.WithHeaders(nil, "__value_schema_id", string(framed(1, "")))})
		hidden := batch.WithHeaders(nil, "__value_schema_id", string(framed(1, "\x0e")))
		f.expect("has bytes after the ID", batch.Record{Value: []byte("garbage"), Headers: hidden})
		f.expect("1 bytes follow", batch.Record{Key: framed(1, "\x02xy")})
	})
}

func TestAnUnreachableRegistryIsRetriedAndNoBatchOvertakes(t *testing.T) {
	withSchemas(t, map[string]string{"confluent.value.schema.validation": "true"}, func(f schemaFixture) {
		send := func(sequence, id int32, want error) {
			f.t.Helper()
			b := batch.Build(batch.Header{ProducerID: 9, BaseSequence: sequence}, []batch.Record{{Value: framed(id, "")}})
			if err := f.send("shop", b).Err; !errors.Is(err, want) {
				f.t.Fatalf("sequence %d got %v, want %v", sequence, err, want)
			}
		}
		f.expect("", batch.Record{Value: framed(1, "")})
		f.subjects[3], f.down = []string{"t-value"}, true
		send(0, 3, kerr.NotEnoughReplicas)
		send(1, 1, kerr.OutOfOrderSequenceNumber)
		f.expect("", batch.Record{Value: framed(1, "")})
		f.down = false
		send(0, 3, nil)
		send(1, 1, nil)
	})
}

func TestATopicWithoutValidationAsksNothing(t *testing.T) {
	withSchemas(t, map[string]string{"schema.validation.level": "payload"}, func(f schemaFixture) {
		f.expect("", batch.Record{Value: framed(3, "")})
		if f.calls != 0 || f.pipeline.SchemaStats() != (SchemaStats{}) {
			t.Errorf("there were %d look-ups, and %+v", f.calls, f.pipeline.SchemaStats())
		}
	})
}

// describable is the topics that a sender may describe.
type describable []string

func (d describable) MayDescribe(topic string) bool { return slices.Contains(d, topic) }

func TestARefusalNamesNoFieldOfASchemaThatTheSenderMayNotDescribe(t *testing.T) {
	withSchemas(t, map[string]string{
		"confluent.value.schema.validation": "true", "confluent.value.subject.name.strategy": config.RecordNameStrategy,
		"schema.validation.level": "payload",
	}, func(f schemaFixture) {
		f.subjects[1], f.referred = []string{"n.R"}, []string{"imported"}
		bad := batch.Record{Value: framed(1, "\x04x")}
		for _, rights := range []describable{{"t"}, {"t", "n.R"}, {"t", "imported"}} {
			f.rights = rights
			f.expect("", batch.Record{Value: framed(1, "\x02x")})
			f.expect("of topic t: it does not pass schema 1, and to be told why", bad)
			if err := f.send("shop", batch.Build(batch.NoProducer(), []batch.Record{bad})).Err; strings.Contains(err.Error(), "field") {
				t.Errorf("with rights to %v: %v", rights, err)
			}
		}
		f.rights = describable{"t", "n.R", "imported"}
		f.expect("field s: the data ends too early", bad)
	})
}
