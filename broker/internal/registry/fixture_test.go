package registry

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/coord/coordtest"
	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
)

// fixture is a registry over a partition in memory. Its calls go through the HTTP handler.
type fixture struct {
	t       testing.TB
	service *Service
	topic   *coordtest.Topic
	images  *image.Feed
	user    string

	creating *sync.Mutex
}

// newFixture starts without the topic, or with one that holds the given records.
func newFixture(t testing.TB, records ...record) fixture {
	return newFixtureWith(t, nil, nil, records...)
}

func newFixtureWith(t testing.TB, settings map[string]string, authorize auth.AuthorizeFunc, records ...record) fixture {
	broker, _, err := config.Start{Flags: settings}.Load(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	f := fixture{t: t, topic: new(coordtest.Topic), images: image.NewFeed(), creating: new(sync.Mutex)}
	f.service = New(Options{
		NodeID: 1, Log: zerolog.Nop(), Clock: clock.New(nil), Config: func() *config.Broker { return broker }, Images: f.images,
		Authorize: authorize, CatchUp: func(context.Context) error { return nil },
		CatchUpWhileLive: func(context.Context) bool { return true },
		Open: func(epoch int32) (Log, error) {
			log, err := f.topic.Open(0, epoch)
			return log.(Log), err
		},
		CreateTopic: func(_ context.Context, _ string, configs map[string]string) error {
			f.creating.Lock()
			defer f.creating.Unlock()
			if !f.service.InUse() {
				f.lead(0, configs)
			}
			return nil
		},
	})
	t.Cleanup(f.service.Close)

	log, _ := f.topic.Open(0, 0)
	for _, r := range records {
		b := batch.Build(batch.NoProducer(), []batch.Record{{Key: r.key, Value: r.value, Timestamp: 1}})
		if err := log.Append(&storage.Append{Batch: b}); err != nil {
			t.Fatal(err)
		}
	}
	if len(records) > 0 {
		f.lead(0, config.SchemaStoreSettings())
	}
	return f
}

// lead makes the broker the topic's leader in an epoch.
func (f fixture) lead(epoch int32, configs map[string]string) {
	img := coordtest.WithTopic(f.t, f.images.Current(), config.SchemasTopic, 1, 1, epoch)
	if configs != nil {
		var err error
		img, err = img.With(&image.ConfigsRecord{Kind: image.TopicConfig, Name: config.SchemasTopic, Configs: configs})
		if err != nil {
			f.t.Fatal(err)
		}
	}
	f.service.Reconcile(img)
	f.images.Publish(img)
}

// records returns what the log holds.
func (f fixture) records() (records []record) {
	for _, b := range f.topic.Partition(0).Batches() {
		_ = b.Each(func(r batch.Record) error {
			records = append(records, record{slices.Clone(r.Key), slices.Clone(r.Value)})
			return nil
		})
	}
	return records
}

// compacted returns another registry, whose log is this one's after a compaction that has dropped the tombstones too.
func (f fixture) compacted() fixture {
	f.call("GET", "/subjects", "") // The load is over, and has made its repairs.
	records, last := f.records(), map[string]int{}
	for i, r := range records {
		last[string(r.key)] = i
	}
	kept := []record{{key: []byte(`{"keytype":"MODE","subject":"none","magic":0}`)}}
	for i, r := range records {
		if last[string(r.key)] == i && r.value != nil {
			kept = append(kept, r)
		}
	}
	return newFixture(f.t, kept...)
}

func (f fixture) as(user string) fixture {
	f.user = user
	return f
}

func (f fixture) call(method, target, body string) (status int, reply string) {
	w := httptest.NewRecorder()
	f.service.Serve(w, httptest.NewRequestWithContext(f.t.Context(), method, target, strings.NewReader(body)), auth.Principal{Name: f.user})
	return w.Code, w.Body.String()
}

// want makes a call such as "GET /subjects". The reply must have what want has, and its objects may have more.
func (f fixture) want(call, body, want string) {
	f.t.Helper()
	method, target, _ := strings.Cut(call, " ")
	status, reply := f.call(method, target, body)
	var got any
	if err := json.Unmarshal([]byte(reply), &got); err != nil || status != 200 || !includes(got, mustDecode[any]([]byte(want))) {
		f.t.Errorf("%s %.200s\n got %d %.600s\nwant %s", call, body, status, reply, want)
	}
}

// includes takes a null in want for a field that must be absent.
func includes(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		object, ok := got.(map[string]any)
		for name, value := range want {
			ok = ok && includes(object[name], value)
		}
		return ok
	case []any:
		list, ok := got.([]any)
		return ok && slices.EqualFunc(list, want, includes)
	}
	return reflect.DeepEqual(got, want)
}

// refused makes a call that must fail with the code, and with a message that has each phrase.
func (f fixture) refused(call, body string, code subjects.Code, phrases ...string) {
	f.t.Helper()
	method, target, _ := strings.Cut(call, " ")
	status, reply := f.call(method, target, body)
	var got subjects.Error
	err := json.Unmarshal([]byte(reply), &got)
	lacks := func(phrase string) bool { return !strings.Contains(got.Message, phrase) }
	if err != nil || got.Code != code || status != code.Status() || got.Message == "" || slices.ContainsFunc(phrases, lacks) {
		f.t.Errorf("%.200s %.200s\n got %d %.600s\nwant %d with %q", call, body, status, reply, code, phrases)
	}
}

// register must give the schema this ID and version.
func (f fixture) register(subject, body string, id, version int) {
	f.t.Helper()
	f.want("POST /subjects/"+subject+"/versions", body, fmt.Sprintf(`{"id":%d,"version":%d}`, id, version))
}

// body is a request with a schema's text, and with further members.
func body(text string, members ...string) string {
	return "{" + strings.Join(append(members, `"schema":`+string(encodeJSON(text))), ",") + "}"
}

// avroRecord is a record whose fields are given as "name:type", or "name:type=default".
func avroRecord(name string, fields ...string) string {
	var list []string
	for _, field := range fields {
		field, fallback, hasDefault := strings.Cut(field, "=")
		name, kind, _ := strings.Cut(field, ":")
		if hasDefault {
			fallback = `,"default":` + fallback
		}
		list = append(list, fmt.Sprintf(`{"name":%q,"type":%q%s}`, name, kind, fallback))
	}
	return fmt.Sprintf(`{"type":"record","name":%q,"fields":[%s]}`, name, strings.Join(list, ","))
}

func order(fields ...string) string { return body(avroRecord("Order", fields...)) }

const protobuf, jsonSchema = `"schemaType":"PROTOBUF"`, `"schemaType":"JSON"`

func refs(name, subject string, version int) string {
	return fmt.Sprintf(`"references":[{"name":%q,"subject":%q,"version":%d}]`, name, subject, version)
}

// stored is a SCHEMA record as Confluent writes it.
func stored(subject string, version, id int, text string, members ...string) record {
	members = append(members, fmt.Sprintf(`"subject":%q,"version":%d,"id":%d`, subject, version, id))
	return raw(fmt.Sprintf(`{"keytype":"SCHEMA","subject":%q,"version":%d,"magic":1}`, subject, version), body(text, members...))
}

// raw takes an empty value for a tombstone.
func raw(key, value string) record {
	if value == "" {
		return record{key: []byte(key)}
	}
	return record{[]byte(key), []byte(value)}
}
