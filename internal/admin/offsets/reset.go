package offsets

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/admin/manage"
)

// NoLeaderEpoch in a commit keeps consumers from checking the offset against the log's epochs.
const NoLeaderEpoch = -1

// Reset sets a share group's start offsets (KIP-932), or commits for any other group from outside it. The coordinator takes either
// only while the group is empty, and the error is kerr.NonEmptyGroup otherwise.
func Reset(ctx context.Context, admin *kadm.Client, group string, isShareGroup bool, offsets kadm.Offsets) error {
	if isShareGroup {
		altered, err := admin.AlterShareGroupOffsets(ctx, group, offsets)
		if errors.Is(err, kerr.PolicyViolation) { // kadm drops the broker's message.
			return manage.Refusal(err, "some of the group's dead letters are not written yet; klamm group describe says why")
		}
		offsets.Each(func(o kadm.Offset) { err = cmp.Or(err, altered[o.Topic][o.Partition]) })
		return err
	}

	err := admin.CommitAllOffsets(ctx, group, offsets)
	if errors.Is(err, kerr.UnknownMemberID) {
		return kerr.NonEmptyGroup
	}
	return err
}
