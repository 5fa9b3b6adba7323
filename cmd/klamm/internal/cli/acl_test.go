package cli

import (
	"fmt"
	"strings"
	"testing"
)

func TestACLDeleteIsNeverWiderThanItsFlagsAndTakesAnyNumber(t *testing.T) {
	sh, _ := startShell(t, settings("super.users=User:ANONYMOUS",
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer")...)
	var topics []string
	for i := range 1001 {
		topics = append(topics, fmt.Sprint("t", i))
	}
	sh.ok("acl create --principal alice --allow read --cluster --topic " + strings.Join(topics, ","))
	sh.ok("acl create --principal alice --allow read --prefix --topic t0")
	sh.fails("acl delete -y --cluster=false", "the filter is empty")
	sh.fails("acl delete -y --cluster=false --prefix", "the filter is empty")
	sh.fails("acl delete -y --principal alice --host=", "--host is empty")
	sh.ok("acl delete -y --principal alice --cluster=false --prefix=false")
	left := decoded[[]aclDescription](sh, "acl list")
	if len(left) != 2 || left[0].Resource != "cluster" || left[1].Pattern != "prefixed" {
		t.Errorf("%d ACLs are left, of which the first are %v", len(left), left[:min(len(left), 2)])
	}
}
