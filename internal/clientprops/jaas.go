package clientprops

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// jaasEntry is one login module: `class flag name="value" ...;`.
type jaasEntry struct {
	module  string
	options map[string]string
}

var (
	jaasSpace  = regexp.MustCompile(`^(?:[\s\p{Zs}]+|//[^\n]*|(?s:/\*.*?\*/))*`)
	jaasWord   = regexp.MustCompile(`^[\w$.-]+`)
	jaasFlag   = regexp.MustCompile(`^(?i:required|requisite|sufficient|optional)\b`)
	jaasEquals = regexp.MustCompile(`^=`)
	jaasEnd    = regexp.MustCompile(`^;`)
	jaasQuoted = regexp.MustCompile(`^(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')`)
	jaasBare   = regexp.MustCompile(`^[^\s\p{Zs};="'\\“”„‘’]+`)
	jaasEscape = regexp.MustCompile(`\\(?:[0-3][0-7]{2}|[0-7]{1,2}|.)`)
)

// parseJAAS reads sasl.jaas.config as Kafka does, except that the semicolon may
// be missing. Errors give a position, because any of the text may be a secret.
func parseJAAS(config string) (jaasEntry, error) {
	rest := config
	next := func(token *regexp.Regexp) string {
		rest = rest[len(jaasSpace.FindString(rest)):]
		found := token.FindString(rest)
		rest = rest[len(found):]
		return found
	}
	expected := func(description string) (jaasEntry, error) {
		return jaasEntry{}, fmt.Errorf("expected %s at character %d", description, utf8.RuneCountInString(config[:len(config)-len(rest)])+1)
	}

	j := jaasEntry{module: next(jaasWord), options: map[string]string{}}
	if j.module == "" {
		return expected("the class of a login module")
	}
	if next(jaasFlag) == "" {
		return expected(`"required" after the class of the login module`)
	}
	for next(jaasEnd) == "" && rest != "" {
		name := next(jaasWord)
		if name == "" || next(jaasEquals) == "" {
			return expected(`name="value", with any quote inside the value written as \\" in a file,`)
		}
		if quoted := next(jaasQuoted); quoted != "" {
			j.options[name] = jaasEscape.ReplaceAllStringFunc(quoted[1:len(quoted)-1], unescapeJAAS)
		} else if j.options[name] = next(jaasBare); j.options[name] == "" {
			return expected("a value between a pair of straight quotes")
		}
	}
	if next(jaasEnd); rest != "" {
		return jaasEntry{}, errors.New("there is more after the semicolon: give one login module only")
	}
	return j, nil
}

// unescapeJAAS follows java.io.StreamTokenizer.
func unescapeJAAS(escape string) string {
	if code, err := strconv.ParseUint(escape[1:], 8, 8); err == nil {
		return string(rune(code))
	}
	if i := strings.IndexByte("abfnrtv", escape[1]); i >= 0 {
		return "\a\b\f\n\r\t\v"[i : i+1]
	}
	return escape[1:]
}
