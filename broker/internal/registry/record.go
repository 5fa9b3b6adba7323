package registry

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// The types of record. NOOP has no value at Confluent, which therefore ignores the one that it has here.
const (
	schemaRecord        = "SCHEMA"
	configRecord        = "CONFIG"
	modeRecord          = "MODE"
	contextRecord       = "CONTEXT"
	deleteSubjectRecord = "DELETE_SUBJECT"
	clearSubjectRecord  = "CLEAR_SUBJECT"
	noopRecord          = "NOOP"
)

// tenant is the only one that a registry outside Confluent's cloud has.
const tenant = "default"

// recordKey is what a record's key means. Registries have spelled the same key in several ways.
type recordKey struct {
	Type    string `json:"keytype"`
	Tenant  string `json:"tenant,omitzero"`
	Context string `json:"context,omitzero"`
	Subject string `json:"subject,omitzero"` // It is empty for the registry's own config and mode.
	Version int32  `json:"version,omitzero"`
}

// spelling returns the key's bytes as today's Confluent writes them. Compaction compares bytes, so the order of the fields matters.
func (k recordKey) spelling() []byte {
	magic := 0
	if k.Type == schemaRecord {
		magic = 1
	}
	return encodeJSON(struct {
		recordKey
		Magic int `json:"magic"`
	}{k, magic})
}

// record is a key and a value as the log holds them. A nil value is a tombstone.
type record struct{ key, value []byte }

func newRecord(key recordKey, value any) record { return record{key.spelling(), encodeJSON(value)} }

// schemaValue is the value of a SCHEMA record.
type schemaValue struct {
	Subject string `json:"subject"`
	Version int32  `json:"version"`
	ID      int32  `json:"id"`
	// MD5 is the GUID, where a registry has stored one that it could not compute from the content.
	MD5 []byte `json:"md5,omitempty"`
	content
	CreatedMs int64 `json:"ts,omitzero"`
	Deleted   bool  `json:"deleted"`
}

// subjectValue is the value of a MODE or DELETE_SUBJECT record.
type subjectValue struct {
	Subject string `json:"subject,omitzero"`
	Mode    string `json:"mode,omitzero"`
	// Version is the highest of those that are deleted.
	Version int32 `json:"version,omitzero"`
}

// noopValue is the value of the NOOP record.
type noopValue struct {
	HighestIDs map[string]int32 `json:"highestIds"` // by context
}

// fields is a JSON object whose values stay as they were written, so that a change to one keeps those that Klamm does not know.
type fields map[string]json.RawMessage

// encodeJSON is for values of this package, which JSON can always hold.
func encodeJSON(value any) []byte {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(fmt.Sprintf("registry: encode %T: %v", value, err))
	}
	return bytes.TrimSuffix(encoded.Bytes(), []byte("\n"))
}

// mustDecode is for JSON that has been decoded into the same type before.
func mustDecode[T any](encoded []byte) (value T) {
	if err := json.Unmarshal(encoded, &value); err != nil {
		panic(fmt.Sprintf("registry: decode %T again: %v", value, err))
	}
	return value
}
