//go:build unix

package export

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// lockDirectory excludes other exports until directory is closed or the process ends.
func lockDirectory(directory *os.File) error {
	err := unix.Flock(int(directory.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return errors.New("another export is writing to it")
	}
	return err
}
