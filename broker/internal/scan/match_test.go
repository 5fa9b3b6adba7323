package scan

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/klamm-mq/klamm/internal/admin/find"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/private"
)

func encodeHeaders(namesAndValues ...string) []byte {
	encoded := binary.AppendVarint(nil, int64(len(namesAndValues)/2))
	for _, text := range namesAndValues {
		encoded = append(binary.AppendVarint(encoded, int64(len(text))), text...)
	}
	return encoded
}

func TestConditions(t *testing.T) {
	order := batch.Record{
		Timestamp: 5000, Key: []byte("order-7"), Headers: encodeHeaders("trace", "a=b", "source", "Shop", "empty", ""),
		Value: []byte(`{"id": 42, "ok": true, "none": null, "a.b": 1, "city": "K\u00f6ln", "note": " Ärger ΟΔΟΣ ",
			"customer": {"id": "42"}, "items": [{"sku": "x"}, {"sku": "y"}], "tags": ["red", "big"]}`),
	}
	fields := func(typed ...string) find.Terms { return find.Terms{Fields: typed} }
	headers := func(typed ...string) find.Terms { return find.Terms{Headers: typed} }
	for want, all := range map[bool][]find.Terms{
		true: {
			{}, {Key: "order-7"}, {Key: "0x6F 72 6465722d37", Hex: true}, {Text: "ORDER"}, {Text: "shop"}, {Text: "TRACE"}, {Text: "äRGER"},
			{Text: "οδος"}, {Text: "Shop", MatchCase: true}, {Since: time.UnixMilli(5000), Until: time.UnixMilli(5001)},
			headers("source"), headers(" source = Shop ", "trace=a=b"), headers("empty="),
			fields("id=42", "customer.id=42"), fields("ok=true"), fields("none=null"), fields("none"), fields(`a\.b=1`),
			fields("city=Köln"),
			fields(`note=" Ärger ΟΔΟΣ "`), fields("items.sku=y"), fields("$.items[1].sku=y"), fields(".items[].sku=x"), fields("tags=big"),
		},
		false: {
			{Key: "order"}, {Key: "ORDER-7"}, {Text: "shop", MatchCase: true}, {Text: "4f52", Hex: true}, {Key: "order-7", Text: "absent"},
			{Since: time.UnixMilli(5001)}, {Until: time.UnixMilli(5000)}, headers("source="), headers("Source"), headers("source", "other"),
			fields("id=4"), fields("id=42", "ok=false"), fields("sku=x"), fields("items.0.sku=y"), fields("items.2"), fields("id.id"),
			fields("a.b=1"), fields("customer="), fields("*"),
		},
	} {
		for _, terms := range all {
			filter, err := terms.Filter()
			if got := newMatcher(filter).matches(&order); err != nil || got != want {
				t.Errorf("%+v: matches %t, want %t: %v", terms, got, want, err)
			}
		}
	}
}

func TestOnlyJSONHasFields(t *testing.T) {
	wanted := []private.FieldCondition{{Path: []string{"id"}, Value: []byte("1")}}
	for value, want := range map[string]bool{
		"\ufeff\r\n" + `{"id":1}`: true, `[{"id":1}]`: true, `{"id":1`: false, `x {"id":1}`: false, "": false,
		`{"id":1,"deep":` + strings.Repeat("[", 1<<16): false,
	} {
		if hasFields([]byte(value), wanted) != want {
			t.Errorf("%.20q: want %t", value, want)
		}
	}
}

func TestTextIsFoundAcrossWindows(t *testing.T) {
	for _, text := range []string{"Needle", "Nädel"} {
		finder := newTextFinder([]byte(text), false)
		for at := foldWindow - 8; at < foldWindow+32; at++ {
			field := strings.Repeat("x", at) + strings.ToUpper(text) + strings.Repeat("x", 40)
			if !finder.occursIn([]byte(field)) {
				t.Fatalf("%q is not found at %d", text, at)
			}
		}
	}
}

func TestEveryByteIsFoldedByItself(t *testing.T) {
	for c := range 256 {
		want := byte(c)
		if 'A' <= c && c <= 'Z' {
			want += 'a' - 'A'
		}
		if got := foldASCII(nil, bytes.Repeat([]byte{byte(c)}, 9)); !bytes.Equal(got, bytes.Repeat([]byte{want}, 9)) {
			t.Errorf("%#x becomes %x", c, got)
		}
	}
}

// Whatever occurs exactly must be found in any letter case too, and no value or path may cause a panic.
func FuzzConditions(f *testing.F) {
	f.Add([]byte(`{"a":[{"b":"ß"}]}`), "a.b=ß")
	f.Add([]byte("\xc3\xc3\x84["), "Ä")
	f.Fuzz(func(t *testing.T, value []byte, typed string) {
		if filter, err := (find.Terms{Fields: []string{typed}}).Filter(); err == nil {
			hasFields(value, filter.Fields)
		}
		if utf8.ValidString(typed) && bytes.Contains(value, []byte(typed)) && !newTextFinder([]byte(typed), false).occursIn(value) {
			t.Errorf("%q is not found in %q", typed, value)
		}
	})
}
