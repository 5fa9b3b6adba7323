package config

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/klamm-mq/klamm/internal/format"
)

const (
	// SchemasTopic is the topic in which a schema registry keeps its state, whether Klamm's or another.
	SchemasTopic = "_schemas"
	// SchemaStore is the topic setting that gives SchemasTopic to Klamm's registry.
	SchemaStore = "schema.registry.store"
)

func registryRows() []*setting {
	return []*setting{
		row("schema.registry.listen", text, "off", bounds{text: "HOST:PORT or off", check: checkRegistryListen}, static).
			withHelp("Address of the schema registry's REST API."),
		row("schema.registry.max.bytes", long, "268435456", atLeast(0), dynamic).
			withHelp("Most that the schema registry holds. Each version counts its record and 512 bytes.").
			withFormatItem(format.SchemaRegistry),
	}
}

func registryTopicRows() []*setting {
	return []*setting{
		row(SchemaStore, boolean, "false", unbounded, static).
			withHelp("Whether the topic, which must be `_schemas`, belongs to Klamm's schema registry.").
			withFormatItem(format.SchemaRegistry),
	}
}

func checkRegistryListen(value string) error {
	if strings.EqualFold(value, "off") {
		return nil
	}
	_, port, err := net.SplitHostPort(value)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return errors.New("must be HOST:PORT, such as 127.0.0.1:8081, or off")
	}
	return nil
}

// ServesRegistry reports whether the broker has a port for the schema registry.
func (b *Broker) ServesRegistry() bool { return !strings.EqualFold(b.SchemaRegistryListen, "off") }

// IsSchemaStore reports whether a topic with these overrides belongs to Klamm's schema registry.
func IsSchemaStore(overrides map[string]string) bool {
	return strings.EqualFold(strings.TrimSpace(overrides[SchemaStore]), "true")
}

// SchemaStoreSettings returns the overrides that make a topic the registry's, in a new map.
func SchemaStoreSettings() map[string]string {
	// A leader that lacked the last registrations would give their IDs again, whatever the cluster's default says.
	return map[string]string{SchemaStore: "true", "cleanup.policy": "compact", "unclean.leader.election.enable": "false"}
}

// checkSchemaStore keeps a change of settings from costing the registry its schemas.
func checkSchemaStore(change TopicChange) error {
	_, isGiven := change.After[SchemaStore]
	switch {
	case IsSchemaStore(change.Before) && !isGiven:
		// A tool that replaces all of a topic's settings would otherwise stop the registry by leaving this one out.
		return fmt.Errorf("%s cannot be removed; to give the topic to another registry, set it to false", SchemaStore)
	case !IsSchemaStore(change.After):
		return nil
	case change.Topic != SchemasTopic:
		return fmt.Errorf("%s is only for the topic %s", SchemaStore, SchemasTopic)
	case strings.TrimSpace(change.After["cleanup.policy"]) != "compact":
		return fmt.Errorf("%s must keep cleanup.policy=compact, or retention would delete schemas", SchemasTopic)
	case toInt(strings.TrimSpace(change.After[deliveryDelay])) > 0:
		return fmt.Errorf("%s cannot have %s", SchemasTopic, deliveryDelay)
	}
	return nil
}
