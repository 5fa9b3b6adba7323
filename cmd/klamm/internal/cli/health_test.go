package cli

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/internal/admin/manage"
)

// views is every way of looking at a cluster, through node 1.
type views struct {
	shell
	node *brokertest.Node
}

func (v views) page(path string) string {
	req, err := http.NewRequestWithContext(v.t.Context(), http.MethodGet, "http://"+v.node.HTTPAddr()+path, nil)
	must(v.t, err)
	req.Close = true
	resp, err := new(http.Transport).RoundTrip(req)
	must(v.t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	must(v.t, err)
	return string(body)
}

// show waits until the status, the console and the metrics all have the problem. An empty kind is none.
func (v views) show(kind, message string) {
	v.t.Helper()
	metric, console := fmt.Sprintf(`klamm_health_findings{kind=%q,level="problem"} 1`, kind), message
	if kind == "" {
		metric, console = "\nklamm_health_ok 1", `<span class="tag good">ok</span>`
	}
	eventually(v.t, "the metrics have "+metric, func() bool { return strings.Contains(v.page("/metrics"), metric) })
	eventually(v.t, "the console shows "+console, func() bool { return strings.Contains(v.page("/"), console) })
	eventually(v.t, "the status shows "+message, func() bool {
		r := v.run(v.t.Context(), "cluster status --check --timeout 12s")
		return (r.status == 0) == (kind == "") && strings.Contains(r.errors, message)
	})
}

func TestEveryViewShowsEachBadState(t *testing.T) {
	t.Parallel()
	c := brokertest.Start(t, brokertest.Nodes(3))
	v := views{newShell(t, c.Node(1).Addr()), c.Node(1)}
	v.ok("topic create orders")
	v.show("", "")
	v.shows("cluster upgrade", "1 to 2", "The cluster is at format level 2.")
	v.fails("cluster status --ignore everything", `"everything" is not a kind of problem`)

	v.ok("topic create alone -r 1")
	v.show("single_copy", "1 topic with only one copy (alone)")
	v.ok("topic delete alone")

	admin := kadm.NewClient(v.client())
	for _, floor := range []*string{new("1152921504606846976"), nil} {
		changes := manage.ConfigAlterations(map[string]*string{"log.free.space.floor.bytes": floor})
		altered, err := admin.AlterBrokerConfigs(t.Context(), changes, 2)
		must(t, err)
		must(t, altered[0].Err)
		if floor != nil {
			v.show("broker_sick", "broker 2 is sick: its disk is full")
		}
	}
	v.show("", "")

	c.Node(3).Stop()
	v.show("broker_down", "broker 3 is down")
	v.show("no_spare_voter", "one more voter would cost the quorum")
	v.show("under_replicated", "1 partition under-replicated")
	v.fails("cluster upgrade --yes", "broker 3 does not answer")
	c.Node(3).Start()
	v.show("", "")

	c.Node(2).CutOff()
	c.Node(3).CutOff()
	v.show("no_controller", "no controller answers")
	v.shows("topic list --timeout 4s", "unknown: a broker does not answer")
	pages := v.page("/") + v.page("/topics") + v.page("/metrics")
	for _, comfort := range []string{"3 of 3", ">in sync<", "klamm_offline_partitions 0", "\nklamm_health_ok 1"} {
		if strings.Contains(pages, comfort) {
			t.Errorf("with two of three voters gone, a view shows %q", comfort)
		}
	}
}

func TestStatusDescribesBrokersThatAreFrozen(t *testing.T) {
	t.Parallel()
	c := brokertest.Start(t, brokertest.Nodes(3))
	sh := newShell(t, c.Node(1).Addr())
	sh.ok("topic create orders")

	// A socket that nobody accepts from takes connections and answers nothing, as a process does after SIGSTOP.
	c.Node(2).CutOff()
	c.Node(3).CutOff()
	for _, node := range []*brokertest.Node{c.Node(2), c.Node(3)} {
		frozen, err := net.Listen("tcp", node.Addr())
		must(t, err)
		defer frozen.Close()
	}
	sh.fails("cluster status --check --timeout 9s", "no controller answers")
}
