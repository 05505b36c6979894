package recordbatch

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type abortedTransaction = kmsg.FetchResponseTopicPartitionAbortedTransaction

// TransactionFilter finds the committed batches of one partition in one fetch response.
type TransactionFilter struct {
	abortedTransactions []abortedTransaction // those that start later, in order
	abortingProducers   map[int64]bool       // by producer ID
}

// NewTransactionFilter returns the filter for resp, whose aborted transactions it sorts.
// There are none if uncommitted records were requested.
func NewTransactionFilter(resp *kmsg.FetchResponseTopicPartition) TransactionFilter {
	slices.SortFunc(resp.AbortedTransactions, func(a, b abortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return TransactionFilter{abortedTransactions: resp.AbortedTransactions}
}

// IsCommitted reports whether b is neither a transaction marker nor aborted. It must be
// called for each batch, in order.
func (f *TransactionFilter) IsCommitted(b *Batch) bool {
	for ; len(f.abortedTransactions) > 0 && f.abortedTransactions[0].FirstOffset <= b.LastOffset; f.abortedTransactions = f.abortedTransactions[1:] {
		if f.abortingProducers == nil {
			f.abortingProducers = map[int64]bool{}
		}
		f.abortingProducers[f.abortedTransactions[0].ProducerID] = true
	}
	if b.Control {
		delete(f.abortingProducers, b.ProducerID)
	}
	return !b.Control && (!b.Transactional || !f.abortingProducers[b.ProducerID])
}
