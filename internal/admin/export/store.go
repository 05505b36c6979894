package export

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"sync"

	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/listener"
)

// store is a [batch.Store] in the output directory. A chunk's lines are synced
// before the state file that counts them is replaced.
type store struct {
	directory *outputDirectory

	mu    sync.Mutex // guards state, and is held while the state file is replaced
	state jobState
}

// stagedFilesKey is the context key of a chunk's uncommitted checkpoints, a
// map[int32]fileCheckpoint by partition. Save sets it, and writeChunk updates it.
type stagedFilesKey struct{}

// writeChunk is the job's handler.
func (s *store) writeChunk(ctx context.Context, records []*listener.Raw) error {
	staged := ctx.Value(stagedFilesKey{}).(map[int32]fileCheckpoint)
	byPartition := map[int32][]*listener.Raw{}
	for _, r := range records {
		byPartition[r.Partition] = append(byPartition[r.Partition], r)
	}
	for partition, records := range byPartition {
		checkpoint, err := s.directory.appendRecords(partition, staged[partition], records)
		if err != nil {
			return err
		}
		staged[partition] = checkpoint
	}
	return nil
}

// Save stops the job at any error, since a failed sync cannot safely be retried.
func (s *store) Save(ctx context.Context, _ batch.Plan, moves []batch.Move, work func(context.Context) error) error {
	staged, err := s.stageMoves(moves)
	if err != nil {
		return err
	}
	if err := work(context.WithValue(ctx, stagedFilesKey{}, staged)); err != nil {
		return s.toFatalError(err)
	}
	if err := s.directory.removeUncommitted(staged); err != nil {
		return s.toFatalError(err)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.state
	next.Files = maps.Clone(next.Files)
	maps.Copy(next.Files, staged)
	return s.commitState(next)
}

// stageMoves returns the checkpoints of the partitions in moves, with their new offsets.
func (s *store) stageMoves(moves []batch.Move) (map[int32]fileCheckpoint, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	staged := map[int32]fileCheckpoint{}
	for _, move := range moves {
		checkpoint := s.state.Files[move.Partition]
		if checkpoint.Offset != move.From.Offset { // an earlier Save failed after its rename
			return nil, batch.ErrFenced
		}
		checkpoint.Topic, checkpoint.Offset = move.Topic, move.To.Offset
		staged[move.Partition] = checkpoint
	}
	return staged, nil
}

// commitState stores next durably. The caller holds mu.
func (s *store) commitState(next jobState) error {
	if err := s.directory.replaceStateFile(next); err != nil {
		return s.toFatalError(err)
	}
	s.state = next
	if err := s.directory.syncEntries(); err != nil {
		return s.toFatalError(err)
	}
	return nil
}

func (s *store) toFatalError(err error) error { return fatalError{s.directory.wrapError(err)} }

// fatalError matches [batch.ErrState], which ends the job, without that error's text.
type fatalError struct{ error }

func (fatalError) Is(target error) bool { return target == batch.ErrState }

func (s *store) Create(_ context.Context, plan batch.Plan) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.commitState(jobState{stateVersion, plan.Job, plan.ID, json.RawMessage(plan.Range), map[int32]fileCheckpoint{}})
}

func (s *store) Load(context.Context, string) (batch.Plan, batch.Checkpoints, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	checkpoints := batch.Checkpoints{}
	for partition, file := range s.state.Files {
		checkpoints[listener.TopicPartition{Topic: file.Topic, Partition: partition}] = batch.Checkpoint{Offset: file.Offset}
	}
	return batch.Plan{Job: s.state.Job, ID: s.state.Plan, Range: string(s.state.Range)}, checkpoints, nil
}

// Claim needs no fencing, since the directory is locked.
func (s *store) Claim(ctx context.Context, plan batch.Plan, _ []listener.TopicPartition) (batch.Checkpoints, error) {
	_, checkpoints, err := s.Load(ctx, plan.Job)
	return checkpoints, err
}

func (s *store) Reset(context.Context, string) error {
	return s.toFatalError(errors.New("an export deletes no files: empty it to start over"))
}

func (s *store) countRecords() (recordCount int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, file := range s.state.Files {
		recordCount += file.Records
	}
	return recordCount
}
