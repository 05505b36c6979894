package produce

import "errors"

// Errors that another [Config] avoids, which the caller may suggest.
var (
	ErrNoValue     = errors.New(`it has no "value"`)
	ErrInvalidText = errors.New("it is not valid text in UTF-8, or in UTF-16 with a byte order mark")
	ErrTimestamp   = errors.New("cannot keep timestamps")
)
