package main

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/hark-go/hark/internal/kafkatest"
)

func generateAllByteValues() []byte {
	b := make([]byte, 256)
	for i := range b {
		b[i] = byte(i)
	}
	return b
}

func TestProduceIsLossless(t *testing.T) {
	f := newFixture(t)
	topic := f.NewTopic(1, "max.message.bytes=8000000")
	lines := []string{"plain", "", "crlf\r", " \x00\xff\x1b[31m ", strings.Repeat("long", 1<<20), "no line feed"}
	assertContains(t, f.withStdin(strings.Join(lines, "\n")).requireSuccess("produce", topic, "--input", "raw"), "Wrote 6 records")
	assertContains(t, f.requireSuccess("produce", topic), "Wrote 0 records")
	f.withStdin(string(generateAllByteValues())).requireSuccess("produce", topic, "--input", "whole", "--key", "", "-H", "a=b=c,d")
	f.withStdin("k::v::w\n").requireSuccess("produce", topic, "--key-separator", "::")

	actual := f.Read(topic, 8)
	if !slices.Equal(kafkatest.Values(actual), append(lines, string(generateAllByteValues()), "v::w")) {
		t.Fatalf("the topic has %.40q", kafkatest.Values(actual))
	}
	if actual[1].Value == nil || actual[0].Key != nil || actual[6].Key == nil || string(actual[6].Headers[0].Value) != "b=c,d" || string(actual[7].Key) != "k" {
		t.Errorf("keys, headers or the empty value are wrong: %+v %+v %+v", actual[1], actual[6], actual[7])
	}
}

func TestProduceWritesManyLinesInOrder(t *testing.T) {
	f := newFixture(t)
	topic := f.NewTopic(1, "max.message.bytes=100000")
	var lines []string
	for range 20_000 {
		lines = append(lines, f.Name())
	}
	f.withStdin(strings.Join(lines, "\n")+"\n").requireSuccess("produce", topic)
	if actual := kafkatest.Values(f.Read(topic, len(lines))); !slices.Equal(actual, lines) {
		t.Errorf("the topic has %d records, which are not the %d lines", len(actual), len(lines))
	}
}

func TestProduceWritesALineBeforeTheInputEnds(t *testing.T) {
	f := newFixture(t)
	topic := f.NewTopic(1)
	in, pipe := io.Pipe()
	status := make(chan int)
	go func() {
		status <- runCommandLine(t.Context(), f.buildArgs([]string{"produce", topic}), in, io.Discard, io.Discard)
	}()
	_, _ = pipe.Write([]byte("first\n"))
	f.Read(topic, 1)
	pipe.Close()
	if actual := kafkatest.ReceiveValue(t, "produce to end", status); actual != 0 {
		t.Errorf("status %d", actual)
	}
}

func TestProduceErrorIncludesLineNumber(t *testing.T) {
	f := newFixture(t)
	topic := f.NewTopic(1, "max.message.bytes=2000")
	f.withStdin("a:1\nb\nc:3\n").assertFailure("line 2: it has no key separator \":\"\nWrote 1 record", "produce", topic, "--key-separator", ":")
	f.withStdin("a\n"+string(bytes.ReplaceAll(generateRandomBytes(5000), []byte("\n"), nil))+"\nb\n").assertFailure("line 2: message is too large", "produce", topic, "--input", "raw")
	f.withStdin(`{"id":7}`).assertFailure(`line 1: it has no "value"`, "produce", topic, "--input", "json")
	if actual := kafkatest.Values(f.Read(topic, 2)); !slices.Equal(actual, []string{"1", "a"}) {
		t.Errorf("the topic has %.20q", actual)
	}
	f.withStdin("a\n").assertFailure("does not exist", "produce", topic+"-typo")
	if f.TopicExists(topic + "-typo") {
		t.Error("produce created a topic")
	}
}
