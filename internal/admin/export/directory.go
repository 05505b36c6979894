package export

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/hark-go/hark/internal/terminal"
	"github.com/hark-go/hark/listener"
)

const writeBufferBytes = 256 << 10

// outputDirectory does the file I/O of an export. Its fields are constant after
// openForJob, so calls that concern different files may run concurrently.
type outputDirectory struct {
	path   string
	root   *os.Root
	handle *os.File // the directory itself: holds the lock, and syncs file names
}

// openForJob locks the directory, truncates each file to its checkpoint, and returns
// the stored state, which is zero for a new export. On success the caller must call close.
func (d *outputDirectory) openForJob(jobName string) (state jobState, err error) {
	if err := os.MkdirAll(d.path, 0o777); err != nil {
		return state, err
	}
	d.root, err = os.OpenRoot(d.path)
	if err != nil {
		return state, err
	}
	d.handle, err = d.root.Open(".")
	if err == nil {
		err = lockDirectory(d.handle)
	}
	if err == nil {
		state, err = d.recoverState(jobName)
	}
	if err != nil {
		d.close()
	}
	return state, err
}

func (d *outputDirectory) close() {
	d.handle.Close()
	d.root.Close()
}

func (d *outputDirectory) recoverState(jobName string) (jobState, error) {
	data, err := d.root.ReadFile(stateFileName)
	if errors.Is(err, fs.ErrNotExist) {
		if names, _ := fs.Glob(d.root.FS(), "*.jsonl"); len(names) > 0 {
			return jobState{}, fmt.Errorf("it has %s but no %s: choose an empty directory", names[0], stateFileName)
		}
		return jobState{}, nil
	}
	if err != nil {
		return jobState{}, err
	}
	state, err := parseState(data, jobName)
	if err != nil {
		return state, err
	}
	for partition, checkpoint := range state.Files {
		if checkpoint.Bytes == 0 {
			continue // the next commit truncates or removes the file
		}
		file, err := d.openAtCheckpoint(partition, checkpoint)
		if err != nil {
			return state, err
		}
		file.Close()
	}
	return state, nil
}

// openAtCheckpoint opens a partition's file for appending, truncated to checkpoint.Bytes.
func (d *outputDirectory) openAtCheckpoint(partition int32, checkpoint fileCheckpoint) (*os.File, error) {
	name, flags := formatFileName(partition), os.O_RDWR|os.O_APPEND
	if checkpoint.Bytes == 0 {
		flags |= os.O_CREATE
	}
	file, err := d.root.OpenFile(name, flags, 0o666)
	lastByte := []byte{'\n'}
	if err == nil && checkpoint.Bytes != 0 {
		_, err = file.ReadAt(lastByte, checkpoint.Bytes-1)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) || lastByte[0] != '\n' {
		err = fmt.Errorf("%s was removed or changed: restore it, or empty the directory to start over", name)
	}
	if err == nil {
		err = file.Truncate(checkpoint.Bytes)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// appendRecords writes records after checkpoint, syncs them, and returns
// checkpoint with the new Records and Bytes.
func (d *outputDirectory) appendRecords(partition int32, checkpoint fileCheckpoint, records []*listener.Raw) (fileCheckpoint, error) {
	file, err := d.openAtCheckpoint(partition, checkpoint)
	if err != nil {
		return checkpoint, err
	}
	defer file.Close()
	buffer := bufio.NewWriterSize(file, writeBufferBytes)
	for _, r := range records {
		if err := terminal.WriteJSON(buffer, newLine(r)); err != nil {
			return checkpoint, err
		}
	}
	if err := errors.Join(buffer.Flush(), file.Sync()); err != nil {
		return checkpoint, err
	}
	if checkpoint.Bytes == 0 { // a new file's directory entry must be durable too
		if err := d.syncEntries(); err != nil {
			return checkpoint, err
		}
	}
	checkpoint.Records += len(records)
	checkpoint.Bytes, err = file.Seek(0, io.SeekEnd)
	return checkpoint, err
}

// removeUncommitted removes the files whose checkpoint has no records. One may hold
// an earlier run's uncommitted chunk, whose records compaction has since deleted.
func (d *outputDirectory) removeUncommitted(checkpoints map[int32]fileCheckpoint) error {
	for partition, checkpoint := range checkpoints {
		if checkpoint.Bytes != 0 {
			continue
		}
		err := d.root.Remove(formatFileName(partition))
		if err == nil {
			err = d.syncEntries()
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// replaceStateFile is atomic. The replacement is durable after syncEntries.
func (d *outputDirectory) replaceStateFile(state jobState) error {
	const temporaryName = stateFileName + ".new"
	file, err := d.root.Create(temporaryName)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(file).Encode(state), file.Sync(), file.Close()); err != nil {
		return err
	}
	return d.root.Rename(temporaryName, stateFileName)
}

func (d *outputDirectory) syncEntries() error { return d.handle.Sync() }

func (d *outputDirectory) wrapError(err error) error {
	return fmt.Errorf("directory %s: %w", d.path, err)
}
