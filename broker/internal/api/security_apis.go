package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
)

func (h *Handlers) securityAPIs() []row {
	return []row{
		serveInline(0, 1, h.saslHandshake, anyone),
		serveInline(0, 2, h.saslAuthenticate, anyone),
		serve(1, 3, h.describeACLs, onCluster[*kmsg.DescribeACLsRequest](auth.Describe)),
		serve(1, 3, h.createACLs, alterCluster(auth.Alter, failCreateACLs)),
		serve(1, 3, h.deleteACLs, alterCluster(auth.Alter, failDeleteACLs)),
		serve(0, 0, h.describeCredentials, mayDescribeCredentials),
		serve(0, 0, h.alterCredentials, alterCluster(auth.Alter, failAlterCredentials)),
		serve(0, 1, h.describeClientQuotas, onCluster[*kmsg.DescribeClientQuotasRequest](auth.DescribeConfigs)),
		serve(0, 1, h.alterClientQuotas, alterCluster(auth.AlterConfigs, failAlterClientQuotas)),
	}
}

// alterCluster is onCluster for an API that has its own way to fail as a whole.
func alterCluster[R kmsg.Request](op kmsg.ACLOperation, fail func(R, error) kmsg.Response) guard[R] {
	return func(c caller, req R) verdict {
		if err := c.cluster(op); err != nil {
			return verdict{refusal: fail(req, err)}
		}
		return verdict{}
	}
}

func mayDescribeCredentials(c caller, req *kmsg.DescribeUserSCRAMCredentialsRequest) verdict {
	v := refuseIf(req, c.cluster(auth.Describe))
	if resp, ok := v.refusal.(*kmsg.DescribeUserSCRAMCredentialsResponse); ok {
		for range req.Users {
			resp.Results = append(resp.Results, kmsg.DescribeUserSCRAMCredentialsResponseResult{ErrorCode: resp.ErrorCode, ErrorMessage: resp.ErrorMessage})
		}
	}
	return v
}
