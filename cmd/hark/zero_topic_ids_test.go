package main

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/admin/recordjson"
	"github.com/hark-go/hark/internal/kafkatest"
)

// hideTopicIDs makes the cluster report its present topics with zero IDs, as some proxies do.
func hideTopicIDs(f fixture) {
	snapshot, err := kmsg.NewPtrMetadataRequest().RequestWith(f.t.Context(), f.NewClient())
	if err != nil {
		f.t.Fatal(err)
	}
	f.Fake.ControlKey(kmsg.Metadata.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		f.Fake.KeepControl()
		requested := request.(*kmsg.MetadataRequest).Topics
		response := *snapshot
		response.Version, response.Topics = request.GetVersion(), nil
		for _, topic := range snapshot.Topics {
			if requested == nil || slices.ContainsFunc(requested, func(r kmsg.MetadataRequestTopic) bool { return r.Topic != nil && *r.Topic == *topic.Topic }) {
				topic.TopicID = [16]byte{}
				response.Topics = append(response.Topics, topic)
			}
		}
		return &response, nil, true
	})
}

func TestCommandsWorkWithZeroTopicIDs(t *testing.T) {
	t.Parallel()
	f := fixture{Cluster: kafkatest.NewFake(t, kfake.NumBrokers(1)), t: t}
	first, second, group := f.NewTopic(1), f.NewTopic(1), f.NewGroup()
	f.FillTopic(first, 5)
	f.FillTopic(second, 9)
	f.commitOffset(group, first, 0, 1)
	f.commitOffset(group, second, 0, 2)
	hideTopicIDs(f)

	assertContains(t, f.requireSuccess("groups", "describe", group), first+" 0 1 5 4", second+" 0 2 9 7")
	assertContains(t, f.requireSuccess("groups", "reset", group, "--to", "3", "--yes"), first+" 0 1 3 skips 2", second+" 0 2 3 skips 1")
	assertContains(t, f.requireSuccess("groups"), group+" consumer Empty 0 8")
	assertContains(t, f.withStdin("last\n").requireSuccess("produce", first), "Wrote 1 record")
	if actual := len(runAndDecodeJSON[recordjson.Record](f, "tail", first, "--exit")); actual != 6 {
		t.Errorf("tail --exit printed %d records, expected 6", actual)
	}
	assertContains(t, f.requireSuccess("tail", first, "--from", "5", "--limit", "1"), "last")
	assertContains(t, f.requireSuccess("export", "--topic", first, "--job", "copy", "--dir", filepath.Join(t.TempDir(), "copy")), "Exported 6 records")
}
