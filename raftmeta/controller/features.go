package controller

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	upgrade         = 1
	safeDowngrade   = 2
	unsafeDowngrade = 3
)

// updateFeatures makes all the updates or none.
func (a admin) updateFeatures(req *kmsg.UpdateFeaturesRequest) kmsg.Response {
	resp := kmsg.NewPtrUpdateFeaturesResponse()
	for _, u := range req.FeatureUpdates {
		if req.Version == 0 && u.AllowDowngrade {
			u.UpgradeType = safeDowngrade
		}
		if err := a.checkFeatureUpdate(u); err != nil {
			resp.ErrorCode, resp.ErrorMessage = Outcome(err)
			return resp
		}
	}
	for _, u := range req.FeatureUpdates {
		if u.MaxVersionLevel != a.img.Feature(u.Feature) {
			a.add(&image.FeatureRecord{Name: u.Feature, Level: u.MaxVersionLevel})
		}
		resp.Results = append(resp.Results, kmsg.UpdateFeaturesResponseResult{Feature: u.Feature, ErrorMessage: new(string)})
	}
	return resp
}

func (a admin) checkFeatureUpdate(u kmsg.UpdateFeaturesRequestFeatureUpdate) error {
	refuse := func(format string, args ...any) error {
		return protocol.Errorf(kerr.InvalidUpdateVersion, "cannot set %q to %d: "+format,
			append([]any{u.Feature, u.MaxVersionLevel}, args...)...)
	}
	// A node that is down counts: it has to be able to read the metadata when it comes back.
	for _, id := range a.img.Members() {
		b := a.img.Broker(id)
		if b == nil {
			return refuse("voter %d has not registered, so what it supports is unknown", id)
		}
		f := image.Supported(b.Features, u.Feature)
		if f.Max == 0 {
			return refuse("node %d does not know this feature", id)
		}
		if !f.Contains(u.MaxVersionLevel) {
			return refuse("node %d supports only %d to %d", id, f.Min, f.Max)
		}
	}
	switch current := a.img.Feature(u.Feature); {
	case u.UpgradeType < upgrade || u.UpgradeType > unsafeDowngrade:
		return refuse("unknown upgrade type %d", u.UpgradeType)
	case u.MaxVersionLevel < current && u.Feature == image.FormatVersion:
		return refuse("data may already have been written in format %d", current)
	case u.MaxVersionLevel < current && u.UpgradeType == upgrade:
		return refuse("that is a downgrade from %d, and the request is for an upgrade", current)
	case u.MaxVersionLevel > current && u.UpgradeType != upgrade:
		return refuse("that is an upgrade from %d, and the request is for a downgrade", current)
	}
	return nil
}
