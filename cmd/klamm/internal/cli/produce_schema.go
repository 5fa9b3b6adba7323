package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/internal/admin/recordjson"
	"github.com/klamm-mq/klamm/internal/schema"
)

// encodingFlags name, for keys and for values, the subject to encode by and the Protobuf message in it.
type encodingFlags struct {
	subjects, messages [2]string
}

func (f *encodingFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.subjects[schema.Value], "schema", "", "read values as JSON, and encode them by the newest version of `SUBJECT`")
	flags.StringVar(&f.subjects[schema.Key], "key-schema", "", "do the same for keys, by `SUBJECT`")
	flags.StringVar(&f.messages[schema.Value], "message", "", "the `NAME` of the values' Protobuf message (default: the schema's first)")
	flags.StringVar(&f.messages[schema.Key], "key-message", "", "the `NAME` of the keys' Protobuf message")
}

// partEncoder turns the JSON of a key or a value into what Confluent's serializers write.
type partEncoder struct {
	part             schema.Part
	subject, message string
	id               int32
	schema           *schema.Schema
}

// newEncoders returns one for each part that has a subject. Without --registry, it looks where klamm schema does.
func (s *session) newEncoders(ctx context.Context, f encodingFlags) (encoders []partEncoder, err error) {
	for _, part := range []schema.Part{schema.Key, schema.Value} {
		if f.subjects[part] != "" {
			encoders = append(encoders, partEncoder{part: part, subject: f.subjects[part], message: f.messages[part]})
		} else if f.messages[part] != "" {
			return nil, errors.New("--message needs --schema, and --key-message needs --key-schema")
		}
	}
	if len(encoders) == 0 {
		return nil, nil
	}
	registry, err := s.registryClient()
	if registry == nil && err == nil {
		registry, err = s.config.registryAt(s.config.defaultRegistry())
	}
	if err != nil {
		return nil, err
	}
	defer registry.HTTP.CloseIdleConnections()

	for i := range encoders {
		e := &encoders[i]
		var source schema.Source
		e.id, source, err = registry.Latest(ctx, e.subject)
		if err == nil {
			e.schema, err = schema.Parse(source)
		}
		if err != nil {
			return nil, explainRegistry(fmt.Errorf("subject %q: %w", e.subject, err))
		}
	}
	return encoders, nil
}

// encode replaces the part's JSON, which a line of --json may give apart from the bytes. Null stays null.
func (e partEncoder) encode(r *kgo.Record, decoded recordjson.Decoded) (err error) {
	data, text := &r.Key, decoded.KeyJSON
	if e.part == schema.Value {
		data, text = &r.Value, decoded.ValueJSON
	}
	if text == nil {
		text = *data
	}
	if text == nil {
		return nil
	}
	*data, err = e.schema.Encode(schema.AppendID(nil, e.id), text, e.message)
	if err != nil {
		return fmt.Errorf("the %s does not fit the subject %q: %w", e.part, e.subject, err)
	}
	// A reader would take an earlier schema's header over the new prefix.
	r.Headers = slices.DeleteFunc(r.Headers, func(h kgo.RecordHeader) bool { return h.Key == e.part.Header() })
	return nil
}
