package api

import (
	"context"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/loggers"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
)

// Log levels are settings of the resource type BROKER_LOGGER (KIP-412). They are not in the metadata, so each broker answers for its
// own, also while the cluster has no controller.

func (h *Handlers) checkLoggerResource(name string) error {
	id, err := strconv.Atoi(name)
	if err != nil || id != int(h.NodeID) {
		return protocol.Errorf(kerr.InvalidRequest, "this is broker %d; the loggers of broker %q must be asked for there", h.NodeID, name)
	}
	return nil
}

func (h *Handlers) loggerEntries() (entries []config.Entry) {
	for _, name := range loggers.Names() {
		entry := kmsg.NewDescribeConfigsResponseResourceConfig()
		entry.Name, entry.Value, entry.Source = string(name), new(h.Loggers.Level(name)), kmsg.ConfigSourceDynamicBrokerLoggerConfig
		entry.Documentation = new("")
		entries = append(entries, entry)
	}
	return entries
}

func isLoggerResource(resource kmsg.IncrementalAlterConfigsRequestResource) bool {
	return resource.ResourceType == kmsg.ConfigResourceTypeBrokerLogger
}

// alterLoggers returns the result of each resource, all of which must be loggers.
func (h *Handlers) alterLoggers(
	ctx context.Context, r *server.Request, resources []kmsg.IncrementalAlterConfigsRequestResource, validateOnly bool,
) (results []kmsg.IncrementalAlterConfigsResponseResource) {
	mentions := map[string]int{}
	for _, resource := range resources {
		mentions[resource.ResourceName]++
	}

	for _, resource := range resources {
		changes, err := h.prepareLoggerChanges(resource)
		switch {
		case mentions[resource.ResourceName] > 1:
			err = protocol.Errorf(kerr.InvalidRequest, "the request names this resource more than once")
		case ctx.Err() != nil:
			// withControllerCatchUp could not make sure that the caller still has the right.
			err = controllerError(ctx.Err())
		case err == nil && !validateOnly:
			for _, apply := range changes {
				apply()
			}
			h.logLoggerChanges(r, resource)
		}
		results = append(results, failIncrementalResource(resource, err))
	}
	return results
}

// prepareLoggerChanges accepts all of a resource's changes, or none.
func (h *Handlers) prepareLoggerChanges(resource kmsg.IncrementalAlterConfigsRequestResource) (changes []func(), err error) {
	if err := h.checkLoggerResource(resource.ResourceName); err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	for _, change := range resource.Configs {
		switch {
		case seen[change.Name]:
			return nil, protocol.Errorf(kerr.InvalidRequest, "logger %q is given more than once", change.Name)
		case change.Op == kmsg.IncrementalAlterConfigOpDelete:
			change.Value = nil
		case change.Op != kmsg.IncrementalAlterConfigOpSet:
			return nil, protocol.Errorf(kerr.InvalidRequest, "a log level can only be set or deleted")
		case change.Value == nil:
			return nil, protocol.Errorf(kerr.InvalidRequest, "logger %q has a null level", change.Name)
		}
		seen[change.Name] = true

		apply, err := h.Loggers.Prepare(loggers.Name(change.Name), change.Value)
		if err != nil {
			return nil, err
		}
		changes = append(changes, apply)
	}
	return changes, nil
}

// logLoggerChanges writes its line at any level, so that nobody can silence the change log without a trace.
func (h *Handlers) logLoggerChanges(r *server.Request, resource kmsg.IncrementalAlterConfigsRequestResource) {
	var levels []string
	for _, change := range resource.Configs {
		levels = append(levels, change.Name+"="+h.Loggers.Level(loggers.Name(change.Name)))
	}
	changeLogTo(new(h.Loggers.Unfiltered()), r).start().Strs("levels", levels).Msg("changed log levels")
}
