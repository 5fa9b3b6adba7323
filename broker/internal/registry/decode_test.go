package registry

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func FuzzDecodeSchemaValue(f *testing.F) {
	for _, value := range []string{
		body("syntax = \"proto3\";\n\t\\ é", `"id":1`), `{"schema":"\u0041\/"}`, `{"schema":"a","schema":"\u0000"}`, `{"schema":"a\`,
		`{"Schema":"\u0000","metadata":{"properties":{"schema":"inner"}}}`, "{\"schema\":\"\xff\"}", `{"a\"schema":"b","schema":"c"}`,
	} {
		f.Add([]byte(value))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		var want schemaValue
		wantErr := json.Unmarshal(value, &want)
		if got, err := decodeSchemaValue(value); (err == nil) != (wantErr == nil) || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v, %v", got, err, want, wantErr)
		}
	})
}

// BenchmarkLoad applies 100,000 records of about 1 KB each.
func BenchmarkLoad(b *testing.B) {
	records := make([]record, 100_000)
	for i := range records {
		fields := strings.Fields(strings.Repeat(fmt.Sprintf("field_%d:string=null ", i), 14))
		records[i] = stored(fmt.Sprint("topic-", i/10), i%10+1, i, avroRecord("Event", fields...))
	}
	for b.Loop() {
		s := newState()
		for _, r := range records {
			if err := s.apply(r, 1); err != nil {
				b.Fatal(err)
			}
		}
	}
}
