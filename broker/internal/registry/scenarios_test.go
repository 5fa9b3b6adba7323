package registry

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/schema"
)

// The tests in this file are faults that other registries have had, and the logs that they leave.

func TestAHardDeleteSurvivesCompactionUnderEverySpelling(t *testing.T) {
	const value = `{"subject":"s","version":1,"id":1,"schema":"\"int\""}`
	oldKey := raw(`{"subject":"s","version":1,"magic":0,"keytype":"SCHEMA"}`, value)
	f := newFixture(t, oldKey, raw(`{"keytype":"CONFIG","subject":null,"magic":0}`, `{"compatibilityLevel":"NONE"}`))
	f.want("DELETE /subjects/s/versions/1", "", `1`)
	f.want("DELETE /subjects/s/versions/1?permanent=true", "", `1`)
	f.want("DELETE /config", "", `{"compatibilityLevel":"NONE"}`)
	f = f.compacted()
	f.want("GET /subjects?deleted=true", "", `[]`)
	f.want("GET /config", "", `{"compatibilityLevel":"BACKWARD"}`)

	// The other registry has made the delete already, and missed the old spelling.
	f = newFixture(t, oldKey, record{key: stored("s", 1, 1, "").key}).compacted()
	f.want("GET /subjects?deleted=true", "", `[]`)
	f.register("s", body(`"long"`), 2, 1)
}

func TestALoadMeetsDeletesWithoutRegistrations(t *testing.T) {
	f := newFixture(t,
		record{key: stored("gone", 1, 1, "").key},
		raw(`{"keytype":"DELETE_SUBJECT","subject":"gone","magic":0}`, `{"subject":"gone","version":2147483647}`),
		raw(`{"keytype":"CLEAR_SUBJECT","subject":"gone","magic":0}`, `{"subject":"gone"}`),
		raw(`{"keytype":"NOOP","magic":0}`, ""), raw("not JSON", "x"), raw(`{"keytype":"NEW"}`, "{}"),
		stored("soft", 3, 4, `"int"`, `"deleted":true`),
	)
	f.want("GET /subjects?deleted=true", "", `["soft"]`)
	f.register("gone", body(`"long"`), 5, 1)
}

func TestClearedAndConflictingRecordsStayGone(t *testing.T) {
	f := newFixture(t,
		stored("cleared", 1, 9, `"int"`),
		raw(`{"keytype":"DELETE_SUBJECT","subject":"cleared","magic":0}`, `{"subject":"cleared","version":1}`),
		raw(`{"keytype":"CLEAR_SUBJECT","magic":0}`, `{}`),
		stored("first", 1, 2, `"long"`), stored("second", 1, 2, `"string"`),
	)
	f.want("DELETE /subjects/first/versions/1", "", `1`)
	f = f.compacted()
	f.want("GET /subjects?deleted=true", "", `["first"]`)
	f.want("GET /schemas/ids/2", "", `{"schema":"\"long\""}`)
	f.register("new", body(`"int"`), 10, 1)
}

func TestAnUnknownRouteHasTheErrorBody(t *testing.T) {
	f := newFixture(t)
	f.refused("GET /exporters", "", 404)
	f.refused("GET /subjects/s/versions/1/more", "", 404)
	f.refused("PUT /subjects", "", 405)
}

func TestUnknownFieldsAreTakenAndKeptButNotShown(t *testing.T) {
	f := newFixture(t, stored("old", 1, 1, `{ "type" : "int" }`, `"future":[1]`))
	f.register("s", body(`"long"`, `"somethingNew":true`, `"references":null`, `"metadata":null`, `"id":null`), 2, 1)
	f.want("DELETE /subjects/old/versions/1", "", `1`)
	if last := f.records()[2].value; !strings.Contains(string(last), `"future":[1]`) || !strings.Contains(string(last), `{ \"type\" :`) {
		t.Errorf("the soft delete is %s", last)
	}

	for target, want := range map[string]string{
		"/subjects/old/versions/1?deleted=true": "deleted guid id schema schemaType subject ts version",
		"/schemas/ids/2":                        "deleted guid schema schemaType ts",
	} {
		_, reply := f.call("GET", target, "")
		if got := strings.Join(slices.Sorted(maps.Keys(mustDecode[fields]([]byte(reply)))), " "); got != want {
			t.Errorf("%s has the fields %s", target, got)
		}
	}
}

func TestAvroIsStoredAsConfluentPrintsIt(t *testing.T) {
	f := newFixture(t)
	f.want("POST /subjects/s/versions", body(`{"type":"string"}`), `{"schema":"\"string\""}`)
	f.register("t", body(`{"type":"record","name":"shop.Order","fields":[]}`), 2, 1)
	f.register("u", body(`{"type":"record","name":"Order","namespace":"shop","fields":[]}`), 2, 1)
}

func TestALookUpFindsImportedText(t *testing.T) {
	const text = "{\n  \"fields\": [{\"type\": {\"type\": \"int\"}, \"name\": \"a\"}],\n  \"name\": \"Order\", \"type\": \"record\"\n}"
	f := newFixture(t)
	f.want("PUT /mode", `{"mode":"IMPORT"}`, `{}`)
	f.register("s", body(text, `"id":5`), 5, 1)
	f.want("PUT /mode", `{"mode":"READWRITE"}`, `{}`)
	for _, query := range []string{"", "?normalize=true"} {
		f.want("POST /subjects/s"+query, order("a:int"), body(text, `"id":5`))
		f.want("POST /subjects/s"+query, body(text), `{"id":5}`)
	}
	f.register("s", order("a:int"), 5, 1)
}

func serialized(f fixture, target string) string {
	f.t.Helper()
	status, reply := f.call("GET", target+"?format=serialized", "")
	text := mustDecode[content]([]byte(reply)).Text
	if status != 200 || strings.ContainsAny(text, " ;") {
		f.t.Fatalf("%s is serialized as %d %s", target, status, reply)
	}
	return text
}

func TestAProtoFileMatchesItsDescriptor(t *testing.T) {
	const head = `syntax = "proto3"; package shop; import "google/protobuf/struct.proto"; message Order {`
	const counts, extra = `map<string, int32> counts = 1;`, `google.protobuf.Struct extra = 2;`
	f := newFixture(t)
	f.register("s", body(head+counts+extra+"}", protobuf), 1, 1)
	descriptor := body(serialized(f, "/schemas/ids/1"), protobuf)
	f.want("POST /subjects/s", descriptor, `{"id":1}`)
	f.register("s", descriptor, 1, 1)

	reordered := body(head+extra+counts+"}", protobuf)
	f.refused("POST /subjects/s", reordered, subjects.SchemaNotFound)
	f.want("POST /subjects/s?normalize=true", reordered, `{"id":1}`)
	f.want("PUT /config", `{"normalize":true}`, `{}`)
	f.register("t", reordered, 2, 1)
	f.register("u", descriptor, 2, 1)
}

func TestADescriptorsMapsAreStoredAsMapsUnlessAMessageWouldMove(t *testing.T) {
	const entry = `message CountsEntry { option map_entry = true; string key = 1; int32 value = 2; }`
	f := newFixture(t)
	for nested, want := range map[string]string{"message Inner {}" + entry: "map<string, int32>", entry + "message Inner {}": "map_entry"} {
		text := `syntax = "proto3"; message Order { repeated CountsEntry counts = 1; ` + nested + "}"
		parsed, err := schema.Parse(schema.Source{Format: schema.Protobuf, Text: text})
		if err != nil {
			t.Fatal(err)
		}
		for range 2 {
			_, reply := f.call("POST", "/subjects/"+want[:4]+"/versions", body(parsed.Serialized(), protobuf))
			if got := mustDecode[schemaValue]([]byte(reply)); !strings.Contains(got.Text, want) || got.Version != 1 {
				t.Errorf("%s is stored as %s", text, reply)
			}
		}
	}
}

func TestADescriptorIsServedWithItsReferences(t *testing.T) {
	f := newFixture(t)
	f.register("money", body(`syntax = "proto3"; message Money { int64 cents = 1; }`, protobuf), 1, 1)
	money := refs("money.proto", "money", 1)
	f.register("s", body(`syntax = "proto3"; import "money.proto"; message Order { Money price = 1; }`, protobuf, money), 2, 1)
	f.want("POST /subjects/s", body(serialized(f, "/subjects/s/versions/1"), protobuf, money), `{"id":2,`+money+`}`)
}

func TestANewPropertyOfAnOpenObjectIsIncompatible(t *testing.T) {
	f := newFixture(t)
	object := func(properties, more string) string {
		return body(`{"type":"object","properties":{`+properties+`}`+more+`}`, jsonSchema)
	}
	const a, b, closed = `"a":{"type":"string"}`, `,"added":{"type":"string"}`, `,"additionalProperties":false`
	f.register("open", object(a, ""), 1, 1)
	f.refused("POST /subjects/open/versions", object(a+b, ""), subjects.Incompatible, "added", "OPEN_CONTENT_MODEL")
	f.register("closed", object(a, closed), 2, 1)
	f.register("closed", object(a+b, closed), 3, 2)
}

func TestUntidyPathsWork(t *testing.T) {
	f := newFixture(t)
	f.register("shop%2Fmoney.proto", body(`"int"`), 1, 1)
	f.register("..", body(`"int"`), 1, 1)
	f.want("GET //subjects", "", `["..","shop/money.proto"]`)
	f.want("GET /config/", "", `{"compatibilityLevel":"BACKWARD"}`)
	f.want("GET /schemas/ids/1/subjects/", "", `["..","shop/money.proto"]`)
	f.want("GET /subjects/shop%2Fmoney.proto/versions/", "", `[1]`)
}

func TestRacingRegistrationsThroughAFailoverShareNoID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, raw(`{"keytype":"CONFIG","magic":0}`, `{"compatibilityLevel":"NONE"}`))
		f.want("GET /subjects", "", `[]`)
		f.topic.Partition(0).Hold()
		replies := make([]schemaValue, 20)
		var racing sync.WaitGroup
		for i := range replies {
			racing.Go(func() {
				_, reply := f.call("POST", fmt.Sprintf("/subjects/s%d/versions", i%2), order(fmt.Sprintf("f%d:int", i)))
				replies[i] = mustDecode[schemaValue]([]byte(reply))
			})
		}
		synctest.Wait()
		if len(f.records()) < 2 || slices.ContainsFunc(replies, func(v schemaValue) bool { return v.ID != 0 }) {
			t.Fatal("no write is under way, or one was acknowledged before its commit")
		}
		f.topic.Partition(0).Depose()
		f.lead(5, nil)
		racing.Wait()

		for i, v := range replies {
			f.want(fmt.Sprint("GET /schemas/ids/", v.ID), "", order(fmt.Sprintf("f%d:int", i)))
			f.want(fmt.Sprintf("GET /subjects/s%d/versions/%d", i%2, v.Version), "", fmt.Sprintf(`{"id":%d}`, v.ID))
		}
	})
}

func TestAnotherRegistrysTopicIsLeftAlone(t *testing.T) {
	f := newFixture(t)
	f.lead(0, map[string]string{"cleanup.policy": "compact"})
	f.refused("GET /subjects", "", subjects.NotAdopted, "klamm schema adopt")
	f.refused("POST /subjects/s/versions", body(`"int"`), subjects.NotAdopted)
	if len(f.records()) > 0 || len(f.service.shards.LedPartitions()) > 0 {
		t.Error("the registry has touched the topic")
	}
	f.lead(0, config.SchemaStoreSettings())
	f.register("s", body(`"int"`), 1, 1)
}

// Whatever has been done, compaction changes no answer, and no ID is ever given to a second schema.
func TestCompactionChangesNothing(t *testing.T) {
	for seed := range uint64(6) {
		random, f, given := rand.New(rand.NewPCG(seed, 0)), newFixture(t), map[string]string{}
		f.want("PUT /config/:.__GLOBAL:", `{"compatibility":"NONE"}`, `{}`)
		for step := range 150 {
			context := []string{"", ":.c:"}[random.IntN(2)]
			subject, permanent := fmt.Sprint("/subjects/", context, random.IntN(2)), fmt.Sprint("?permanent=", random.IntN(2) == 0)
			switch random.IntN(4) {
			case 0:
				f.call("DELETE", subject+permanent, "")
			case 1:
				f.call("DELETE", fmt.Sprint(subject, "/versions/", 1+random.IntN(4), permanent), "")
			default:
				text := avroRecord(fmt.Sprint("R", random.IntN(8)))
				status, reply := f.call("POST", subject+"/versions", body(text))
				id := fmt.Sprint(context, mustDecode[schemaValue]([]byte(reply)).ID)
				if status != 200 || given[id] != "" && given[id] != text {
					t.Fatalf("seed %d: %d %s, and the ID was that of %s", seed, status, reply, given[id])
				}
				given[id] = text
			}
			if step%15 == 0 {
				_, before := f.call("GET", "/schemas?deleted=true", "")
				f = f.compacted()
				f.want("GET /schemas?deleted=true", "", before)
			}
		}
	}
}

// No record, however it is damaged, makes a load panic or a later call fail.
func FuzzRecord(f *testing.F) {
	for _, r := range []record{
		stored("s", 1, 2, `"long"`, refs("n", "s", 1), `"md5":"AA=="`, `"metadata":{"properties":{"a":null}}`),
		raw(`{"keytype":"CONFIG","subject":"s"}`, `null`), raw(`{"keytype":"NOOP"}`, `{"highestIds":{".":7}}`),
		raw(`{"keytype":"SCHEMA","subject":"s","version":2}`, `null`), raw(`{"keytype":"CLEAR_SUBJECT"}`, `{}`),
	} {
		f.Add(r.key, r.value)
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		fixture := newFixture(t, stored("s", 1, 1, `"int"`), record{key, value})
		for _, call := range []string{"GET /schemas", "GET /config/s", "POST /subjects/s/versions", "DELETE /subjects/s/versions/2"} {
			method, target, _ := strings.Cut(call, " ")
			if status, reply := fixture.call(method, target, body(`"long"`)); status >= 500 || !json.Valid([]byte(reply)) {
				t.Errorf("%s: %d %s", call, status, reply)
			}
		}
	})
}
