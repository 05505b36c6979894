package factory

import (
	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/internal/kafka/engine"
)

// Job builds a batch job, which connects when it is run. The error for an
// invalid setting wraps [listener.ErrConfig].
func (f *Consumer) Job(job batch.Config) (*batch.Job, error) {
	opts, err := f.cluster.ClientOptions()
	if err != nil {
		return nil, err
	}
	return batch.New(job, engine.Cluster{Options: opts, Logger: f.cluster.resolveLogger()})
}
