package inbox

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/internal/sqltest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/listenertest"
)

func TestTablesAreCreatedConcurrentlyUnderAnyName(t *testing.T) {
	sqltest.RunOnAll(t, func(t *testing.T, db *sqltest.Database) {
		f := newDatabaseFixture(t, db)
		opts := []Option{keyAsID, Table(`a"; DROP TABLE numbers; --'$1 é.%d`)}
		if db.Driver != sqltest.SQLite {
			opts = append(opts, Schema(db.Name))
		}
		var processes sync.WaitGroup
		for range 4 {
			box := New(db.OpenPool(db.Address), opts...)
			processes.Go(func() {
				if err := box.EnsureTables(t.Context()); err != nil {
					t.Error(err)
				}
			})
		}
		processes.Wait()
		f.acceptMessages(f.newHandler(New(f.pool, opts...), false, nil), []listener.Message{newMessage("a", 1), newMessage("a", 1)})
		f.assertRows(1, 1)
	})
}

func TestRoleWithoutCreateUsesTablesFromDDL(t *testing.T) {
	sqltest.RunOnAll(t, func(t *testing.T, db *sqltest.Database) {
		f := newDatabaseFixture(t, db)
		address := db.Address
		address.Role = db.Name
		db.Execute(`CREATE ROLE ` + address.Role + `; GRANT USAGE ON SCHEMA ` + db.Name + ` TO ` + address.Role)
		t.Cleanup(func() { db.Execute(`DROP OWNED BY ` + address.Role + `; DROP ROLE ` + address.Role) })
		f.pool = db.OpenPool(address)
		box := New(f.pool)
		if err := box.EnsureTables(t.Context()); err == nil || !strings.Contains(err.Error(), "DDL") {
			t.Errorf("EnsureTables returned %v, expected a pointer to the DDL", err)
		}
		ddl, err := box.DDL()
		f.requireNoError(err)
		db.Execute(ddl + `GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA ` + db.Name + ` TO ` + address.Role)
		f.acceptMessages(f.newHandler(box, false, nil), []listener.Message{newMessage("a", 1)})
		f.assertRows(1, 1)
	}, sqltest.Postgres, sqltest.Pgx)
}

func TestOtherFormatVersionIsOutage(t *testing.T) {
	sqltest.RunOnAll(t, func(t *testing.T, db *sqltest.Database) {
		f := newDatabaseFixture(t, db)
		f.requireNoError(New(f.pool).EnsureTables(t.Context()))
		db.Execute(`INSERT INTO hark_inbox_version VALUES (2)`)
		result := listenertest.Handle(t, f.newHandler(New(f.pool), false, nil), newMessage("a", 1))
		if result.DeadLettered || !ack.IsOutage(result.Err) || !errors.Is(result.Err, listener.ErrConfig) || !strings.Contains(result.Err.Error(), "version 2") {
			t.Errorf("expected an outage that names the version: %v", result)
		}
		f.assertRows(0, 0)
	})
}

// The files in testdata and the values below are format 1. Never edit them.
func TestGoldenDDL(t *testing.T) {
	sqltest.RunOnAll(t, func(t *testing.T, db *sqltest.Database) {
		expected, readErr := os.ReadFile("testdata/" + db.Driver + "-v1.sql")
		actual, err := New(db.Pool).DDL()
		if err = errors.Join(readErr, err); err != nil || actual != string(expected) {
			t.Errorf("%v: the DDL is\n%s", err, actual)
		}
	}, sqltest.SQLite, sqltest.Postgres)
}

func TestGoldenIdentities(t *testing.T) {
	const positionScope, messageIDScope = 5079993406607821781, -9037222164196590583
	i := identifier{group: "ledger", findMessageID: func(r *record.Raw) string {
		id, _ := r.Header("id")
		return string(id)
	}}
	for expected, headers := range map[identity][]listener.Header{
		{positionScope, 0x0100000000000002, "3/42/1700000000000"}:                    nil,
		{messageIDScope, 0, "df8cf80227ec3237922df0ecd88385c5"}:                      {{Key: "id", Value: []byte("order-7")}},
		{messageIDScope, 0, "018f0000-0000-7000-8000-000000000001/9c55d2f17341fb6a"}: {{Key: "hark_message-id", Value: []byte("018f0000-0000-7000-8000-000000000001")}},
	} {
		r := record.Raw{Topic: "orders", Partition: 3, Offset: 42, Timestamp: time.UnixMilli(1_700_000_000_000), Key: []byte("key"), Value: []byte("value"), Headers: headers}
		if actual := i.identifyRecord(&r, [16]byte{0: 1, 15: 2}); actual != expected {
			t.Errorf("identity is %v, expected %v", actual, expected)
		}
	}
	if actual := (identity{topicID: -2, key: "3/42/1"}).qualifyKey(); actual != "3/42/1/fffffffffffffffe" {
		t.Errorf("qualified key is %q", actual)
	}
}

func TestGoldenHistory(t *testing.T) {
	h := history{}.addSnapshot(1000, source.LogBounds{StartOffsets: []int64{0}, EndOffsets: []int64{5}}, false).
		addSnapshot(2000, source.LogBounds{TopicID: [16]byte{15: 1}, StartOffsets: []int64{5}, EndOffsets: []int64{9}}, false)
	const expected = `[{"takenAt":1000,"endOffsets":null,"expiredAt":2000},{"takenAt":2000,"topicId":"00000000000000000000000000000001","endOffsets":[9]}]`
	if actual, err := json.Marshal(h); err != nil || string(actual) != expected {
		t.Errorf("history is %s, expected %s: %v", actual, expected, err)
	}
}
