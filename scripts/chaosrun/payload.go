//go:build unix

package main

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/hark-go/hark/scripts/chaosrun/check"
)

// recordBehavior is what the handler does with a record. The workers of firstReleaseCommit know
// the values up to panicking.
type recordBehavior uint8

const (
	healthy   recordBehavior = iota
	slow                     // takes a few milliseconds, so that records finish out of order
	flaky                    // fails its first attempt
	invalid                  // poison: fails with a permanent error
	failing                  // poison: fails every attempt
	panicking                // poison: panics at every attempt
	crashing                 // poison: the worker exits
	long                     // outlasts a lock window in a share group
	snoozing                 // is snoozed until its due time
	scheduled                // has its due time as a NotBefore header
)

func (t recordBehavior) isPoison() bool { return invalid <= t && t <= crashing }

const payloadHeaderSize = 9 // the due time of a delayed record follows

func decodeDueTime(value []byte) check.Time {
	return check.Time(binary.BigEndian.Uint64(value[payloadHeaderSize:]))
}

// encodePayload overwrites the first payloadHeaderSize bytes of value with a checksum of the rest,
// id and t, and returns value.
func encodePayload(value []byte, id uint32, t recordBehavior) []byte {
	binary.BigEndian.PutUint32(value[4:], id)
	value[8] = byte(t)
	binary.BigEndian.PutUint32(value, crc32.ChecksumIEEE(value[4:]))
	return value
}

func decodePayload(value []byte) (id uint32, t recordBehavior, intact bool) {
	if len(value) < payloadHeaderSize || binary.BigEndian.Uint32(value) != crc32.ChecksumIEEE(value[4:]) {
		return 0, healthy, false
	}
	return binary.BigEndian.Uint32(value[4:]), recordBehavior(value[8]), true
}
