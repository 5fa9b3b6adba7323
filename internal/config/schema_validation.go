package config

import (
	"errors"
	"strings"

	"github.com/klamm-mq/klamm/internal/format"
)

// The subject name strategies, by the names of Confluent's classes.
const (
	TopicNameStrategy       = "io.confluent.kafka.serializers.subject.TopicNameStrategy"
	RecordNameStrategy      = "io.confluent.kafka.serializers.subject.RecordNameStrategy"
	TopicRecordNameStrategy = "io.confluent.kafka.serializers.subject.TopicRecordNameStrategy"
)

// PayloadValidation is the schema.validation.level at which records are decoded.
const PayloadValidation = "payload"

// schemaValidationRows let a topic refuse records that do not carry one of its schemas.
func schemaValidationRows() []*setting {
	strategies := oneOf(TopicNameStrategy, RecordNameStrategy, TopicRecordNameStrategy)
	strategies.text = "TopicNameStrategy, RecordNameStrategy, TopicRecordNameStrategy, also with Confluent's package"
	strategies.aliases = map[string]string{
		"TopicNameStrategy": TopicNameStrategy, "RecordNameStrategy": RecordNameStrategy,
		"TopicRecordNameStrategy": TopicRecordNameStrategy,
	}

	contexts := bounds{text: "default, or a context such as .test", check: checkSchemaContext}

	rows := []*setting{
		row("confluent.key.schema.validation", boolean, "false", unbounded, static).
			withHelp("Whether a key that is not null must carry the ID of a schema in its subject."),
		row("confluent.value.schema.validation", boolean, "false", unbounded, static).
			withHelp("Whether a value that is not null must carry the ID of a schema in its subject."),
		row("confluent.key.subject.name.strategy", text, TopicNameStrategy, strategies, static).
			withHelp("How a key's subject is named."),
		row("confluent.value.subject.name.strategy", text, TopicNameStrategy, strategies, static).
			withHelp("How a value's subject is named."),
		row("confluent.schema.validation.context.name", text, "default", contexts, static).
			withHelp("The context of the schema registry in which the subjects of keys and values count."),
		row("schema.validation.level", text, "id", oneOf("id", PayloadValidation), static).
			withHelp("Whether schema validation checks only the ID, or also decodes the record to its last byte."),
	}
	for i := range rows {
		rows[i] = rows[i].withFormatItem(format.SchemaValidation)
	}
	return rows
}

// ValidatesSchemas reports whether the topic checks its keys or its values.
func (t *Topic) ValidatesSchemas() bool { return t.KeySchemaValidation || t.ValueSchemaValidation }

func checkSchemaContext(name string) error {
	if !strings.EqualFold(name, "default") && (!strings.HasPrefix(name, ".") || strings.Contains(name, ":") || len(name) > 255) {
		return errors.New("must be default, or a context such as .test, with no colon and up to 255 bytes")
	}
	return nil
}

// SchemaContext returns the registry's name for the context that the topic validates in. That of the default context is a dot.
func (t *Topic) SchemaContext() string {
	if strings.HasPrefix(t.SchemaContextName, ".") {
		return t.SchemaContextName
	}
	return "."
}
