//go:build unix

package kafkatest

import (
	"syscall"
	"time"
)

// ReadCPUTime returns the user and system time that this process has used.
func ReadCPUTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // its arguments are valid
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
