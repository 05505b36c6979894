package main

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func newOrderFixture(t *testing.T, f format) (*topic, job) {
	t.Helper()
	spec := topicSpec{Format: f, Partitions: 2, Keys: 2, Orders: 100}
	orders := &topic{spec: spec}
	if err := orders.generateOrders(); err != nil {
		t.Fatal(err)
	}
	return orders, job{workload: workload{Kind: consumerGroup, Task: taskReply, TopicSpec: spec}, From: []int64{10, 0}, To: []int64{13, 0}}
}

func TestChecksumDetectsWrongValue(t *testing.T) {
	for _, f := range []format{formatJSON, formatAvro, formatProtobuf} {
		orders, j := newOrderFixture(t, f)
		for _, shift := range []int64{0, 1} {
			h := newHandler(j)
			for offset := j.From[0]; offset < j.To[0]; offset++ {
				if _, err := h.handleOrder(0, offset, orders.encodedOrders[orders.spec.selectOrder(0, offset+shift)]); err != nil {
					t.Fatal(err)
				}
			}
			if err := verifyChecksum(orders, j, []reply{{Checksum: int64(h.sumChecksums())}}); (err == nil) != (shift == 0) {
				t.Errorf("%s, values shifted by %d offsets: error = %v", f, shift, err)
			}
		}
	}
}

func TestOutputChecker(t *testing.T) {
	for _, c := range []struct {
		expected        string
		offsets         []int64
		key             string
		extraCents      int64
		isTransactional bool
	}{
		{offsets: []int64{10, 11, 10, 11, 12}},
		{expected: "is a duplicate", offsets: []int64{10, 11, 11, 12}, isTransactional: true},
		{expected: "1 records have no output", offsets: []int64{10, 12}},
		{expected: "follows a later one of its key", offsets: []int64{10, 12, 11}},
		{expected: "has no input", offsets: []int64{10, 11, 12, 13}},
		{expected: "has the wrong key", offsets: []int64{10, 11, 12}, key: "key-1"},
		{expected: "has the wrong value", offsets: []int64{10, 11, 12}, extraCents: 1},
	} {
		orders, j := newOrderFixture(t, formatJSON)
		j.Transactional = c.isTransactional
		checker := newOutputChecker(j, orders)
		var firstErr error
		for _, offset := range c.offsets {
			v := buildInvoice(generateOrder(orders.spec.selectOrder(0, offset), false), offset)
			v.NetCents += c.extraCents
			value, err := json.Marshal(v)
			firstErr = cmp.Or(firstErr, err, checker.checkRecord([]byte(cmp.Or(c.key, "key-0")), value))
		}
		err := cmp.Or(firstErr, checker.checkComplete())
		if (err == nil) != (c.expected == "") || err != nil && !strings.HasSuffix(err.Error(), c.expected) {
			t.Errorf("offsets %v: error = %v, expected %q", c.offsets, err, c.expected)
		}
	}
}

func TestSmallJSONOrdersHaveAbout600Bytes(t *testing.T) {
	orders, _ := newOrderFixture(t, formatJSON)
	var totalBytes int
	for _, encoded := range orders.encodedOrders {
		totalBytes += len(encoded)
	}
	if mean := totalBytes / len(orders.encodedOrders); mean < 550 || mean > 650 {
		t.Errorf("the mean size is %d bytes", mean)
	}
}

func TestEverySetEntrySelectsWorkloads(t *testing.T) {
	for name, entries := range sets {
		plan, err := planWorkloads(options{sets: name, peers: regexp.MustCompile("")})
		if err != nil {
			t.Fatal(err)
		}
		for _, entry := range entries {
			var names []string
			for _, w := range plan {
				names = append(names, w.Name)
			}
			if !regexp.MustCompile("(?m)^(?:" + entry.workloads + ")$").MatchString(strings.Join(names, "\n")) {
				t.Errorf("set %s: %q selects nothing", name, entry.workloads)
			}
		}
	}
}

func TestUpdatePageRewritesOnlyTablesWithRuns(t *testing.T) {
	const unmeasured = "text\n<!-- bench: call-1 -->\nkept\n<!-- /bench -->\n"
	path := filepath.Join(t.TempDir(), "page.md")
	if err := os.WriteFile(path, []byte("<!-- bench: send-.* -->\nold\n<!-- /bench -->\n"+unmeasured), 0o644); err != nil {
		t.Fatal(err)
	}
	if err := updatePage(path, []result{{Workload: "send-async", Peer: "hark", Rate: 3000}, {Workload: "send-async", Peer: "a", Rate: 1000}}); err != nil {
		t.Fatal(err)
	}
	expected := `<!-- bench: send-.* -->
| Workload | Peer | Records/s | Range (runs) | Hark ÷ peer |
| --- | --- | --: | --: | --: |
| ` + "`send-async`" + ` | hark | 3,000 | 3,000 to 3,000 (1) | 1.00x |
|  | a | 1,000 | 1,000 to 1,000 (1) | 3.00x |
<!-- /bench -->
` + unmeasured
	if actual, err := os.ReadFile(path); err != nil || string(actual) != expected {
		t.Errorf("the page is (%v)\n%s\nexpected\n%s", err, actual, expected)
	}
}
