package api

import (
	"cmp"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// mapSlice returns one result for each item. The list is never nil, so it is never encoded as null.
func mapSlice[Item, Result any](items []Item, resultOf func(Item) Result) []Result {
	results := make([]Result, len(items))
	for i, item := range items {
		results[i] = resultOf(item)
	}
	return results
}

// failAll returns the results of items that all fail for one reason.
func failAll[Item, Result any](items []Item, err error, fail func(Item, error) Result) []Result {
	return mapSlice(items, func(item Item) Result { return fail(item, err) })
}

// indexBy maps items by a key, since a response may hold their results in another order than the request.
func indexBy[Key comparable, Item any](items []Item, keyOf func(Item) Key) map[Key]Item {
	index := make(map[Key]Item, len(items))
	for _, item := range items {
		index[keyOf(item)] = item
	}
	return index
}

// codeAndMessage returns the two fields in which a response reports an error. For nil they are 0 and null.
func codeAndMessage(err error) (int16, *string) { return protocol.Code(err), protocol.Message(err) }

// txnErrorCode returns err's code for a request whose version may be older than PRODUCER_FENCED (KIP-588).
func txnErrorCode(err error, knowsFenced bool) int16 {
	if !knowsFenced && errors.Is(err, kerr.ProducerFenced) {
		return kerr.InvalidProducerEpoch.Code
	}
	return protocol.Code(err)
}

// missingTopicCode tells a name that no topic can have from one that no topic has now.
func missingTopicCode(name string) int16 {
	return cmp.Or(protocol.Code(controller.CheckTopicName(name)), kerr.UnknownTopicOrPartition.Code)
}

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

func refByID(topicID [16]byte, partition int32) replica.Ref {
	return replica.Ref{TopicID: topicID, Partition: partition, ByID: true}
}
