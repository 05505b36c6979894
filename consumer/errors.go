package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/listener"
)

var (
	// ErrOutOfRange indicates that an offset is not in its partition's log.
	ErrOutOfRange = errors.New("offset is out of range")

	// ErrNotAssigned indicates that this member does not currently own a partition.
	ErrNotAssigned = errors.New("partition is not assigned to this member")
)

// failureReportThreshold is the number of consecutive failures, about a second of
// retries, at which a problem is raised. A leader change or a reconnect takes fewer.
const failureReportThreshold = 5

// toPermanentError returns err with its remedy if retrying cannot fix it, and
// nil otherwise.
func toPermanentError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, kerr.GroupAuthorizationFailed):
		return fmt.Errorf("%w: %w (grant Read on the group)", listener.ErrAuthorization, err)
	case errors.Is(err, kerr.GroupIDNotFound):
		return fmt.Errorf("%w: %w (choose another ID)", listener.ErrGroupKind, err)
	case kafka.IsAny(err, kerr.InconsistentGroupProtocol, kerr.UnsupportedAssignor):
		return fmt.Errorf("%w: %w (set Balance to what the other members use: Range for a kafka-go Reader)", listener.ErrConfig, err)
	case errors.Is(err, kerr.InvalidSessionTimeout):
		return fmt.Errorf("%w: %w (change SessionTimeout)", listener.ErrConfig, err)
	case errors.Is(err, kerr.FencedInstanceID):
		return fmt.Errorf("%w: %w (give each member its own InstanceID)", listener.ErrConfig, err)
	}
	err = kafka.ClassifyError(err)
	if kafka.IsAny(err, kerr.InvalidGroupID, listener.ErrGroupKind, listener.ErrAuthentication, listener.ErrAuthorization, listener.ErrTLS, listener.ErrUnsupported) {
		return err
	}
	return nil
}

// retryWithBackoff repeats operation until it succeeds, its error is permanent,
// or ctx is done.
func retryWithBackoff(ctx context.Context, operation func(context.Context) error) error {
	var permanentErr error
	err := retry.Do(ctx, retry.Policy{IsPermanent: func(err error) bool {
		permanentErr = toPermanentError(err)
		return permanentErr != nil
	}}, operation)
	return cmp.Or(permanentErr, err)
}

// isRebalancing reports whether err only says that the group is between generations.
func isRebalancing(err error) bool {
	return kafka.IsAny(err, kerr.RebalanceInProgress, kerr.IllegalGeneration, kerr.StaleMemberEpoch)
}

func isUnknownTopic(err error) bool {
	return kafka.IsAny(err, kerr.UnknownTopicID, kerr.UnknownTopicOrPartition)
}
