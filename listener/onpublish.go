package listener

import "context"

// OnPublish has f called before each reply is written, and before each message
// that a handler sends through a [Sender] with its own context. f may change m,
// to add trace headers for example. It is not called for dead letters and
// retries, which keep the headers of their record.
func OnPublish(f func(ctx context.Context, m *Message)) Option {
	return func(s *settings) {
		s.require(f != nil, "OnPublish: the function is nil")
		s.publishHooks = append(s.publishHooks, f)
	}
}

// finishMessage applies opts and the hooks of ctx to m, and validates the result.
func finishMessage(ctx context.Context, m *Message, opts []SendOption) error {
	for _, option := range opts {
		option(m)
	}
	for _, hook := range findPublishHooks(ctx) {
		hook(ctx, m)
	}
	return validateMessage(m)
}

func findPublishHooks(ctx context.Context) []func(context.Context, *Message) {
	if c := FromContext(ctx); c != nil {
		return c.publishHooks
	}
	return nil
}
