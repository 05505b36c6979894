package source

// WriteObserver follows one message that is written asynchronously. Its methods
// are called with no lock of the publisher held, and may take the container's mutex.
type WriteObserver interface {
	// IsCancelled reports whether the message is no longer needed. The publisher
	// then may fail it instead of sending it, or sending it again. It takes no lock.
	IsCancelled() bool

	// ObserveRetry reports that the write to topic has failed with err, or has had
	// no response for several seconds, and continues.
	ObserveRetry(topic string, err error)

	// Complete is called exactly once: with nil when all in-sync replicas have the
	// message, and otherwise with the reason why it is not retried.
	Complete(err error)
}
