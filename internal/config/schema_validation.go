package config

import (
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
func schemaValidationRows() []setting {
	strategies := oneOf(TopicNameStrategy, RecordNameStrategy, TopicRecordNameStrategy)
	strategies.text = "TopicNameStrategy, RecordNameStrategy, TopicRecordNameStrategy, also with Confluent's package"
	strategies.aliases = map[string]string{
		"TopicNameStrategy": TopicNameStrategy, "RecordNameStrategy": RecordNameStrategy,
		"TopicRecordNameStrategy": TopicRecordNameStrategy,
	}

	rows := []setting{
		row("confluent.key.schema.validation", boolean, "false", unbounded, static).
			withHelp("Whether a key that is not null must carry the ID of a schema in its subject."),
		row("confluent.value.schema.validation", boolean, "false", unbounded, static).
			withHelp("Whether a value that is not null must carry the ID of a schema in its subject."),
		row("confluent.key.subject.name.strategy", text, TopicNameStrategy, strategies, static).
			withHelp("How a key's subject is named."),
		row("confluent.value.subject.name.strategy", text, TopicNameStrategy, strategies, static).
			withHelp("How a value's subject is named."),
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
