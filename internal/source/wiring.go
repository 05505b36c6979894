package source

import (
	"context"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/transaction"
)

// Wiring is what a container is built from. The factory package fills it in.
type Wiring struct {
	Source    Source
	Publisher Publisher
	Logger    *zap.Logger

	// Transactor, if not nil, makes each attempt and its middleware one transaction.
	Transactor transaction.Transactor

	// Transactions is nil unless the sources commit in Kafka transactions.
	Transactions *Transactions

	// Prepare, if not nil, is called at the start of each run, before any source is
	// opened. Its error ends the run.
	Prepare func(context.Context) error

	// DelayQueue, if nil, leaves every waiting record in its partition.
	DelayQueue DelayQueue

	// ControlAgent, if not nil, is called in the background while a record is old.
	ControlAgent ControlAgent

	// RetrySource builds the Unordered source that reads retry topics, without
	// connecting. It is needed only with listener.RetryTopics.
	RetrySource func(group string, topics []string) (Source, error)

	// EarlierRetrySource is RetrySource for retry topics that the group used
	// under other settings. Its member joins beside that of RetrySource, so it
	// must not be static. If it is nil, such topics are not looked for.
	EarlierRetrySource func(group string, topics []string) (Source, error)

	// ConnectInspector is called in the background, from the start of a run. If
	// it is nil, neither retention nor earlier retry topics are checked.
	ConnectInspector func(context.Context) (TopicInspector, error)
}
