package dlt

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/hark-go/hark/internal/admin"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/kafka/scan"
)

// Filter selects dead letters. Its zero value selects all. Its JSON is part of the replay journal's format.
type Filter struct {
	Since time.Time `json:"since,omitzero"`  // inclusive bound on Record.Timestamp
	Until time.Time `json:"until,omitzero"`  // exclusive bound on Record.Timestamp
	Group string    `json:"group,omitempty"` // the last group in which the record failed
	Error string    `json:"error,omitempty"` // a case-insensitive substring of the error's type, cause or message

	// Text is like Error, but may also be in the key, the value or the value of one of the record's own headers.
	Text      string `json:"text,omitempty"`
	Signature string `json:"signature,omitempty"` // the ID of the error's [Signature]
}

// Match reports whether f selects r.
func (f Filter) Match(r *Record) bool {
	return (f.Since.IsZero() || !r.Timestamp.Before(f.Since)) &&
		(f.Until.IsZero() || r.Timestamp.Before(f.Until)) &&
		(f.Group == "" || f.Group == r.Origin.Group) &&
		(f.Error == "" || r.hasInFailure(f.Error)) &&
		(f.Signature == "" || f.Signature == ComputeSignature(r.Failure).ID) &&
		(f.Text == "" || r.hasInFailure(f.Text) || r.hasInContent(f.Text))
}

func (r *Record) hasInFailure(text string) bool {
	text = strings.ToLower(text)
	containsText := func(field string) bool { return strings.Contains(strings.ToLower(field), text) }
	return containsText(r.Failure.Type) || containsText(r.Failure.Cause) || containsText(r.Failure.Message)
}

func (r *Record) hasInContent(text string) bool {
	lowerText := bytes.ToLower([]byte(text))
	containsText := func(field []byte) bool { return bytes.Contains(bytes.ToLower(field), lowerText) }
	return containsText(r.Content.Key) || containsText(r.Content.Value) ||
		slices.ContainsFunc(deadletter.StripHeaders(r.Content.Headers), func(h deadletter.Header) bool { return containsText(h.Value) })
}

// FilterText is a [Filter] as the user entered it. An empty field is unset.
type FilterText struct{ Since, Until, Group, Error, Text, Signature string }

// String identifies the filter in the replay journal, so its format must not change.
func (t FilterText) String() string {
	name := fmt.Sprintf("since=%s until=%s group=%q error=%q", t.Since, t.Until, t.Group, t.Error)
	if t.Text != "" || t.Signature != "" {
		name += fmt.Sprintf(" text=%q signature=%q", t.Text, t.Signature)
	}
	return name
}

// Parse validates t, and resolves relative times against now. Its error is an [*admin.FieldError].
func (t FilterText) Parse(now time.Time) (filter Filter, err error) {
	for field, text := range map[string]string{"group": t.Group, "error": t.Error, "text": t.Text, "signature": t.Signature} {
		if !utf8.ValidString(text) {
			return filter, &admin.FieldError{Field: field, Err: errors.New("it must be valid UTF-8")}
		}
	}
	filter = Filter{Group: t.Group, Error: t.Error, Text: t.Text, Signature: t.Signature}
	filter.Since, filter.Until, err = admin.ParseTimeRange(
		admin.TimeField{Name: "since", Text: t.Since}, admin.TimeField{Name: "until", Text: t.Until}, now, scan.ParseTime)
	return filter, err
}
