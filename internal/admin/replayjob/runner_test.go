package replayjob

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin/cache"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/record"
)

func TestJobsAreBoundedAndCanBeStopped(t *testing.T) {
	c, network, scope := kafkatest.New(t), kafkatest.NewNetwork(t), cache.NewScope()
	defer scope.Close()
	network.BlackHole()
	runner := NewRunner(scope, c.Name(), []kgo.Opt{kgo.SeedBrokers(c.Brokers...), kgo.Dialer(network.Dial)})
	request, finished := Request{Selection: []record.Position{{Topic: c.Name()}}}, make(chan Job, maxRunningJobs)
	for range maxRunningJobs {
		if _, err := runner.Start(request, func(job Job) { finished <- job }); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := runner.Start(request, nil); err == nil || !strings.Contains(err.Error(), "replays are running") {
		t.Errorf("one more job gave the error %v", err)
	}
	id := runner.ListJobs()[0].ID
	if err := runner.Stop(id); err != nil {
		t.Fatal(err)
	}
	kafkatest.WaitUntil(t, "the job to end", func() bool { return !runner.ListJobs()[0].IsRunning() })
	if job := <-finished; job.ID != id || !job.IsStopped() || runner.Stop(id) == nil {
		t.Errorf("the job is %+v", job)
	}
}
