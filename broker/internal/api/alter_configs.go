package api

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// alterConfigs serves AlterConfigs (KIP-133), which replaces all the settings of a resource.
func (h *Handlers) alterConfigs(ctx context.Context, _ *server.Request, req *kmsg.AlterConfigsRequest) kmsg.Response {
	refused := removeDenied(&req.Resources, func(resource kmsg.AlterConfigsRequestResource) (err error) {
		for _, setting := range resource.Configs {
			err = cmp.Or(err, h.checkCordon(resource.ResourceType, resource.ResourceName, setting.Name, setting.Value))
		}
		return err
	}, failAlterResource)
	resp := forwardOrFail(ctx, h, req, failAlterConfigs).(*kmsg.AlterConfigsResponse)
	resp.Resources = append(resp.Resources, refused...)
	return resp
}

// guardAlterConfigs requires AlterConfigs on each resource, and the rights on the topics that its new settings reach.
func (c caller) guardAlterConfigs(req *kmsg.AlterConfigsRequest) verdict {
	check := func(resource kmsg.AlterConfigsRequestResource) error {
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
	refused := removeDenied(&req.Resources, check, failAlterResource)
	for i, resource := range req.Resources {
		for _, setting := range resource.Configs {
			if user := c.deadLetterUser(resource.ResourceType, setting.Name, setting.Value); user != nil {
				note := kmsg.AlterConfigsRequestResourceConfig{Name: controller.DeadLetterUser, Value: user}
				req.Resources[i].Configs = append(req.Resources[i].Configs, note)
				break
			}
		}
	}
	return amend(func(resp *kmsg.AlterConfigsResponse) { resp.Resources = append(resp.Resources, refused...) })
}

func failAlterConfigs(req *kmsg.AlterConfigsRequest, err error) kmsg.Response {
	return &kmsg.AlterConfigsResponse{Version: req.Version, Resources: failAll(req.Resources, err, failAlterResource)}
}

func failAlterResource(asked kmsg.AlterConfigsRequestResource, err error) kmsg.AlterConfigsResponseResource {
	result := kmsg.AlterConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
	result.ErrorCode, result.ErrorMessage = controller.Outcome(err)
	return result
}

func logAlterConfigs(changes changeLog, req *kmsg.AlterConfigsRequest, resp *kmsg.AlterConfigsResponse) {
	if req.ValidateOnly {
		return
	}
	settings := map[configResource][]string{}
	for _, asked := range req.Resources {
		resource := configResource{asked.ResourceType, asked.ResourceName}
		for _, setting := range asked.Configs {
			settings[resource] = append(settings[resource], formatSetting(asked.ResourceType, setting.Name, "=", setting.Value))
		}
	}

	for _, result := range resp.Resources {
		resource := configResource{result.ResourceType, result.ResourceName}
		changes.settingsEntry(result.ErrorCode, resource, settings[resource]).Msg("replaced all settings")
	}
}
