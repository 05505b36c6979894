// Package redact keeps record data out of the text of errors, which reaches
// logs, while a dead letter still gets the whole text.
//
//	err := redact.Errorf(fmt.Errorf("no route for %q", headerValue), "no route for header %s", headerName)
//	log.Print(err)             // no route for header type
//	text := redact.Detail(err) // no route for "refund"
package redact

import (
	"errors"
	"fmt"
	"strings"
)

// Error shows a summary in place of the text of its cause. errors.Is and
// errors.As reach the cause.
type Error struct {
	summary string
	cause   error
}

func (e *Error) Error() string { return e.summary }
func (e *Error) Unwrap() error { return e.cause }

// Errorf wraps cause, whose text may quote a key, a value or a header, in an
// [Error]. format and args make its summary, and must hold no record data. It
// returns nil if cause is nil.
func Errorf(cause error, format string, args ...any) error {
	if cause == nil {
		return nil
	}
	return &Error{fmt.Sprintf(format, args...), cause}
}

// Safe declares that the text of err holds no record data, so that a caller that
// hides a decoder's text may show it. It returns nil if err is nil.
func Safe(err error) error {
	if err == nil {
		return nil
	}
	return &Error{err.Error(), err}
}

// Detail returns the text of err with each summary replaced by the text of its
// cause. The result may hold record data: write it only where the record goes.
func Detail(err error) string {
	text := fmt.Sprint(err)
	var detail strings.Builder
	for _, redacted := range findOutermost(err) {
		if before, after, found := strings.Cut(text, redacted.summary); found {
			detail.WriteString(before + Detail(redacted.cause))
			text = after
		}
	}
	return detail.String() + text
}

// findOutermost returns the Errors in the tree of err that no other Error wraps, in depth-first order.
func findOutermost(err error) (found []*Error) {
	for ; err != nil; err = errors.Unwrap(err) {
		switch node := err.(type) { //nolint:errorlint // errors.As would stop at the first match
		case *Error:
			return []*Error{node}
		case interface{ Unwrap() []error }:
			for _, branch := range node.Unwrap() {
				found = append(found, findOutermost(branch)...)
			}
		case interface{ As(any) bool }:
			if redacted := (*Error)(nil); errors.Unwrap(err) == nil && node.As(&redacted) {
				return []*Error{redacted}
			}
		}
	}
	return found
}
