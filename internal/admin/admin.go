// Package admin and its subpackages hold the logic of the hark command and the console.
// They
// return values, call callbacks and write to the writers that they are given;
// they print nothing and parse no command line.
//
//	admin       connects, and reads a topic without a group
//	groups      lists, describes, configures and resets groups
//	dlt         reads and filters dead letters
//	replay      gives dead letters back to their group or topic
//	delayed     lists, runs and cancels the entries of a delay queue
//	stuck       finds and skips a group's oldest unsettled records
//	export      writes a topic to files exactly once
//	produce     writes lines of input to a topic
//	dashboard   is the console's cached view, built on cache, overview, dltsummary, replayjob and browse
//	recordjson  is the JSON format of records
package admin

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka"
)

// Connect returns a client that has reached the cluster. The caller must close it.
func Connect(ctx context.Context, opts ...kgo.Opt) (*kgo.Client, error) {
	client, err := kafka.NewClient(nil, opts...)
	if err != nil {
		return nil, err
	}
	if err := kafka.CheckConnectivity(ctx, client); err != nil {
		client.Close()
		return nil, err
	}
	return client, nil
}
