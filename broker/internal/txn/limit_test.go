package txn

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/fairshare"
)

func (c *cluster) initFrom(host, id string) error {
	return second(c.InitProducer(fairshare.WithClient(c.ctx, fairshare.Client{Host: host}), id, NoProducer(), testTimeoutMs))
}

func TestAClientWithEverNewIDsIsTheOneRefused(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.opts.Config().MaxTransactionalIDs = 30
		for i := range 20 {
			c.is(c.initFrom("buggy", fmt.Sprint("job-", i)), nil)
		}
		c.is(c.initFrom("buggy", "job-20"), kerr.ThrottlingQuotaExceeded)
		c.is(c.initFrom("buggy", "job-0"), nil)
		c.is(c.initFrom("good", "job-20"), nil)
		c.is(c.initFrom("good", strings.Repeat("x", 20*unitBytes)), kerr.ThrottlingQuotaExceeded)
		c.equal(c.Usage(), fairshare.Usage{Setting: "max.transactional.ids", Used: 21, Limit: 30, Refused: 2})

		deposed := c.Coordinator
		c.failOver()
		synctest.Wait()
		c.equal([]int64{deposed.Usage().Used, c.Usage().Used}, []int64{0, 21})
		time.Sleep(8 * 24 * time.Hour)
		c.equal(c.Usage().Used, int64(0))
	})
}

func TestAbandonedIDsMakeRoomAfterADay(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.opts.Config().MaxTransactionalIDs = 5
		for i := range 5 {
			c.is(c.initFrom(fmt.Sprint("pod", i), fmt.Sprint("job-", i)), nil)
		}
		c.is(c.initFrom("new", "job-5"), kerr.ThrottlingQuotaExceeded)
		time.Sleep(24 * time.Hour)
		c.is(c.initFrom("new", "job-5"), nil)
		c.equal(c.Usage().Used, int64(5))
	})
}

func TestAShortProducerExpiryDoesNotCostAQuietProducerItsID(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.opts.Config().MaxTransactionalIDs = 1
		c.opts.Config().ProducerIDExpiration = time.Minute
		c.is(c.initFrom("quiet", "payments"), nil)
		time.Sleep(time.Hour)
		c.is(c.initFrom("new", "job-1"), kerr.ThrottlingQuotaExceeded)
		_, err := c.Describe(c.ctx, "payments")
		c.is(err, nil)
	})
}
