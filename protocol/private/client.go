package private

import (
	"context"
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/klamm-mq/klamm/internal/release"
)

// SoftwareName is what Klamm's own tools call themselves in ApiVersions (KIP-511).
const SoftwareName = "klamm"

// SoftwareVersion is the release's name as ApiVersions takes it: only letters and digits, with dots between them.
func SoftwareVersion() string {
	return strings.Join(regexp.MustCompile(`[a-zA-Z0-9]+`).FindAllString(release.Name(), -1), ".")
}

// ClientOptions let a kgo client send private requests. It then refuses to send one to a broker that does not list it, such as
// Kafka or an earlier release, which would close the connection.
func ClientOptions() []kgo.Opt {
	versions := kversion.Stable()
	for _, api := range apis() {
		req := api.newRequest()
		versions.SetMaxKeyVersion(req.Key(), req.MaxVersion())
	}
	return []kgo.Opt{kgo.MaxVersions(versions), kgo.SoftwareNameAndVersion(SoftwareName, SoftwareVersion())}
}

// Send returns the result of a request, or the broker's refusal as an error. A kgo.Client sends to any broker, and a kgo.Broker
// to that one.
func (r *Request[A, R]) Send(ctx context.Context, to kmsg.Requestor) (none R, err error) {
	resp, err := to.Request(ctx, r)
	if err != nil {
		return none, err
	}
	typed := resp.(*Response[A, R])
	return typed.Result, typed.Err()
}
