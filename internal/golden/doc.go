// Package golden tests that Hark reads, and still writes, its stored formats.
//
// The code of commit 0ccc0dd wrote every file in testdata. Never edit or
// regenerate one: a new format gets a new version and a new file. The tests use
// only the documented API and the hark command, so a refactoring leaves them
// unchanged.
package golden
