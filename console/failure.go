package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/hark-go/hark/internal/admin/browse"
	"github.com/hark-go/hark/internal/admin/cache"
	"github.com/hark-go/hark/internal/admin/groups"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/scan"
	"github.com/hark-go/hark/internal/record"
)

// statusError is an error in a request, with its HTTP status code.
type statusError struct {
	error
	statusCode int
}

func newStatusError(statusCode int, format string, args ...any) error {
	return statusError{fmt.Errorf(format, args...), statusCode}
}

// toBadRequest marks err as an error in the request's parameters, and keeps nil.
func toBadRequest(err error) error {
	if err == nil {
		return nil
	}
	return statusError{err, http.StatusBadRequest}
}

// failure is an error as a page explains it.
type failure struct {
	Title, Detail, Hint string
	StatusCode          int
}

var requestErrorTitles = map[int]string{
	http.StatusBadRequest: "That input is not valid",
	http.StatusForbidden:  "Not allowed",
	http.StatusNotFound:   "Not found",
	http.StatusConflict:   "Nothing was changed",
}

// explainError returns nil for nil.
func explainError(err error) *failure {
	if err == nil {
		return nil
	}
	f := &failure{Title: "The request failed", Detail: err.Error(), StatusCode: http.StatusBadGateway}
	requestErr, isRequestErr := errors.AsType[statusError](err)
	switch {
	case isRequestErr:
		f.Title, f.StatusCode = requestErrorTitles[requestErr.statusCode], requestErr.statusCode
	case kafka.IsAny(err, groups.ErrNoGroup, scan.ErrNoTopic, browse.ErrNoRecord):
		f.Title, f.StatusCode = "Not found", http.StatusNotFound
	case errors.Is(err, record.ErrAuthorization):
		f.Title, f.Hint = "An ACL is missing", "The console's Kafka user needs Describe on groups and topics, and Read on the topics whose records it shows."
	case errors.Is(err, record.ErrAuthentication):
		f.Title = "The brokers rejected the console's credentials"
	case errors.Is(err, record.ErrTLS):
		f.Title = "The TLS connection to the brokers failed"
	case kafka.IsAny(err, record.ErrUnreachable, context.DeadlineExceeded):
		f.Title, f.StatusCode = "The brokers are unreachable", http.StatusServiceUnavailable
	case errors.Is(err, cache.ErrClosed):
		f.Title, f.StatusCode = "The console is shutting down", http.StatusServiceUnavailable
	}
	return f
}
