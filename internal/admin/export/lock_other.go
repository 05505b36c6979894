//go:build !unix

package export

import (
	"errors"
	"os"
)

func lockDirectory(*os.File) error {
	return errors.New("export locks and syncs its directory, which needs Linux, macOS or another Unix")
}
