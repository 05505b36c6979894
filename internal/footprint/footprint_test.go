// Package footprint tests what a program that uses Hark links.
package footprint

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// optional matches the heavy libraries. database/sql/driver, a set of interfaces
// that the uuid package implements, is not one of them.
var optional = regexp.MustCompile(`(?m)^(database/sql|.*(opentelemetry|prometheus|pgx|sqlite|sqldialect|avro|protobuf|cobra|kfake|aws|smithy).*)$`)

func listDependencies(t *testing.T, program string) string {
	t.Helper()
	var stderr strings.Builder
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", program)
	list.Stderr = &stderr
	packages, err := list.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", list, err, &stderr)
	}
	return string(packages)
}

func TestPlainListenerLinksNoOptionalDependency(t *testing.T) {
	if found := optional.FindAllString(listDependencies(t, "./testdata/plain"), -1); len(found) > 0 {
		t.Errorf("it links %v", found)
	}
}

func TestInboxAndOutboxLinkOnlyTheirOwnDriver(t *testing.T) {
	for program, allowed := range map[string]*regexp.Regexp{
		"./testdata/databasesql": regexp.MustCompile(`^database/sql$|/sqldialect$`),
		"./testdata/pgxpool":     regexp.MustCompile(`^database/sql$|/sqldialect$|pgx`),
	} {
		for _, name := range optional.FindAllString(listDependencies(t, program), -1) {
			if !allowed.MatchString(name) || strings.HasSuffix(name, "/stdlib") {
				t.Errorf("%s links %s", program, name)
			}
		}
	}
}

func TestCheckDetectsOptionalDependencies(t *testing.T) {
	for program, expected := range map[string]string{
		"../../cmd/hark": "cobra", "../../listener/telemetry": "opentelemetry", "./testdata/databasesql": "sqldialect", "./testdata/pgxpool": "jackc/pgx",
	} {
		if found := optional.FindAllString(listDependencies(t, program), -1); !strings.Contains(strings.Join(found, " "), expected) {
			t.Errorf("%s: found only %v", program, found)
		}
	}
}
