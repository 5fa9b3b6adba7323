package api

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol"
)

func (h *Handlers) txnAPIs() []row {
	return []row{
		serve(0, 5, h.initProducerID, mayInitProducerID),
		serve(0, 5, h.addPartitionsToTxn, mayAddPartitionsToTxn),
		serve(0, 4, h.addOffsetsToTxn, mayAddOffsetsToTxn),
		serve(0, 5, h.endTxn, mayEndTxn),
		serve(0, 0, h.describeTransactions, mayDescribeTransactions),
		serve(0, 2, h.listTransactions, mayListTransactions),
	}
}

// txnCode returns err's code for a request version that may be older than PRODUCER_FENCED.
func txnCode(err error, knowsFenced bool) int16 {
	if !knowsFenced && errors.Is(err, kerr.ProducerFenced) {
		return kerr.InvalidProducerEpoch.Code
	}
	return protocol.Code(err)
}
