package controller

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// The upgrade types of UpdateFeatures (KIP-778).
const (
	upgrade         = 1
	safeDowngrade   = 2
	unsafeDowngrade = 3
)

// updateFeatures decides UpdateFeatures (KIP-584). It makes all the updates or none.
func (a admin) updateFeatures(req *kmsg.UpdateFeaturesRequest) kmsg.Response {
	resp := kmsg.NewPtrUpdateFeaturesResponse()
	for _, update := range req.FeatureUpdates {
		if req.Version == 0 && update.AllowDowngrade {
			update.UpgradeType = safeDowngrade
		}
		if err := a.checkFeatureUpdate(update); err != nil {
			resp.ErrorCode, resp.ErrorMessage = Outcome(err)
			return resp
		}
	}

	for _, update := range req.FeatureUpdates {
		if update.MaxVersionLevel != a.img.Feature(update.Feature) {
			a.add(&image.FeatureRecord{Name: update.Feature, Level: update.MaxVersionLevel})
		}
		resp.Results = append(resp.Results, kmsg.UpdateFeaturesResponseResult{Feature: update.Feature, ErrorMessage: new(string)})
	}
	return resp
}

// checkFeatureUpdate allows a level only if every node supports it. The format level can never be lowered.
func (a admin) checkFeatureUpdate(update kmsg.UpdateFeaturesRequestFeatureUpdate) error {
	refuse := func(format string, args ...any) error {
		return protocol.Errorf(kerr.InvalidUpdateVersion, "cannot set %q to %d: "+format,
			append([]any{update.Feature, update.MaxVersionLevel}, args...)...)
	}

	// A node that is down counts: it has to be able to read the metadata when it comes back.
	for _, id := range a.img.Members() {
		broker := a.img.Broker(id)
		if broker == nil {
			return refuse("voter %d has not registered, so what it supports is unknown", id)
		}
		supported := image.Supported(broker.Features, update.Feature)
		if supported.Max == 0 {
			return refuse("node %d does not know this feature", id)
		}
		if !supported.Contains(update.MaxVersionLevel) {
			return refuse("node %d supports only %d to %d", id, supported.Min, supported.Max)
		}
	}

	current := a.img.Feature(update.Feature)
	switch {
	case update.UpgradeType < upgrade || update.UpgradeType > unsafeDowngrade:
		return refuse("unknown upgrade type %d", update.UpgradeType)
	case update.MaxVersionLevel < current && update.Feature == image.FormatVersion:
		return refuse("data may already have been written in format %d", current)
	case update.MaxVersionLevel < current && update.UpgradeType == upgrade:
		return refuse("that is a downgrade from %d, and the request is for an upgrade", current)
	case update.MaxVersionLevel > current && update.UpgradeType != upgrade:
		return refuse("that is an upgrade from %d, and the request is for a downgrade", current)
	}

	if update.Feature == image.ShareVersion && update.MaxVersionLevel >= image.ShareDeadLetters {
		if err := a.img.FormatLevel().Require(format.DeadLetters, "that"); err != nil {
			return refuse("%v", err)
		}
	}
	return nil
}
