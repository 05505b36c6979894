package export

import (
	"encoding/json"
	"fmt"

	"github.com/hark-go/hark/internal/admin/recordjson"
	"github.com/hark-go/hark/listener"
)

const (
	stateFileName = "hark-export.state"
	stateVersion  = 1
)

// jobState is the JSON in stateFileName.
type jobState struct {
	Version int                      `json:"version"`
	Job     string                   `json:"job"`
	Plan    string                   `json:"plan"`
	Range   json.RawMessage          `json:"range"`
	Files   map[int32]fileCheckpoint `json:"partitions"`
}

// fileCheckpoint states that the first Bytes of a partition's file hold its Records
// below Offset. Any further bytes are from a chunk that was not committed.
type fileCheckpoint struct {
	Topic   string `json:"topic"`
	Offset  int64  `json:"offset"`
	Records int    `json:"records"`
	Bytes   int64  `json:"bytes"`
}

// parseState fails unless data is a valid state of the job named jobName.
func parseState(data []byte, jobName string) (state jobState, err error) {
	err = json.Unmarshal(data, &state)
	switch {
	case state.Version != stateVersion && state.Version != 0:
		return state, fmt.Errorf("%s has format %d and this release reads format %d: use the release that wrote it", stateFileName, state.Version, stateVersion)
	case err != nil || state.Version == 0 || state.Plan == "" || state.Files == nil:
		return state, fmt.Errorf("%s is damaged: empty the directory to start over", stateFileName)
	case state.Job != jobName:
		return state, fmt.Errorf("it belongs to the job %q: give that name, or choose another directory", state.Job)
	}
	return state, nil
}

func formatFileName(partition int32) string { return fmt.Sprintf("partition-%d.jsonl", partition) }

// Line is one record in a partition's file.
type Line struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Timestamp string `json:"timestamp"`
	recordjson.Content
}

func newLine(r *listener.Raw) Line {
	return Line{r.Topic, r.Partition, r.Offset, recordjson.FormatTimestamp(r.Timestamp), recordjson.NewContent(r.Key, r.Value, r.Headers)}
}
