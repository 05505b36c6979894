//go:build unix

package main

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/hark-go/hark/scripts/chaosrun/check"
)

// journalFile is a sparse file that both a worker and the main process map into memory. Its pages
// belong to the kernel, so its entries survive SIGKILL.
type journalFile struct {
	count   atomic.Int64
	entries [1 << 25]check.HandlerCall
}

// journal is one process's mapping of a journalFile. mu serializes appendCall.
type journal struct {
	mu   sync.Mutex
	file *journalFile
}

func openJournal(path string) (*journal, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	const size = unsafe.Sizeof(journalFile{})
	truncateErr := f.Truncate(int64(size))
	mapped, err := syscall.Mmap(int(f.Fd()), 0, int(size), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err := errors.Join(truncateErr, err); err != nil {
		return nil, err
	}
	return &journal{file: (*journalFile)(unsafe.Pointer(&mapped[0]))}, nil
}

func (j *journal) appendCall(h check.HandlerCall) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.file.entries[j.file.count.Load()] = h
	j.file.count.Add(1)
}

func (j *journal) readCalls() []check.HandlerCall { return j.file.entries[:j.file.count.Load()] }
