package outbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/sqltest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/listenertest"
)

func TestOnlyCommittedMessagesArePublished(t *testing.T) {
	runOnAll(t, func(f *fixture) {
		// The rollback also removes the tables, which this transaction creates.
		rolledBack := f.beginTransaction()
		for range 2 {
			f.requireNoError(f.sender.Send(f.t.Context(), rolledBack.Tx(), 1000))
		}
		rolledBack.Release()
		f.commitNumbers(0, 250)
		f.startRelay(f.newRelay(f.box))
		f.waitUntilEmpty()
		f.commitNumbers(250, 251)
		if repeatCount := f.assertNumbers(251); repeatCount > 0 {
			f.t.Errorf("%d messages were repeated with no failure", repeatCount)
		}
	})
}

func TestLateCommitIsPublished(t *testing.T) {
	runOnAll(t, func(f *fixture) {
		f.requireNoError(f.box.EnsureTables(f.t.Context()))
		f.startRelay(f.newRelay(f.box))
		late := f.beginTransaction()
		f.requireNoError(f.sender.Send(f.t.Context(), late.Tx(), 0))
		f.commitNumbers(1, keyCount)
		if records := f.Read(f.topic, keyCount-1); len(records) != keyCount-1 {
			f.t.Fatalf("%d records before the late commit, expected %d", len(records), keyCount-1)
		}
		f.waitUntilEmpty()
		f.requireNoError(late.Commit())
		f.assertNumbers(keyCount)
	}, sqltest.Postgres, sqltest.Pgx)
}

func describeRecord(r *kgo.Record) string {
	text := fmt.Sprintf("%#v %#v", r.Key, r.Value)
	for _, header := range r.Headers {
		if header.Key != IDHeader {
			text += fmt.Sprintf(" %q=%#v", header.Key, header.Value)
		}
	}
	return text
}

func TestMessagesEqualThoseOfDirectSender(t *testing.T) {
	runOnAll(t, func(f *fixture) {
		timestamp := time.UnixMilli(time.Now().UnixMilli() - 5000)
		output := listener.Output[[]byte]{Topic: f.topic, TypeID: "bytes", Headers: []listener.Header{{Key: "null"}, {Key: "", Value: []byte{}}}}
		direct, err := factory.NewSender(factory.Config{Brokers: f.Brokers}, output)
		f.requireNoError(err)
		defer direct.Close()
		sender := NewSender(New(f.db.Pool, Table(`a"; --'$1 %d`)), output)
		payloads := [][]byte{nil, {}, {0, 0xff, '\''}}
		f.commitTransaction(func(ctx context.Context, tx any) (err error) {
			for _, key := range payloads {
				for _, value := range payloads {
					opts := []listener.SendOption{listener.WithKey(key), listener.WithTimestamp(timestamp), listener.WithHeader(IDHeader, []byte("copied"))}
					err = errors.Join(err, direct.Send(ctx, value, append(opts, listener.WithPartition(0))...),
						sender.Send(ctx, tx, value, append(opts, listener.WithPartition(1))...))
				}
			}
			return errors.Join(err, direct.Delete(ctx, []byte("key"), listener.WithPartition(0), listener.WithTimestamp(timestamp)),
				sender.Delete(ctx, tx, []byte("key"), listener.WithPartition(1), listener.WithTimestamp(timestamp)))
		})
		f.startRelay(f.newRelay(sender.box))
		records := f.Read(f.topic, 20)
		for i, actual := range records[10:] {
			if expected := records[i]; describeRecord(actual) != describeRecord(expected) || !actual.Timestamp.Equal(timestamp) || len(findHeader(actual, IDHeader)) != 36 {
				f.t.Errorf("record is %s at %v with ID %q, expected %s", describeRecord(actual), actual.Timestamp, findHeader(actual, IDHeader), describeRecord(expected))
			}
		}
	})
}

func TestHooksOfHandlerAndOutboxAddHeaders(t *testing.T) {
	runOnAll(t, func(f *fixture) {
		newHook := func(key string) func(context.Context, *listener.Message) {
			return func(_ context.Context, m *listener.Message) {
				m.Headers = append(m.Headers, listener.Header{Key: key, Value: []byte("1")})
			}
		}
		sender, session := NewSender(New(f.db.Pool, OnPublish(newHook("outbox"))), f.sender.output), f.beginTransaction()
		listenertest.Handle(f.t, listener.Func[int](func(ctx context.Context, r *listener.Record[int]) error {
			return sender.Send(ctx, session.Tx(), r.Value)
		}), listenertest.JSON(0), listener.OnPublish(newHook("handler")))
		f.requireNoError(session.Commit())
		session.Release()
		f.startRelay(f.newRelay(f.box))
		if r := f.Read(f.topic, 1)[0]; findHeader(r, "handler") == "" || findHeader(r, "outbox") == "" {
			f.t.Errorf("record is %s, expected both headers", describeRecord(r))
		}
	}, sqltest.SQLite)
}

func TestInvalidConfigurationIsReported(t *testing.T) {
	runOnAll(t, func(f *fixture) {
		ctx := f.t.Context()
		f.requireNoError(New(f.db.Pool).EnsureTables(ctx))
		f.db.Execute(`INSERT INTO hark_outbox_version VALUES (2)`)
		runErr := f.newRelay(f.box).Run(ctx)
		tx := f.beginTransaction().Tx()
		for expected, err := range map[string]error{
			"format version 2":       runErr,
			"only version 1":         f.sender.Send(ctx, tx, 1),
			"the transaction is nil": f.sender.Send(ctx, nil, 1),
			"needs a key":            f.sender.Delete(ctx, tx, nil),
			"Output.Topic":           NewSender(f.box, listener.Output[int]{Topic: "a b"}).Send(ctx, tx, 1),
			"1 to 55 bytes":          NewSender(New(f.db.Pool, Table("")), f.sender.output).Send(ctx, tx, 1),
			"the outbox is nil":      f.newRelay(nil).Run(ctx),
			"the database is nil":    NewRelay(factory.Config{Brokers: f.Brokers}, Postgres(nil)).Run(ctx),
			"PollInterval must":      f.newRelay(f.box, PollInterval(0)).Run(ctx),
			"no Brokers":             NewRelay(factory.Config{}, f.box).Run(ctx),
		} {
			if !errors.Is(err, listener.ErrConfig) || !strings.Contains(err.Error(), expected) {
				f.t.Errorf("error is %v, expected ErrConfig with %q", err, expected)
			}
		}
	}, sqltest.SQLite, sqltest.Pgx)
}

// The files in testdata and the row below are format 1. Never edit them.
func TestGoldenFormat(t *testing.T) {
	runOnAll(t, func(f *fixture) {
		ddl, err := os.ReadFile("testdata/" + f.db.Driver + "-v1.sql")
		f.requireNoError(err)
		if actual, err := f.box.DDL(); err != nil || actual != string(ddl) {
			f.t.Errorf("%v: the DDL is\n%s", err, actual)
		}
		headers := []byte("\x04\x02a\x04xy\x02b\x01")
		if actual := encodeHeaders([]listener.Header{{Key: "a", Value: []byte("xy")}, {Key: "b"}}); !bytes.Equal(actual, headers) {
			f.t.Errorf("encoded headers are %q, expected %q", actual, headers)
		}
		f.db.Execute(string(ddl))
		f.db.Execute(`INSERT INTO hark_outbox (created_at, message_id, topic, partition_id, message_key, headers) VALUES (0, 'id', $1, 2, $2, $3)`, f.topic, []byte("k"), headers)
		f.startRelay(f.newRelay(f.box))
		const expected = `[]byte{0x6b} []byte(nil) "a"=[]byte{0x78, 0x79} "b"=[]byte(nil)`
		if r := f.Read(f.topic, 1)[0]; describeRecord(r) != expected || r.Partition != 2 || findHeader(r, "hark_message-id") != "id" {
			f.t.Errorf("record is %s in partition %d, expected %s", describeRecord(r), r.Partition, expected)
		}
	}, sqltest.SQLite, sqltest.Postgres)
}
