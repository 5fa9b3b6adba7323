package image

import (
	"fmt"

	"github.com/klamm-mq/klamm/internal/codec"
)

// GrowingTopicRecord says whether a topic gains replicas as the cluster gains brokers.
type GrowingTopicRecord struct {
	TopicID [16]byte
	Growing bool
}

func (*GrowingTopicRecord) kind() recordKind { return growingTopicKind }

func (r *GrowingTopicRecord) fields(c *codec.Codec) {
	c.ID(&r.TopicID)
	c.Flag(&r.Growing)
}

func (r *GrowingTopicRecord) apply(b *builder) error {
	t := b.TopicByID(r.TopicID)
	if t == nil {
		return fmt.Errorf("there is no topic %x to grow", r.TopicID)
	}
	b.edit(t).Growing = r.Growing
	return nil
}
