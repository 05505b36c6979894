package main

import (
	"testing"
)

func TestInvalidCommandLines(t *testing.T) {
	f := newFixture(t)
	for expected, args := range map[string][]string{
		"expected TOPIC":           {"dlt", "list"},
		"unknown command":          {"dlt", "lst"},
		"hark tail --help":         {"tail", "t", "--follow"},
		"--error is empty":         {"dlt", "replay", "t", "--error", ""},
		"--config is empty":        {"groups", "--config", ""},
		"--since: \"yesterday\"":   {"dlt", "list", "t", "--since", "yesterday"},
		"must be before --until":   {"dlt", "list", "t", "--since", "1h", "--until", "2h"},
		"say where to":             {"groups", "reset", "g"},
		"none of earliest":         {"groups", "reset", "g", "--to", "-1"},
		"not a partition's":        {"groups", "reset", "g", "--to", "0", "--topic", "t:"},
		"is not NAME=VALUE":        {"groups", "config", "g", "x"},
		"does not exist, or you":   {"groups", "describe", f.Name()},
		"use only ASCII letters":   {"tail", "a\x1bb"},
		"no-such.properties":       {"groups", "--config", "no-such.properties"},
		"none of lines, json, raw": {"produce", "t", "--input", "csv"},
	} {
		f.assertFailure(expected, args...)
	}
}
