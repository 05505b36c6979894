package record

// MessageIDHeader is on each message from an outbox. Its value is a UUID as text, which
// is the same if the message is written again.
const MessageIDHeader = "hark_message-id"
