package api

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func askApiVersions(t *testing.T, req kmsg.ApiVersionsRequest) *kmsg.ApiVersionsResponse {
	table := (&Handlers{NodeID: 1, Images: image.NewFeed()}).Table()
	row := table[slices.IndexFunc(table, func(api server.API) bool { return api.Key == req.Key() })]
	return row.Handle(t.Context(), &server.Request{Session: new(server.Session), Body: &req}).Response.(*kmsg.ApiVersionsResponse)
}

func TestApiVersionsAdvertisesTheTable(t *testing.T) {
	table := slices.DeleteFunc(new(Handlers).Table(), func(api server.API) bool { return api.PeerOnly })
	advertised := askApiVersions(t, kmsg.ApiVersionsRequest{ClientSoftwareName: private.SoftwareName}).ApiKeys
	if len(advertised) != len(table) {
		t.Fatalf("%d APIs are advertised and %d served", len(advertised), len(table))
	}
	for i, api := range table {
		if api.MinVersion < 0 || api.MinVersion > api.MaxVersion || api.MaxVersion > private.RequestForKey(api.Key).MaxVersion() {
			t.Errorf("%s is served from v%d to v%d", api.Name(), api.MinVersion, api.MaxVersion)
		}
		if api.Key == int16(kmsg.Produce) {
			api.MinVersion = 0
		}
		if got := advertised[i]; got.ApiKey != api.Key || got.MinVersion != api.MinVersion || got.MaxVersion != api.MaxVersion {
			t.Errorf("%s is advertised as %+v", api.Name(), got)
		}
	}
}

// franz-go names the newest release of which a broker has every API.
func TestTheVersionGuessIsRecent(t *testing.T) {
	versions := kversion.FromApiVersionsResponse(askApiVersions(t, kmsg.ApiVersionsRequest{}))
	if got, want := versions.VersionGuess(), "at least v3.9"; got != want {
		t.Errorf("the guess is %q, want %q", got, want)
	}
	missing := []int16{71, 72, 80, 81, 83, 84, 85, 86, 87, 88, 89, 93, 94} // as docs/compatibility.md lists them
	if got, want := versions.VersionGuess(kversion.SkipKeys(missing...)), "v4.4"; got != want {
		t.Errorf("without the missing APIs the guess is %q, want %q", got, want)
	}
}

func TestApiVersionsHidesOptionalFeaturesFromOldClients(t *testing.T) {
	for version, want := range map[int16]bool{3: false, 4: true} {
		resp := askApiVersions(t, kmsg.ApiVersionsRequest{Version: version, ClientSoftwareName: "a", ClientSoftwareVersion: "1"})
		canBeOff := func(f kmsg.ApiVersionsResponseSupportedFeature) bool { return f.MinVersion == 0 }
		got := slices.ContainsFunc(resp.SupportedFeatures, canBeOff)
		if got != want || len(resp.SupportedFeatures) == 0 || resp.FinalizedFeaturesEpoch != -1 {
			t.Errorf("v%d: %+v at epoch %d", version, resp.SupportedFeatures, resp.FinalizedFeaturesEpoch)
		}
	}
}

func TestApiVersionsRefusals(t *testing.T) {
	cluster := "cluster"
	for _, c := range []struct {
		software string
		cluster  *string
		node     int32
		want     int16
	}{
		{"apache-kafka-java", nil, -1, 0},
		{"kgo", &cluster, 1, 0},
		{"", nil, -1, kerr.InvalidRequest.Code},
		{"two words", nil, -1, kerr.InvalidRequest.Code},
		{"caf\u00e9s", nil, -1, kerr.InvalidRequest.Code},
		{"dash-", nil, -1, kerr.InvalidRequest.Code},
		{"kgo", nil, 1, kerr.InvalidRequest.Code},
		{"kgo", &cluster, -1, kerr.InvalidRequest.Code},
		{"kgo", &cluster, 2, kerr.RebootstrapRequired.Code},
	} {
		resp := askApiVersions(t, kmsg.ApiVersionsRequest{
			Version: 5, ClientSoftwareName: c.software, ClientSoftwareVersion: "1.0", ClusterID: c.cluster, NodeID: c.node,
		})
		if resp.ErrorCode != c.want {
			t.Errorf("%+v: got code %d", c, resp.ErrorCode)
		}
	}
}
