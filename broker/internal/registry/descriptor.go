package registry

import (
	"encoding/base64"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/schema"
)

// storedText returns the text to store for a new schema.
//
// Python and Node send Protobuf as a descriptor, whose maps Confluent prints as messages with the option map_entry. Go's deserializer
// cannot parse that, so they are written as maps here, unless that would move a message: records name theirs by its position.
func (c *call) storedText(subject string, of content, parsed *schema.Schema) (string, error) {
	if parsed.Format() != schema.Protobuf || !strings.Contains(parsed.Text(), "option map_entry = true;") {
		return parsed.Text(), nil
	}
	of.Text = parsed.Resolved()
	withMaps, err := c.parse(subject, of)
	if err != nil && !subjects.HasCode(err, subjects.InvalidSchema, subjects.TooLarge) {
		return "", err
	}
	if err != nil || !samePositions(messagesOf(parsed), messagesOf(withMaps)) {
		return parsed.Text(), nil
	}
	return withMaps.Text(), nil
}

func messagesOf(s *schema.Schema) []*descriptorpb.DescriptorProto {
	var file descriptorpb.FileDescriptorProto
	// Package schema has just encoded these bytes.
	encoded, _ := base64.StdEncoding.DecodeString(s.Serialized())
	_ = proto.Unmarshal(encoded, &file)
	return file.MessageType
}

// samePositions lets the entries of maps change places with each other, since no record is one.
func samePositions(a, b []*descriptorpb.DescriptorProto) bool {
	return slices.EqualFunc(a, b, func(a, b *descriptorpb.DescriptorProto) bool {
		bothEntries := a.GetOptions().GetMapEntry() && b.GetOptions().GetMapEntry()
		return bothEntries || a.GetName() == b.GetName() && samePositions(a.NestedType, b.NestedType)
	})
}
