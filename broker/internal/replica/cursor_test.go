package replica_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/replicatest"
)

func TestASessionThatIsOverWatchesNothing(t *testing.T) {
	for name, end := range map[string]func(n *replicatest.Node, sessionID int32){
		"closed":  func(n *replicatest.Node, sessionID int32) { n.Fetch(replicatest.InSession(sessionID, -1)) },
		"expired": func(*replicatest.Node, int32) { time.Sleep(11 * time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := replicatest.Start(t, nil, replicatest.Alone(), replicatest.Alone())
				id := n.Fetch(replicatest.InSession(0, 0, 0, 0)).SessionID
				req := replicatest.InSession(id, 1)
				req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{TopicID: replicatest.TopicID(), Partitions: []int32{1}}}
				n.Fetch(req)
				if kept, forgotten := n.Partition(0).Watchers(), n.Partition(1).Watchers(); kept != 1 || forgotten != 0 {
					t.Fatalf("the kept partition has %d watchers and the forgotten one %d", kept, forgotten)
				}

				end(n, id)
				for _, p := range n.Partitions() {
					if p.Watchers() != 0 {
						t.Fatalf("%v is still watched", p.ID())
					}
				}
			})
		})
	}
}
