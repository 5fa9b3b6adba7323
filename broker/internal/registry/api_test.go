package registry

import (
	"fmt"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/schema"
	"github.com/klamm-mq/klamm/protocol/private"
)

func TestAnEmptyRegistryCreatesItsTopicOnlyForAWrite(t *testing.T) {
	f := newFixture(t)
	f.want("GET /subjects", "", `[]`)
	f.want("GET /config", "", `{"compatibilityLevel":"BACKWARD"}`)
	f.want("GET /mode", "", `{"mode":"READWRITE"}`)
	f.want("GET /contexts", "", `["."]`)
	f.want("GET /associations/resources/-/orders?resourceType=topic", "", `[]`)
	f.want("GET /schemas/types", "", `["JSON","PROTOBUF","AVRO"]`)
	f.want("POST /compatibility/subjects/s/versions/latest", order("a:int"), `{"is_compatible":true}`)
	f.refused("GET /schemas/ids/1", "", subjects.SchemaNotFound)
	f.refused("POST /subjects/s/versions", body("{"), subjects.InvalidSchema)
	if f.service.InUse() {
		t.Fatal("the topic exists, although nothing was written")
	}
	f.register("s", order("a:int"), 1, 1)

	const key = `{"keytype":"SCHEMA","subject":"s","version":1,"magic":1}`
	if r := f.records(); len(r) != 1 || string(r[0].key) != key || strings.Contains(string(r[0].value), "schemaType") {
		t.Errorf("the log holds %s", r)
	}
}

func TestOneSchemaHasOneID(t *testing.T) {
	f := newFixture(t)
	f.register("a", order("x:int"), 1, 1)
	f.register("a", body(strings.ReplaceAll(avroRecord("Order", "x:int"), ",", " ,\r\n ")), 1, 1)
	f.register("b", order("x:int"), 1, 1)
	f.register("a", order("x:int", "y:int=0"), 2, 2)
	f.register("a", order("x:int"), 1, 1)

	f.want("GET /subjects/a/versions", "", `[1,2]`)
	f.want("GET /subjects/a/versions/latest", "", `{"subject":"a","version":2,"id":2,"schemaType":"AVRO"}`)
	f.want("GET /subjects/a/versions/-1/schema", "", avroRecord("Order", "x:int", "y:int=0"))
	f.want("GET /schemas/ids/1?fetchMaxId=true", "", `{"maxId":2,"id":null,"subject":null}`)
	f.want("GET /schemas/ids/1?subject=b", "", `{"subject":"b","version":1}`)
	f.want("GET /schemas/ids/2/schema?subject=b", "", `{"name":"Order"}`)
	f.want("GET /schemas/ids/1/versions", "", `[{"subject":"a","version":1},{"subject":"b","version":1}]`)
	f.want("POST /subjects/b", order("x:int"), `{"subject":"b","version":1,"id":1}`)
	f.refused("POST /subjects/b", order("x:long"), subjects.SchemaNotFound)
	f.refused("POST /subjects/c", order("x:int"), subjects.SubjectNotFound)
	f.refused("GET /subjects/a/versions/3", "", subjects.VersionNotFound)
	f.refused("GET /subjects/a/versions/0", "", subjects.InvalidVersion)
	f.refused("GET /subjects/c/versions/1", "", subjects.SubjectNotFound)

	// The GUID leaves out the format, and so is the same for these two.
	both := `{"type":"string","title":"t"}`
	f.want("PUT /mode?force=true", `{"mode":"IMPORT"}`, `{}`)
	f.register("json", body(both, jsonSchema, `"id":7`), 7, 1)
	f.want("PUT /mode", `{"mode":"READWRITE"}`, `{}`)
	f.register("avro", body(both), 8, 1)
}

func TestGUIDsAreConfluents(t *testing.T) {
	f := newFixture(t, stored("kept", 1, 9, `"long"`, `"md5":"AAECAwQFBgcICQoLDA0ODw=="`))
	f.want("GET /schemas/guids/00010203-0405-0607-0809-0a0b0c0d0e0f/ids", "", `[{"context":".","id":9}]`)

	// The digests are those of md5sum for `"string"`, and for the same with the bytes that stand for the rest.
	f.want("POST /subjects/s/versions", body(`"string"`), `{"guid":"095d71cf-1255-6b9d-5e33-0ad575b3df5d"}`)
	f.want("GET /schemas/guids/095d71cf-1255-6b9d-5e33-0ad575b3df5d", "", `{"schema":"\"string\"","subject":null}`)
	rest := `"metadata":{"properties":{"b":"2","a":1}},"ruleSet":{"domainRules":[{"name":"r","type":"CEL"}]}`
	f.want("POST /subjects/t/versions", body(`"string"`, refs("n", "s", 1), rest), `{"guid":"2dcc1ff4-ee23-04f5-2825-5c553e12d96f"}`)
	f.refused("GET /schemas/guids/nonsense", "", subjects.SchemaNotFound)
}

func TestLevels(t *testing.T) {
	// Each schema follows the versions {a} and {a=0, b=0}.
	steps := map[string][]string{
		"adds a field without a default": {"a:int=0", "b:int=0", "c:int"},
		"drops b":                        {"a:int=0"},
		"widens b":                       {"a:int=0", "b:long=0"},
		"needs b":                        {"a:int=0", "b:int"},
		"drops a":                        {"b:int=0"},
	}
	for level, refusedSteps := range map[string]string{
		"NONE":                "",
		"BACKWARD":            "adds a field without a default",
		"BACKWARD_TRANSITIVE": "adds a field without a default, needs b",
		"FORWARD":             "widens b",
		"FORWARD_TRANSITIVE":  "widens b, drops a",
		"FULL":                "adds a field without a default, widens b",
		"FULL_TRANSITIVE":     "adds a field without a default, needs b, widens b, drops a",
	} {
		f := newFixture(t)
		f.want("PUT /config", `{"compatibility":"`+strings.ToLower(level)+`"}`, `{"compatibility":"`+level+`"}`)
		for step, fields := range steps {
			subject := "/subjects/" + strings.ReplaceAll(step, " ", "-") + "/versions"
			f.want("POST "+subject, order("a:int"), `{"version":1}`)
			f.want("POST "+subject, order("a:int=0", "b:int=0"), `{"version":2}`)
			refused := strings.Contains(refusedSteps, step)
			f.want("POST /compatibility"+subject, order(fields...), fmt.Sprintf(`{"is_compatible":%t,"messages":null}`, !refused))
			if refused {
				f.refused("POST "+subject, order(fields...), subjects.Incompatible, level)
			} else {
				f.want("POST "+subject, order(fields...), `{"version":3}`)
			}
		}
	}
}

func TestARefusalNamesTheFieldAndTheRule(t *testing.T) {
	f := newFixture(t)
	f.register("s", order("a:int"), 1, 1)
	f.register("s", order("a:int", "b:int=0"), 2, 2)
	f.refused("POST /subjects/s/versions", order("a:int", "price:int"), subjects.Incompatible, "price", "MISSING_DEFAULT", "version 2")
	f.want("POST /compatibility/subjects/s/versions/2?verbose=true", order("b:int"), `{"is_compatible":true,"messages":[]}`)
	f.want("POST /compatibility/subjects/s/versions/1", order("b:int"), `{"is_compatible":false}`)
	f.want("POST /compatibility/subjects/s/versions/1?verbose=true", body("{"), `{"is_compatible":false}`)
	f.refused("POST /compatibility/subjects/s/versions/1", body("{"), subjects.InvalidSchema)
	f.refused("POST /subjects/t/versions", order(`count:int="none"`), subjects.InvalidSchema, "count")
	f.refused("POST /compatibility/subjects/s/versions/3", order("b:int"), subjects.VersionNotFound)
}

func TestConfigsAreInherited(t *testing.T) {
	f := newFixture(t)
	f.refused("GET /config/s", "", subjects.LevelNotSet)
	f.refused("DELETE /config/s", "", subjects.SubjectNotFound)
	f.refused("PUT /config/s", `{"compatibility":"SOME"}`, subjects.InvalidLevel)
	f.refused("PUT /config/s", `{"compatibilityLevel":"FULL"}`, subjects.InvalidLevel)
	f.refused("PUT /config/s", `{"validateFields":true}`, subjects.NotPermitted)

	f.want("PUT /config", `{"compatibility":"FULL"}`, `{}`)
	f.want("PUT /config/:.__GLOBAL:", `{"compatibility":"FORWARD"}`, `{}`)
	f.want("PUT /config/s", `{"normalize":true}`, `{"normalize":true}`)
	f.want("GET /config/s", "", `{"compatibilityLevel":"FULL","normalize":true}`)
	f.want("GET /config/:.c:s?defaultToGlobal=true", "", `{"compatibilityLevel":"FORWARD"}`)
	f.want("PUT /contexts/.c/config", `{"compatibility":"NONE"}`, `{}`)
	f.want("PUT /config/s", `{"compatibility":"NONE"}`, `{"normalize":true}`)

	f = f.compacted()
	f.want("GET /config/:.c:s?defaultToGlobal=true", "", `{"compatibilityLevel":"NONE"}`)
	f.want("PUT /config/s", `{"compatibility":null}`, `{"normalize":true,"compatibility":null}`)
	f.want("DELETE /config/s", "", `{"normalize":true}`)
	f.want("DELETE /config", "", `{"compatibilityLevel":"FULL"}`)
	f.want("GET /config/s?defaultToGlobal=true", "", `{"compatibilityLevel":"FORWARD","normalize":null}`)
}

func TestAnAliasStandsForItsSubject(t *testing.T) {
	f := newFixture(t)
	f.want("PUT /config/short", `{"alias":"a-long-name"}`, `{}`)
	f.register("short", order("a:int"), 1, 1)
	f.want("GET /subjects", "", `["a-long-name"]`)
	f.want("GET /schemas/ids/1?subject=short", "", `{"subject":"a-long-name"}`)
	f.want("GET /schemas?aliases=true&subjectPrefix=sh", "", `[{"subject":"a-long-name","aliases":["short"]}]`)
}

func TestDeletes(t *testing.T) {
	f := newFixture(t)
	f.register("s", order("a:int"), 1, 1)
	f.register("s", order("a:long"), 2, 2)
	f.want("PUT /config/s", `{"compatibility":"BACKWARD"}`, `{}`)
	f.refused("DELETE /subjects/s/versions/2?permanent=true", "", subjects.VersionNotSoftDeleted)
	f.want("DELETE /subjects/s/versions/latest", "", `2`)
	f.refused("DELETE /subjects/s/versions/2", "", subjects.VersionSoftDeleted)
	f.refused("GET /subjects/s/versions/2", "", subjects.VersionNotFound)
	f.refused("POST /subjects/s", order("a:long"), subjects.SchemaNotFound)
	f.want("POST /subjects/s?deleted=true", order("a:long"), `{"version":2,"deleted":true}`)
	f.want("GET /schemas/ids/2", "", `{}`)
	f.want("GET /schemas/ids/2/subjects", "", `[]`)
	f.want("GET /subjects/s/versions?deletedOnly=true", "", `[2]`)
	f.want("GET /subjects/s/versions?deletedAsNegative=true", "", `[1,-2]`)

	f.register("s", order("a:long"), 2, 3)
	f.want("GET /subjects/s/versions?deleted=true", "", `[1,3]`)
	f.refused("DELETE /subjects/s?permanent=true", "", subjects.SubjectNotSoftDeleted)
	f.want("DELETE /subjects/s", "", `[1,3]`)

	f = f.compacted()
	f.refused("DELETE /subjects/s", "", subjects.SubjectSoftDeleted)
	f.refused("GET /subjects/s/versions", "", subjects.SubjectNotFound)
	f.want("GET /subjects", "", `[]`)
	f.want("GET /subjects?deletedOnly=true", "", `["s"]`)
	f.want("DELETE /subjects/s?permanent=true", "", `[1,3]`)
	f.refused("DELETE /subjects/s", "", subjects.SubjectNotFound)
	f.refused("GET /config/s", "", subjects.LevelNotSet)

	f = f.compacted()
	f.refused("GET /schemas/ids/2", "", subjects.SchemaNotFound)
	f.register("s", order("a:int"), 3, 1)
}

func TestReferences(t *testing.T) {
	f := newFixture(t)
	money, withMoney := avroRecord("Money", "cents:int"), avroRecord("Order", "price:Money")
	f.refused("POST /subjects/order/versions", body(withMoney, refs("Money", "money", 1)), subjects.InvalidSchema, "money")
	f.register("money", body(money), 1, 1)
	f.want("POST /subjects/order/versions", body(withMoney, refs("Money", "money", -1)), `{"id":2,`+refs("Money", "money", 1)+`}`)
	f.want("POST /subjects/order", body(strings.Replace(withMoney, `"Money"`, money, 1)), `{"id":2}`)
	f.want("GET /subjects/money/versions/1/referencedby", "", `[2]`)
	f.want("GET /schemas/ids/2/schema?format=resolved", "", strings.Replace(withMoney, `"Money"`, money, 1))

	// The same text is another schema with another version of what it refers to.
	f.register("money", body(avroRecord("Money", "cents:long")), 3, 2)
	f.register("order", body(withMoney, refs("Money", "money", 2)), 4, 2)
	f.want("DELETE /subjects/order/versions/1", "", `1`)
	f.refused("POST /subjects/order/versions", body(withMoney, refs("Money", "money", 1)), subjects.Incompatible, "cents")

	f.refused("DELETE /subjects/money", "", subjects.ReferenceExists)
	f.refused("DELETE /subjects/money/versions/2", "", subjects.ReferenceExists)
	f.want("DELETE /subjects/money/versions/1", "", `1`)
	f.refused("DELETE /subjects/money/versions/1?permanent=true", "", subjects.ReferenceExists)
	f.refused("POST /subjects/other/versions", body(withMoney, refs("Money", "money", 1)), subjects.InvalidSchema, "deleted")

	found, err := f.service.Find(t.Context(), schema.ID{Number: 2}, "order")
	if err != nil || len(found.Subjects) != 0 || fmt.Sprint(found.Deleted) != "[order]" || found.Source.References[0].Text != money {
		t.Errorf("Find gives %+v, %v", found, err)
	}
}

func TestContextsCountTheirOwnIDs(t *testing.T) {
	f := newFixture(t)
	f.register("s", body(`"int"`), 1, 1)
	f.register(":.:s", body(`"long"`), 2, 2)
	f.register(":.test:money", body(avroRecord("Money", "cents:int")), 1, 1)
	f.want("POST /contexts/test/subjects/s/versions", body(avroRecord("Order", "price:Money"), refs("Money", "money", 1)), `{"id":2}`)

	f.want("GET /contexts", "", `[".",".test"]`)
	f.want("GET /subjects", "", `[":.test:money",":.test:s","s"]`)
	f.want("GET /subjects?subjectPrefix=:.:", "", `["s"]`)
	f.want("GET /subjects?subjectPrefix=:*:s", "", `[":.test:s","s"]`)
	f.want("GET /contexts/.test/subjects", "", `[":.test:money",":.test:s"]`)
	f.want("GET /schemas/ids/1", "", `{"schema":"\"int\""}`)
	f.want("GET /schemas/ids/1?subject=money", "", `{"subject":":.test:money"}`)
	f.want("GET /subjects/money/versions/1", "", `{"subject":":.test:money"}`)
	f.want("POST /subjects/money", body(avroRecord("Money", "cents:int")), `{"subject":":.test:money"}`)
	f.want("GET /contexts/.test/schemas/ids/2?referenceFormat=qualified", "", "{"+refs("Money", ":.test:money", 1)+"}")

	_, reply := f.call("GET", "/subjects/:.test:s/versions/1", "")
	guid := newVersion(recordKey{}, mustDecode[schemaValue]([]byte(strings.Replace(reply, `"schemaType":"AVRO",`, "", 1)))).guid
	if found, err := f.service.Find(t.Context(), schema.ID{GUID: guid}, ""); err != nil || len(found.Source.References) != 1 {
		t.Errorf("Find by GUID gives %+v, %v", found, err)
	}

	f.refused("DELETE /contexts/.test", "", subjects.ContextNotEmpty)
	for _, subject := range []string{"s", "s?permanent=true", "money", "money?permanent=true"} {
		f.want("DELETE /subjects/:.test:"+subject, "", `[1]`)
	}
	if status, reply := f.call("DELETE", "/contexts/.test", ""); status != 204 {
		t.Errorf("deleting the context gives %d %s", status, reply)
	}
	f = f.compacted()
	f.want("GET /contexts", "", `["."]`)
	f.register(":.test:s", body(`"int"`), 3, 1)
}

func TestModes(t *testing.T) {
	f := newFixture(t)
	f.register("s", order("a:int"), 1, 1)
	f.refused("GET /mode/s", "", subjects.ModeNotSet)
	f.refused("PUT /mode", `{"mode":"SOME"}`, subjects.InvalidMode)
	f.refused("POST /subjects/s/versions", body(`"int"`, `"id":5`), subjects.NotPermitted, "IMPORT")

	f.want("PUT /mode", `{"mode":"readonly"}`, `{"mode":"READONLY"}`)
	f.want("GET /mode/s?defaultToGlobal=true", "", `{"mode":"READONLY"}`)
	f.register("s", order("a:int"), 1, 1)
	f.refused("POST /subjects/s/versions", order("a:long"), subjects.NotPermitted, "read-only")
	f.refused("DELETE /subjects/s", "", subjects.NotPermitted)
	f.refused("DELETE /subjects/s/versions/1", "", subjects.NotPermitted)
	f.refused("PUT /config/s", `{"compatibility":"NONE"}`, subjects.NotPermitted)
	f.want("PUT /mode/s", `{"mode":"READWRITE"}`, `{}`)
	f.register("s", order("a:long"), 2, 2)
	f.want("PUT /mode", `{"mode":"READONLY_OVERRIDE"}`, `{}`)
	f.refused("DELETE /subjects/s", "", subjects.NotPermitted)
	f.want("DELETE /mode?recursive=true", "", `{"mode":"READONLY_OVERRIDE"}`)
	f.refused("GET /mode/s", "", subjects.ModeNotSet)
}

func TestImport(t *testing.T) {
	f := newFixture(t)
	f.register("s", body(`"int"`), 1, 1)
	f.refused("PUT /mode", `{"mode":"IMPORT"}`, subjects.NotPermitted, "force")
	f.want("DELETE /subjects/s", "", `[1]`)
	f.want("PUT /mode", `{"mode":"IMPORT"}`, `{}`)
	f.want("GET /subjects?deleted=true", "", `[]`)

	f.refused("POST /subjects/s/versions", body(`"int"`), subjects.NotPermitted, "id")
	f.register("s", body(`"string"`, `"id":"100"`, `"version":7`), 100, 7)
	f.register("s", body(`"string"`, `"id":100`, `"version":7`), 100, 7)
	f.register("s", body(`"boolean"`, `"id":1`, `"version":2`), 1, 2)
	f.register("t", body(`"string"`, `"id":100`), 100, 1)
	f.refused("POST /subjects/t/versions", body(`"long"`, `"id":100`), subjects.NotPermitted, "another schema")
	f.refused("POST /subjects/s/versions", body(`"long"`, `"id":101`, `"version":7`), subjects.NotPermitted, "another schema")
	f.want("GET /subjects/s/versions", "", `[2,7]`)

	f.want("PUT /mode", `{"mode":"READWRITE"}`, `{}`)
	f.register("s", body(`"bytes"`), 101, 8)
	f.want("PUT /mode/s?force=true", `{"mode":"IMPORT"}`, `{}`)
	f.register("s", body(`"int"`, `"id":2147483647`), 2147483647, 9)
	f.refused("POST /subjects/u/versions", body(`"double"`), subjects.NotPermitted, "highest ID")
}

func TestMetadataAndRules(t *testing.T) {
	f := newFixture(t)
	first, second := avroRecord("Order", "a:int"), avroRecord("Order", "a:long")
	const rules = `"ruleSet":{"domainRules":[{"name":"positive","kind":"CONDITION","mode":"WRITE","type":"CEL","expr":"message.a > 0"}]}`
	f.register("s", body(first, `"metadata":{"properties":{"major":"1"}}`, rules), 1, 1)
	f.want("POST /subjects/s", body(first), `{"id":1,`+rules+`}`)
	f.want("POST /subjects/s/versions", body(second), `{"id":2,"metadata":{"properties":{"major":"1"}},`+rules+`}`)
	f.register("s", body(second), 2, 2)

	f.want("PUT /config/s", `{"compatibilityGroup":"major","overrideMetadata":{"properties":{"owner":"shop"}}}`, `{}`)
	f.refused("POST /subjects/s/versions", body(`"int"`), subjects.Incompatible)
	f.want("POST /subjects/s/versions", body(`"int"`, `"metadata":{"properties":{"major":2}}`),
		`{"version":3,"metadata":{"properties":{"major":"2","owner":"shop"}}}`)
	f.want("GET /subjects/s/metadata?key=major&value=1", "", `{"version":2}`)
	f.refused("GET /subjects/s/metadata?key=major&value=3", "", subjects.SchemaNotFound)

	f.want("POST /subjects/s/versions", `{"metadata":{"properties":{"major":"2","x":"y"}}}`, `{"version":4,"schema":"\"int\""}`)
	f.want("POST /subjects/s/versions/4/tags", `{"rulesToRemove":["positive"]}`, `{"version":5,"ruleSet":{"domainRules":null}}`)
	f.want("GET /schemas?ruleType=CEL&offset=3", "", `[{"version":4}]`)
	f.refused("POST /subjects/s/versions", body(`"int"`, `"ruleSet":{"migrationRules":[{"name":"m","type":"X"}]}`), subjects.InvalidRuleSet)
	f.refused("POST /subjects/s/versions/4/tags", `{"tagsToAdd":[{}]}`, subjects.NotPermitted)
}

func TestAClientCanAskForAVersion(t *testing.T) {
	f := newFixture(t)
	f.register("s", body(`"int"`), 1, 1)
	f.want("PUT /config/s", `{"compatibility":"NONE"}`, `{}`)
	f.refused("POST /subjects/s/versions", body(`"long"`, `"version":5`), subjects.InvalidSchema, "next version")
	f.register("s", body(`"long"`, `"version":2`), 2, 2)
	f.register("s", body(`"long"`, `"version":2`), 2, 2)
	for range 2 {
		f.want("POST /subjects/s/versions", body(`"int"`, `"version":-1`),
			`{"version":3,"metadata":{"properties":{"confluent:version":"3"}}}`)
	}
}

func TestPaging(t *testing.T) {
	f := newFixture(t, stored("a", 1, 1, `"int"`), stored("a", 2, 2, `"long"`), stored("ab", 1, 1, `"int"`), stored("b", 1, 1, `"int"`))
	f.want("GET /subjects?offset=1&limit=1", "", `["ab"]`)
	f.want("GET /subjects?subjectPrefix=a&limit=-1", "", `["a","ab"]`)
	f.want("GET /subjects?offset=9", "", `[]`)
	f.want("GET /subjects/a/versions?offset=1", "", `[2]`)
	f.want("GET /schemas/ids/1/subjects?limit=2", "", `["a","ab"]`)
	f.want("GET /schemas?latestOnly=true&limit=2", "", `[{"subject":"a","version":2},{"subject":"ab"}]`)
	f.refused("GET /subjects?limit=many", "", 400)
}

func TestLimits(t *testing.T) {
	f := newFixtureWith(t, map[string]string{"schema.registry.max.bytes": "1500"}, nil)
	f.refused("POST /subjects/s/versions", body(strings.Repeat(" ", maxBodyBytes)), subjects.TooLarge)
	f.refused("POST /subjects/s/versions", body(`"int"`+strings.Repeat(" ", schema.MaxBytes)), subjects.TooLarge)
	f.refused("POST /subjects/s/versions", "schema", 400)
	for _, name := range []string{strings.Repeat("s", maxSubjectBytes+1), "a%0Ab", "%FF", ":.test:", "__GLOBAL"} {
		f.refused("POST /subjects/"+name+"/versions", body(`"int"`), subjects.InvalidSubject)
	}

	f.register("a", "\ufeff"+body(`"int"`), 1, 1)
	f.register("b", body(`"int"`), 1, 1)
	f.refused("POST /subjects/c/versions", body(`"int"`), subjects.NotPermitted, "schema.registry.max.bytes")
	f.refused("PUT /config/c", `{"compatibility":"FULL"}`, subjects.NotPermitted, "schema.registry.max.bytes")
	f.want("DELETE /subjects/a", "", `[1]`)
	f.want("DELETE /subjects/a?permanent=true", "", `[1]`)
	f.register("c", body(`"int"`), 1, 1)
}

func TestCyclicAndEndlessReferencesAreRefused(t *testing.T) {
	records := []record{stored("a", 1, 1, `"int"`, refs("b", "b", 1)), stored("b", 1, 2, `"int"`, refs("a", "a", 1))}
	for i := range schema.MaxReferences + 1 {
		records = append(records, stored("chain", i+1, i+3, `"int"`, refs("next", "chain", i+2)))
	}
	f := newFixture(t, records...)
	f.refused("POST /subjects/s/versions", body(`"int"`, refs("a", "a", 1)), subjects.InvalidSchema, "refers to itself")
	f.refused("POST /subjects/s/versions", body(`"int"`, refs("c", "chain", 1)), subjects.TooLarge)
}

// Whatever is asked, the answer is no failure of the registry's own.
func FuzzCall(f *testing.F) {
	f.Add("POST", "/subjects/s/versions?normalize=true", body(`"long"`, refs("n", "s", -1), `"metadata":{"tags":{"a":["b"]}}`))
	f.Add("PUT", "/contexts/.a/config/s", `{"alias":"t","defaultRuleSet":{"domainRules":[{"name":"r","type":"t"}]}}`)
	f.Add("PUT", "/mode/s?force=true", `{"mode":"IMPORT"}`)
	f.Add("POST", "/subjects/s/versions/1/tags", `{"rulesToMerge":{},"newVersion":2}`)
	f.Add("GET", "/schemas/ids/1/versions?subject=:.a:s&offset=1", "")
	f.Add("PUT", "/config", "null")
	f.Fuzz(func(t *testing.T, method, target, body string) {
		fixture := newFixture(t, stored("s", 1, 1, `"int"`))
		args := private.RegistryArgs{Method: method, Target: []byte(target), Body: []byte(body)}
		if reply := fixture.service.dispatch(t.Context(), args); reply.Status >= 500 {
			t.Errorf("%d %s", reply.Status, reply.Body)
		}
	})
}
