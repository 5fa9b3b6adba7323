package api

import (
	"strings"
	"testing"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestChangeLogKeepsAnUncertainChangeAndHidesItsSecrets(t *testing.T) {
	var text strings.Builder
	log := zerolog.New(&text)
	req := &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1",
		Configs: []kmsg.AlterConfigsRequestResourceConfig{
			{Name: "ssl.key.password", Value: new("pear")},
			{Name: "plugin.token", Value: new("plum")},
			{Name: "num.partitions", Value: new("3")},
		},
	}}}
	logAlterConfigs(changeLog{start: log.Info}, req, &kmsg.AlterConfigsResponse{Resources: []kmsg.AlterConfigsResponseResource{
		{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1", ErrorCode: kerr.RequestTimedOut.Code},
	}})
	const want = `{"level":"info","outcome":"unknown","resource_type":"BROKER","resource":"1",` +
		`"settings":["ssl.key.password=[hidden]","plugin.token=[hidden]","num.partitions=3"],"message":"replaced all settings"}` + "\n"
	if text.String() != want {
		t.Errorf("got %s", text.String())
	}
}
