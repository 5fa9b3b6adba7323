package scan

import (
	"bytes"
	"encoding/json"
	"strconv"
	"unsafe"

	"github.com/tidwall/gjson"

	"github.com/klamm-mq/klamm/protocol/private"
)

// hasFields reports whether a value is JSON that meets all the conditions. The walk is written out because gjson's own paths are a
// query language, whose cost a client could choose.
func hasFields(value []byte, conditions []private.FieldCondition) bool {
	if len(conditions) == 0 {
		return true
	}
	value = bytes.TrimLeft(bytes.TrimPrefix(value, []byte("\ufeff")), " \t\r\n")
	if len(value) == 0 || value[0] != '{' && value[0] != '[' {
		return false
	}

	// No part of the string outlives this call, so it need not be a copy.
	document := gjson.Parse(unsafe.String(&value[0], len(value)))
	for _, c := range conditions {
		if !hasField(document, c.Path, c.Value) {
			return false
		}
	}
	// gjson reads whatever looks like JSON. Only a match is worth the whole check.
	return json.Valid(value)
}

// hasField passes through at most one array for each name, so the path and not the document bounds the depth of its recursion.
func hasField(node gjson.Result, path []string, wanted []byte) bool {
	switch {
	case len(path) == 0 && wanted == nil:
		return true
	case !node.IsArray():
		return hasMember(node, path, wanted)
	}

	if len(path) > 0 {
		if index, err := strconv.ParseUint(path[0], 10, 31); err == nil {
			return anyChild(node, func(key, element gjson.Result) bool {
				return key.Uint() == index && hasField(element, path[1:], wanted)
			})
		}
	}
	return anyChild(node, func(_, element gjson.Result) bool { return hasMember(element, path, wanted) })
}

// hasMember is hasField for a node that is not to be taken as an array.
func hasMember(node gjson.Result, path []string, wanted []byte) bool {
	switch {
	case len(path) > 0:
		return node.IsObject() && anyChild(node, func(key, member gjson.Result) bool {
			return key.Str == path[0] && hasField(member, path[1:], wanted)
		})
	case node.Type == gjson.String:
		return node.Str == string(wanted)
	}
	return node.Type != gjson.JSON && node.Raw == string(wanted)
}

// anyChild reports whether some member of an object, or some element of an array, fits. An element's key is its index.
func anyChild(node gjson.Result, fits func(key, child gjson.Result) bool) (found bool) {
	node.ForEach(func(key, child gjson.Result) bool {
		found = fits(key, child)
		return !found
	})
	return found
}
