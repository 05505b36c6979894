package clientprops

import (
	"fmt"
	"maps"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

var validJAAS = map[string]string{
	`M required password="pw";`:                         "pw",
	`M REQUIRED password = 'pw' `:                       "pw",
	"M required\n\tusername=u\r\n password=p/w+1;":      "p/w+1",
	`M required username="u"password="pw";`:             "pw",
	`M /* a */ required password="a//b/*c*/"; // note`:  "a//b/*c*/",
	`M required password="a\"b\\c\n\101\q; ${x} it's";`: "a\"b\\c\nAq; ${x} it's",
	`M required password=" é\é ";`:                      " éé ",
	`M required password="";`:                           "",
}

var invalidJAAS = []string{
	``, `M`, `M password="pw";`, `M required password;`, `M required password=;`, `M required password="pw;`,
	`M required password="p"w";`, `M required password=“pw”;`, `M required password=\"pw\";`, `M required; N required;`,
	`KafkaClient { M required password="pw"; };`, `M required password="pw\`, `M required /* password="pw";`,
	`M required username= password="pw";`,
}

func TestJAAS(t *testing.T) {
	for config, expected := range validJAAS {
		if j, err := parseJAAS(config); err != nil || j.module != "M" || j.options["password"] != expected {
			t.Errorf("%s: actual %q, %v; expected password %q", config, j, err, expected)
		}
	}
	for _, config := range invalidJAAS {
		if j, err := parseJAAS(config); err == nil {
			t.Errorf("%s: actual %q, expected an error", config, j)
		}
	}
}

var expectedJAASErrors = regexp.MustCompile(`^(expected (the class of a login module|"required" after the class of the login module|` +
	`name="value", with any quote inside the value written as \\\\" in a file,|a value between a pair of straight quotes) at character \d+|` +
	`there is more after the semicolon: give one login module only)$`)

// FuzzJAAS checks that no error quotes the input, that whatever parses can be
// written and parsed again, and that any text survives as a password.
func FuzzJAAS(f *testing.F) {
	for config := range validJAAS {
		f.Add(config)
	}
	for _, config := range invalidJAAS {
		f.Add(config)
	}
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	f.Fuzz(func(t *testing.T, config string) {
		j, err := parseJAAS(config)
		if err != nil {
			if !expectedJAASErrors.MatchString(err.Error()) {
				t.Fatalf("unexpected words in %q", err)
			}
			j = jaasEntry{"M", map[string]string{}}
		}
		j.options["password"] = config
		written := j.module + " required"
		for name, value := range j.options {
			written += fmt.Sprintf(` %s="%s"`, name, escape.Replace(value))
			if utf8.ValidString(config) && !utf8.ValidString(value) {
				t.Fatalf("option %s is %q", name, value)
			}
		}
		if again, err := parseJAAS(written + ";"); err != nil || again.module != j.module || !maps.Equal(again.options, j.options) {
			t.Fatalf("%q parses as %q, %v; expected %q", written, again, err, j)
		}
	})
}
