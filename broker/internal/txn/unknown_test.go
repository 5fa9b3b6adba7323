package txn

import "testing"

func TestLoadPassesOverUnknownRecords(t *testing.T) {
	scenario(t, func(c *cluster) {
		p := c.must(c.init(NoProducer()))
		c.begin(p, AddByBroker)
		c.is(c.shards.Do(c.ctx, 0, func(m *machine) error {
			m.Put([]byte("no such type"), []byte("value"))
			m.Put([]byte{0, 1, 0, 0}, nil)
			m.Put(encodeKey(testID), []byte{0, 99})
			return nil
		}), nil)
		c.failOver()
		c.shows("Ongoing", p)
	})
}
