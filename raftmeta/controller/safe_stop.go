package controller

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// HandOverIfSafe is HandOver, unless CheckSafeToStop objects. The check and the change are one decision, so of two brokers that
// ask at once, the second is judged without the first.
func HandOverIfSafe(img *image.Image, m Member) ([]image.Record, error) {
	if err := CheckMember(img, m); err != nil {
		return nil, err
	}
	if err := CheckSafeToStop(img, m.ID); err != nil {
		return nil, err
	}
	return HandOver(img, m)
}

// CheckSafeToStop returns NOT_ENOUGH_REPLICAS, with the reason, if the quorum or some partition's min.insync.replicas needs the
// broker now. It disregards what would need the broker even with all the others in sync, since no wait can help that.
func CheckSafeToStop(img *image.Image, id int32) error {
	if broker := img.Broker(id); broker != nil && broker.Stopping {
		return nil // It has been let go already, and the reply was lost.
	}
	if err := checkQuorumWithout(img, id); err != nil {
		return err
	}

	count, example := 0, ""
	for t, index := range img.PartitionsOn(id) {
		p := t.Partitions[index]
		if !neededInISR(img, t, p, id) || !canEverSpare(img, t, p, id) {
			continue
		}
		count++
		if count == 1 {
			example = fmt.Sprintf("%s-%d, whose ISR is %v and minimum %d", t.Name, index, p.ISR, img.MinISR(t, p))
		}
	}
	if count > 0 {
		return protocol.Errorf(kerr.NotEnoughReplicas, "partitions that need this broker for min.insync.replicas: %d, such as %s",
			count, example)
	}
	return nil
}

// checkQuorumWithout counts only the voters that are active. One that is stopping may still vote, but not for long.
func checkQuorumWithout(img *image.Image, id int32) error {
	voters := img.Voters()
	// One or two voters can spare none. Two become three if there is another broker, as while a voter's disk is being replaced.
	canSpareOne := len(voters) > 2 || len(voters) == 2 && len(img.Members()) > 2
	if !canSpareOne || !slices.Contains(voters, id) {
		return nil
	}

	staying := filter(voters, func(voter int32) bool { return voter != id && img.Broker(voter).Active() })
	if len(staying) <= len(voters)/2 {
		return protocol.Errorf(kerr.NotEnoughReplicas, "the quorum needs this broker: of the voters %v, only %v would be left",
			voters, staying)
	}
	return nil
}

// neededInISR also holds if the partition is below its minimum already: it can still be read then, and others copy from it.
func neededInISR(img *image.Image, t *image.Topic, p *image.Partition, id int32) bool {
	if !slices.Contains(p.ISR, id) {
		return false
	}
	rest := *p
	rest.ISR = without(p.ISR, id)
	return rest.InSyncCount() < img.MinISR(t, p)
}

// canEverSpare judges by the replicas that the partition will have when any reassignment has finished.
func canEverSpare(img *image.Image, t *image.Topic, p *image.Partition, id int32) bool {
	target := image.Partition{Replicas: without(p.Replicas, p.Removing...)}
	return len(without(target.Replicas, id)) >= img.MinISR(t, &target)
}
