package factory

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

// settingsByTag has, for each tag, the listener options and config fields that it sets.
var settingsByTag = map[string]string{
	"name":                    "listener.Name",
	"share":                   "share.Config.Group",
	"group":                   "consumer.Config.Group",
	"topics":                  "share.Config.Topics consumer.Config.Topics",
	"pattern":                 "consumer.Config.Pattern",
	"order":                   "consumer.Config.Order",
	"start":                   "consumer.Config.Start",
	"max-in-flight":           "share.Config.MaxInFlight consumer.Config.MaxInFlight",
	"transactional":           "consumer.Config.Transactional",
	"autostart":               "",
	"create-topics":           "",
	"concurrency":             "listener.Concurrency",
	"fair-by":                 "listener.FairBy",
	"max-concurrency-per-key": "listener.MaxConcurrencyPerKey",
	"attempts":                "listener.Attempts",
	"strict-attempts":         "listener.StrictAttempts",
	"time-limit":              "listener.TimeLimit",
	"drain-timeout":           "listener.DrainTimeout",
	"backoff":                 "listener.Backoff",
	"retry-topics":            "listener.RetryTopics",
	"on-failure":              "listener.OnFailure",
	"dlt":                     "listener.DeadLetterTopic",
	"batch-size":              "listener.BatchLimits",
	"batch-bytes":             "listener.BatchLimits",
	"batch-wait":              "listener.BatchLimits",
}

// settingsByReason has the options and fields without a tag, by the reason for that.
var settingsByReason = map[string]string{
	"it takes a function or a Go value": `listener.Options listener.Use listener.Filter listener.Decode listener.Validate listener.OnEvent
		listener.OnPublish listener.CircuitBreaker share.Config.GroupSettings consumer.Config.Partitions consumer.Config.StartAt
		consumer.Config.OnAssigned consumer.Config.OnRevoked consumer.Config.OnLost consumer.Config.Engine`,
	"it is a middleware, whose position among the others matters": "listener.Timeout listener.RateLimit",
	"it tunes the events of an observer, which is given in code":  "listener.IdleAfter listener.StallAfter listener.WarnUnsettledAfter listener.SettledEvents",
	"it follows the cluster or the host, so it is set once for all listeners": `share.Config.KeepGroupSettings share.Config.DeliveryLimit
		share.Config.MaxInFlightBytes consumer.Config.MaxBufferedBytes consumer.Config.ReadUncommitted consumer.Config.Balance
		consumer.Config.InstanceID consumer.Config.SessionTimeout consumer.Config.HeartbeatInterval consumer.Config.RebalanceTimeout
		consumer.Config.RefreshInterval`,
	"it tunes commits, which few listeners need": "consumer.Config.CommitInterval consumer.Config.CommitEachRecord",
}

// listSettings returns the name of every listener option and of every field of a group's config.
func listSettings(t *testing.T) (names []string) {
	t.Helper()
	paths, err := filepath.Glob("../listener/*.go")
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for _, declaration := range file.Decls {
			f, isFunction := declaration.(*ast.FuncDecl)
			if isFunction && f.Name.IsExported() && f.Type.Results.NumFields() == 1 && types.ExprString(f.Type.Results.List[0].Type) == "Option" {
				names = append(names, "listener."+f.Name.Name)
			}
		}
	}
	for _, config := range []reflect.Type{reflect.TypeFor[share.Config](), reflect.TypeFor[consumer.Config]()} {
		for field := range config.Fields() {
			if field.IsExported() {
				names = append(names, config.String()+"."+field.Name)
			}
		}
	}
	return names
}

func TestEverySettingHasTagOrReason(t *testing.T) {
	t.Parallel()
	var covered []string
	for tag, settings := range settingsByTag {
		if covered = append(covered, strings.Fields(settings)...); tagSetters[tag] == nil {
			t.Errorf("there is no tag %s", tag)
		}
	}
	for _, settings := range settingsByReason {
		covered = append(covered, strings.Fields(settings)...)
	}
	existing := listSettings(t)
	for _, name := range existing {
		if !slices.Contains(covered, name) {
			t.Errorf("%s has no tag: add one to tagSetters and settingsByTag, or state the reason in settingsByReason", name)
		}
	}
	for _, name := range covered {
		if !slices.Contains(existing, name) {
			t.Errorf("%s is listed, but does not exist", name)
		}
	}
}

func TestEveryTagIsDocumented(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/registration.md")
	if err != nil {
		t.Fatal(err)
	}
	for tag := range tagSetters {
		if _, isListed := settingsByTag[tag]; !isListed || !strings.Contains(string(page), "`"+tag+"`") {
			t.Errorf("tag %s is missing from settingsByTag or from docs/registration.md", tag)
		}
	}
}

func TestFairByTagSelectsTenant(t *testing.T) {
	t.Parallel()
	r := &listener.Raw{Topic: "orders", Key: []byte("k"), Headers: []listener.Header{{Key: "Tenant", Value: []byte("blue")}}}
	for text, expected := range map[string]string{"key": "k", "Topic": "orders", "header:Tenant": "blue", "header:absent": ""} {
		if tenantOf, err := parseTenantSource(text); err != nil || tenantOf(r) != expected {
			t.Errorf("%s does not give %q: %v", text, expected, err)
		}
	}
}
