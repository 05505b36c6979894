//go:build unix

package export

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/listener"
)

func openTestStore(t *testing.T) *store {
	s := &store{directory: &outputDirectory{path: t.TempDir()}}
	if _, err := s.directory.openForJob("job"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.directory.close)
	if err := s.Create(t.Context(), batch.Plan{Job: "job", ID: "plan", Range: "{}"}); err != nil {
		t.Fatal(err)
	}
	return s
}

// saveFirstChunk moves partition 0 from its start to offset 1.
func saveFirstChunk(t *testing.T, s *store, records ...*listener.Raw) error {
	return s.Save(t.Context(), batch.Plan{}, []batch.Move{{To: batch.Checkpoint{Offset: 1}}},
		func(ctx context.Context) error { return s.writeChunk(ctx, records) })
}

func TestSaveRemovesPartialLineOfCompactedRecords(t *testing.T) {
	s := openTestStore(t)
	path := filepath.Join(s.directory.path, formatFileName(0))
	if err := errors.Join(os.WriteFile(path, []byte(`{"topic":"ord`), 0o600), saveFirstChunk(t, s)); err != nil {
		t.Fatal(err)
	}
	if content, err := os.ReadFile(path); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("the file contains %q: %v", content, err)
	}
}

func TestSaveRejectsCommittedChunk(t *testing.T) {
	s := openTestStore(t)
	if err := saveFirstChunk(t, s, &listener.Raw{}); err != nil {
		t.Fatal(err)
	}
	if err := saveFirstChunk(t, s, &listener.Raw{}); !errors.Is(err, batch.ErrFenced) || s.countRecords() != 1 {
		t.Fatalf("%d records: %v", s.countRecords(), err)
	}
}
