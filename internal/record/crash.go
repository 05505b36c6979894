package record

import "errors"

// ErrCrashed is the failure of a record whose attempts repeatedly ended the process.
var ErrCrashed = errors.New("the process crashed while handling the record")
