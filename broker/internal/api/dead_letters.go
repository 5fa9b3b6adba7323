package api

import (
	"context"
	"net/netip"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/broker/internal/share"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// groupTopicsTimeout bounds a guard's wait for a group's coordinator.
const groupTopicsTimeout = 3 * time.Second

// checkDeadLetterChange keeps dead letters from becoming a way around the ACLs. The broker writes them with its own rights, so
// whoever names their topic needs Write on it, and whoever sends copies there needs Read on what is copied.
//
// assigned holds the settings that a request gives a value. Each is judged by itself as well as with the group's current ones, so
// that two requests at once can do no more than each alone.
func (c caller) checkDeadLetterChange(groupID string, assigned map[string]string) error {
	if _, named := assigned[controller.DeadLetterUser]; named {
		return protocol.Errorf(kerr.InvalidConfig, "%s is not a setting", controller.DeadLetterUser)
	}
	topic, copies := config.DeadLettersOf(assigned)
	currentTopic, currentlyCopies := config.DeadLettersOf(c.img.GroupConfigs(groupID))
	if topic != "" && !c.Allows(auth.Write, auth.Topic(topic)) {
		return protocol.Errorf(kerr.TopicAuthorizationFailed, "%s needs Write on the topic that it names", config.DeadLetterTopic)
	}

	_, setsCopy := assigned[config.DeadLetterCopy]
	redirectsCopies := topic != "" && topic != currentTopic && currentlyCopies && !setsCopy
	if !copies && !redirectsCopies || c.Allows(auth.Read, auth.Everything()) {
		return nil
	}
	topics, err := c.handlers.shareGroupTopics(c.img, groupID)
	if err != nil {
		return protocol.Errorf(kerr.CoordinatorNotAvailable, "cannot find out which topics the group would copy from: %v", err)
	}
	for _, name := range topics {
		if !c.Allows(auth.Read, auth.Topic(name)) {
			return protocol.Errorf(kerr.TopicAuthorizationFailed, "%s needs Read on all of the group's topics", config.DeadLetterCopy)
		}
	}
	return nil
}

// deadLetterUser returns the value of controller.DeadLetterUser that must go with a change of one setting, or nil if that stays.
// A group can subscribe to more topics after checkDeadLetterChange, so MayCopy asks about this user again for each batch of letters.
func (c caller) deadLetterUser(kind kmsg.ConfigResourceType, name string, value *string) *string {
	topic, copies := config.DeadLettersOf(map[string]string{name: orEmpty(value)})
	switch {
	case kind != kmsg.ConfigResourceTypeGroupConfig || topic == "" && !copies:
		return nil
	case c.Allows(auth.Read, auth.Everything()):
		return new("")
	}
	return new(c.Principal.Host.WithZone("").String() + "%" + c.Principal.Name)
}

// MayCopy says why a group with these settings may not copy a topic's records into its dead letters, or returns nil.
func (h *Handlers) MayCopy(overrides map[string]string, topic string) error {
	host, name, isLimited := strings.Cut(overrides[controller.DeadLetterUser], "%")
	user := auth.Caller{Principal: auth.Principal{Name: name}, Authorize: h.Authorize}
	user.Principal.Host, _ = netip.ParseAddr(host) // A client without an address gets the zero one again.
	if isLimited && !user.Allows(auth.Read, auth.Topic(topic)) {
		return protocol.Errorf(kerr.TopicAuthorizationFailed, "%s, who asked for the copies, has no Read on the topic", name)
	}
	return nil
}

// shareGroupTopics asks a group's coordinator, on whichever broker it is, for the topics that the group has offsets on.
func (h *Handlers) shareGroupTopics(img *image.Image, groupID string) (names []string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), groupTopicsTimeout)
	defer cancel()
	asked, coordinator := askedShareGroup{GroupID: groupID}, share.CoordinatorOf(img, groupID)
	switch {
	case img.Topic(systopic.Offsets) == nil:
		return nil, nil
	case coordinator == image.NoLeader:
		return nil, kerr.CoordinatorNotAvailable
	case coordinator == h.NodeID:
		topics, err := h.Groups.ShareOffsets(ctx, asked)
		return mapSlice(topics, func(t group.ShareOffsets) string { return t.Topic }), err
	}

	clients := link.NewClients(h.Meta.DialBroker, "klamm-dead-letters")
	defer clients.HangUp()
	req := &kmsg.DescribeShareGroupOffsetsRequest{Groups: []askedShareGroup{asked}}
	resp, err := link.Request[*kmsg.DescribeShareGroupOffsetsResponse](ctx, clients, coordinator, req)
	if err != nil {
		return nil, err
	}
	for _, result := range resp.Groups {
		names, err = mapSlice(result.Topics, func(t shareTopicResult) string { return t.Topic }), kerr.ErrorForCode(result.ErrorCode)
	}
	return names, err
}

// CreateDeadLetterTopic creates a topic that takes dead letters, with the defaults otherwise. One that exists is no error.
func (h *Handlers) CreateDeadLetterTopic(ctx context.Context, name string) error {
	req := &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{{
		Topic: name, NumPartitions: -1, ReplicationFactor: -1,
		Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: config.DeadLetterEnable, Value: new("true")}},
	}}}
	switch result := h.createOnceABrokerCanLead(ctx, req).Topics[0]; result.ErrorCode {
	case 0:
		changeLog{start: h.Log.Info}.entry().Str("topic", name).Bool("auto", true).Msg("created a topic")
	case kerr.TopicAlreadyExists.Code:
	default:
		return protocol.Errorf(kerr.TypedErrorForCode(result.ErrorCode), "%s", orEmpty(result.ErrorMessage))
	}
	return nil
}
