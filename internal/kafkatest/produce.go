package kafkatest

import (
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
)

// recordClient is the part of a [Cluster] that writes and reads records.
type recordClient struct {
	*connection
	topics topicAdmin
}

// Produce writes each record to its Topic and Partition, and sets its Offset.
// Records of separate calls never share a batch.
func (c recordClient) Produce(records ...*kgo.Record) {
	c.t.Helper()
	c.requireNoError(c.Client.ProduceSync(c.newContext(), records...).FirstErr(), "produce")
}

// FillTopic writes the values "0" to "n-1" to a topic's partitions round-robin, without keys.
func (c recordClient) FillTopic(topic string, n int) {
	c.t.Helper()
	partitions := len(c.topics.EndOffsets(topic))
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Partition: int32(i % partitions), Value: []byte(strconv.Itoa(i))}
	}
	c.Produce(records...)
}

// NewRecords returns a record for partition 0 of topic for each value.
func NewRecords(topic string, values ...string) []*kgo.Record {
	records := make([]*kgo.Record, len(values))
	for i, value := range values {
		records[i] = &kgo.Record{Topic: topic, Value: []byte(value)}
	}
	return records
}

// Transaction is an open transaction. One goroutine at a time may use it.
type Transaction struct {
	cluster recordClient
	client  *kgo.Client
	records []*kgo.Record
}

// BeginTransaction writes records in a transaction and leaves it open:
//
//	c.BeginTransaction(kafkatest.NewRecords(topic, "a", "b")...).Abort()
func (c recordClient) BeginTransaction(records ...*kgo.Record) *Transaction {
	c.t.Helper()
	client := c.NewClient(kgo.TransactionalID(c.Name()), kgo.TransactionTimeout(2*WaitTimeout))
	c.requireNoError(client.BeginTransaction(), "begin a transaction")
	tx := &Transaction{cluster: c, client: client}
	tx.Produce(records...)
	return tx
}

// Produce adds records to the transaction.
func (tx *Transaction) Produce(records ...*kgo.Record) {
	c := tx.cluster
	c.t.Helper()
	c.requireNoError(tx.client.ProduceSync(c.newContext(), records...).FirstErr(), "produce in a transaction")
	tx.records = append(tx.records, records...)
}

// Commit returns once the transaction's commit markers are in the log.
func (tx *Transaction) Commit() {
	tx.cluster.t.Helper()
	tx.endTransaction(kgo.TryCommit)
}

// Abort returns once the transaction's abort markers are in the log.
func (tx *Transaction) Abort() {
	tx.cluster.t.Helper()
	tx.endTransaction(kgo.TryAbort)
}

// endTransaction waits for the markers, which Kafka writes after it responds to EndTxn.
func (tx *Transaction) endTransaction(decision kgo.TransactionEndTry) {
	c := tx.cluster
	c.t.Helper()
	before := map[string]map[int32]int64{}
	for _, r := range tx.records {
		if before[r.Topic] == nil {
			before[r.Topic] = c.topics.EndOffsets(r.Topic)
		}
	}
	c.requireNoError(tx.client.EndTransaction(c.newContext(), decision), "end a transaction")
	for topic, ends := range before {
		WaitUntil(c.t, "transaction markers in "+topic, func() bool {
			current := c.topics.EndOffsets(topic)
			for _, r := range tx.records {
				if r.Topic == topic && current[r.Partition] == ends[r.Partition] {
					return false
				}
			}
			return true
		})
	}
}
