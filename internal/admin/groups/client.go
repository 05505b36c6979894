package groups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/hark-go/hark/internal/admin"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/retry"
)

const (
	operationTimeout = time.Minute // for one exported method of Client

	// A change is read back every propagationPollInterval until a broker returns it.
	propagationTimeout      = 5 * time.Second
	propagationPollInterval = 50 * time.Millisecond
)

// ErrNoGroup is wrapped by the error for a group that the cluster does not list.
var ErrNoGroup = errors.New("does not exist, or you may not describe it")

var errNotPropagated = errors.New("the broker does not return the change yet")

// Client administers the groups of one cluster. Each operation times out after
// a minute, not counting throttle time. It is safe for concurrent use.
type Client struct {
	Kafka    *kgo.Client // may be used for other requests until Close
	throttle kafka.ThrottleDeadline
}

// Connect returns a client that has reached the cluster. The caller must close it.
func Connect(ctx context.Context, opts ...kgo.Opt) (_ *Client, err error) {
	// OffsetFetch v10 identifies topics only by ID, which a cluster that reports
	// zero topic IDs in its metadata cannot resolve to names.
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.OffsetFetch.Int16(), 9)
	c := new(Client)
	c.Kafka, err = admin.Connect(ctx, slices.Concat(opts, []kgo.Opt{kgo.MaxVersions(versions), kgo.WithHooks(&c.throttle)})...)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Close closes the client's connections.
func (c *Client) Close() { c.Kafka.Close() }

// withTimeout returns a context that ends operationTimeout after the later of
// the call and the end of the last throttle time.
func (c *Client) withTimeout(parent context.Context) (context.Context, context.CancelFunc) {
	return c.throttle.WithTimeout(parent, operationTimeout)
}

// List returns every group that the user may describe, sorted by name, without settings.
func (c *Client) List(ctx context.Context) ([]Group, error) {
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	listed, err := listGroups(ctx, c.Kafka)
	if err != nil {
		return nil, err
	}
	return fetchSnapshots(ctx, c.Kafka, listed), nil
}

// Describe returns one group, with the settings of a share group. If the snapshot
// is incomplete, it returns both the group and an error.
func (c *Client) Describe(ctx context.Context, name string) (*Group, error) {
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	group, err := describeGroup(ctx, c.Kafka, name)
	if err != nil {
		return nil, err
	}
	if group.Type == Share {
		group.Settings, err = fetchSettings(ctx, c.Kafka, name)
	}
	return group, errors.Join(group.Err(), err)
}

// pollUntilDone calls poll every propagationPollInterval, with the time since the
// first call, until it returns true or an error.
func pollUntilDone(ctx context.Context, poll func(elapsed time.Duration) (isDone bool, err error)) error {
	startTime := time.Now()
	policy := retry.Policy{
		Backoff:     retry.ConstantBackoff(propagationPollInterval),
		IsPermanent: func(err error) bool { return !errors.Is(err, errNotPropagated) },
	}
	return retry.Do(ctx, policy, func(context.Context) error {
		isDone, err := poll(time.Since(startTime))
		if err == nil && !isDone {
			return errNotPropagated
		}
		return err
	})
}

func describeGroup(ctx context.Context, client *kgo.Client, name string) (*Group, error) {
	listed, err := listGroups(ctx, client)
	if group, ok := listed[name]; ok {
		return &fetchSnapshots(ctx, client, kadm.ListedGroups{name: group})[0], nil
	}
	return nil, cmp.Or(err, fmt.Errorf("group %q %w", name, ErrNoGroup))
}

// listGroups returns the groups of the brokers that responded, even with an error.
func listGroups(ctx context.Context, client *kgo.Client) (kadm.ListedGroups, error) {
	listed, err := kadm.NewClient(client).ListGroups(ctx)
	if err != nil {
		return listed, fmt.Errorf("listing groups: %w", kafka.ClassifyError(err))
	}
	return listed, nil
}
