package api

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// incrementalAlterConfigs serves IncrementalAlterConfigs (KIP-339), which changes only the settings that it names.
func (h *Handlers) incrementalAlterConfigs(ctx context.Context, r *server.Request, req *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	if !slices.ContainsFunc(req.Resources, isLoggerResource) {
		return h.alterStoredConfigs(ctx, req)
	}

	// The controller gets all but the loggers. Clients match results with resources by name, and not by order.
	forwarded := *req
	forwarded.Resources = nil
	var loggers []kmsg.IncrementalAlterConfigsRequestResource
	for _, resource := range req.Resources {
		if isLoggerResource(resource) {
			loggers = append(loggers, resource)
		} else {
			forwarded.Resources = append(forwarded.Resources, resource)
		}
	}

	resp := &kmsg.IncrementalAlterConfigsResponse{Resources: h.alterLoggers(ctx, r, loggers, req.ValidateOnly)}
	if len(forwarded.Resources) > 0 {
		resp.Resources = append(resp.Resources, h.alterStoredConfigs(ctx, &forwarded).Resources...)
	}
	return resp
}

// alterStoredConfigs has the controller change the settings that are in the metadata.
func (h *Handlers) alterStoredConfigs(ctx context.Context, req *kmsg.IncrementalAlterConfigsRequest) *kmsg.IncrementalAlterConfigsResponse {
	refused := removeDenied(&req.Resources, func(resource kmsg.IncrementalAlterConfigsRequestResource) (err error) {
		for _, setting := range resource.Configs {
			err = cmp.Or(err, h.checkCordon(resource.ResourceType, resource.ResourceName, setting.Name, setting.Value))
		}
		return err
	}, failIncrementalResource)
	resp := forwardOrFail(ctx, h, req, failIncrementalAlterConfigs).(*kmsg.IncrementalAlterConfigsResponse)
	resp.Resources = append(resp.Resources, refused...)
	return resp
}

// guardIncrementalAlterConfigs requires AlterConfigs on each resource, and the rights on the topics that its new settings reach.
func (c caller) guardIncrementalAlterConfigs(req *kmsg.IncrementalAlterConfigsRequest) verdict {
	check := func(resource kmsg.IncrementalAlterConfigsRequestResource) error {
		err := c.checkConfigResource(auth.AlterConfigs, resource.ResourceType, resource.ResourceName)
		assigned := map[string]string{}
		for _, setting := range resource.Configs {
			err = cmp.Or(err, c.checkSettingChange(resource.ResourceName, setting.Name, setting.Value))
			assigned[setting.Name] = orEmpty(setting.Value)
		}
		if err == nil && resource.ResourceType == kmsg.ConfigResourceTypeGroupConfig {
			return c.denyIndirect(auth.Group(resource.ResourceName), c.checkDeadLetterChange(resource.ResourceName, assigned))
		}
		return err
	}
	refused := removeDenied(&req.Resources, check, failIncrementalResource)
	for i, resource := range req.Resources {
		for _, setting := range resource.Configs {
			if user := c.deadLetterUser(resource.ResourceType, setting.Name, setting.Value); user != nil {
				note := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: controller.DeadLetterUser, Value: user}
				req.Resources[i].Configs = append(req.Resources[i].Configs, note)
				break
			}
		}
	}
	return amend(func(resp *kmsg.IncrementalAlterConfigsResponse) { resp.Resources = append(resp.Resources, refused...) })
}

func failIncrementalAlterConfigs(req *kmsg.IncrementalAlterConfigsRequest, err error) kmsg.Response {
	return &kmsg.IncrementalAlterConfigsResponse{Version: req.Version, Resources: failAll(req.Resources, err, failIncrementalResource)}
}

func failIncrementalResource(asked kmsg.IncrementalAlterConfigsRequestResource, err error) kmsg.IncrementalAlterConfigsResponseResource {
	result := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
	result.ErrorCode, result.ErrorMessage = controller.Outcome(err)
	return result
}

func logIncrementalAlterConfigs(changes changeLog, req *kmsg.IncrementalAlterConfigsRequest, resp *kmsg.IncrementalAlterConfigsResponse) {
	if req.ValidateOnly {
		return
	}
	settings := map[configResource][]string{}
	for _, asked := range req.Resources {
		resource := configResource{asked.ResourceType, asked.ResourceName}
		for _, change := range asked.Configs {
			settings[resource] = append(settings[resource], formatSettingChange(asked.ResourceType, change))
		}
	}

	for _, result := range resp.Resources {
		if result.ResourceType == kmsg.ConfigResourceTypeBrokerLogger && !changes.forAudit {
			continue // It has a line of its own, which no log level hides.
		}
		resource := configResource{result.ResourceType, result.ResourceName}
		changes.settingsEntry(result.ErrorCode, resource, settings[resource]).Msg("altered settings")
	}
}

func formatSettingChange(resourceType kmsg.ConfigResourceType, change kmsg.IncrementalAlterConfigsRequestResourceConfig) string {
	operator, value := "=", change.Value
	switch change.Op {
	case kmsg.IncrementalAlterConfigOpDelete:
		value = nil
	case kmsg.IncrementalAlterConfigOpAppend:
		operator = "+="
	case kmsg.IncrementalAlterConfigOpSubtract:
		operator = "-="
	}
	return formatSetting(resourceType, change.Name, operator, value)
}
