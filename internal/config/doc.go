// Package config owns every broker, topic and group setting: its name, type, default, bounds and help. Names and meanings are
// Kafka's. It is not a supported API.
//
// The rows in table_*.go feed parsing, validation, DescribeConfigs and docs/configuration.md. The structs in config.go hold the
// parsed values, and each field names its row in a `config` tag. CONTRIBUTING.md has the steps to add a setting.
//
// # Where a value comes from
//
// A topic's or a group's own override is the strongest. Below it, as in Kafka, come the dynamic setting for this broker, the
// dynamic default for all brokers, the static setting from the start, and the default in the table.
//
// Start.Load merges the static settings from flags, variables and files. It also does the work of the start scripts in the
// Apache, Confluent and Bitnami images (container.go, bitnami.go), so that their compose files run unchanged. A setting of
// Kafka's that means nothing here gets a note in the log. One that asks for protection that Klamm cannot give stops the start.
//
// # Invariants
//
//   - Broker, Topic and Group values are immutable once returned, so they are shared freely. The package takes no locks.
//   - Every value inside a Broker has passed setting.parse, so resolving it cannot fail.
//   - No error or note quotes the value of a password.
//   - Durations saturate, and a negative one means unlimited. A default of Kafka's Long.MAX_VALUE milliseconds is therefore the
//     largest Duration: compare elapsed time with it, and never add it to a time.
//
// Read config.go first, then table.go and resolve.go. For the start, read start.go and load.go.
package config
