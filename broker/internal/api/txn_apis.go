package api

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
)

func (h *Handlers) txnAPIs() []server.API {
	return []server.API{
		serve(0, 5, h.initProducerID),
		serve(0, 5, h.addPartitionsToTxn),
		serve(0, 4, h.addOffsetsToTxn),
		serve(0, 5, h.endTxn),
		serve(0, 0, h.describeTransactions),
		serve(0, 2, h.listTransactions),
	}
}

// txnCode returns err's code for a request version that may be older than PRODUCER_FENCED.
func txnCode(err error, knowsFenced bool) int16 {
	if !knowsFenced && errors.Is(err, kerr.ProducerFenced) {
		return kerr.InvalidProducerEpoch.Code
	}
	return protocol.Code(err)
}
