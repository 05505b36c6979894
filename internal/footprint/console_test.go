package footprint

import (
	"regexp"
	"testing"
)

var consolePackages = regexp.MustCompile(`(?m)^(html/template|.*/hark/(console|internal/admin.*))$`)

func TestOnlyImportersLinkConsole(t *testing.T) {
	if found := consolePackages.FindAllString(listDependencies(t, "./testdata/plain"), -1); len(found) > 0 {
		t.Errorf("a plain listener links %v", found)
	}
	linked := listDependencies(t, "../../console")
	if found := optional.FindAllString(linked, -1); len(found) > 0 || !consolePackages.MatchString(linked) {
		t.Errorf("the console links %v, among:\n%s", found, linked)
	}
}
