package factory

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// tag is one key:"value" pair of a struct tag.
type tag struct{ key, value string }

var tagPair = regexp.MustCompile(`^([^\x00- \x7f:",;]+):("(?:[^"\\]|\\.)*")(?: +|$)`)

// parseTags returns the pairs of a struct tag up to its first syntax error, at which
// package reflect stops without reporting it.
func parseTags(text string) (tags []tag, err error) {
	for text = strings.TrimLeft(text, " "); text != ""; {
		pair := tagPair.FindStringSubmatch(text)
		if pair == nil {
			return tags, fmt.Errorf(`the tag is malformed at %#.40q: write key:"value" pairs on one line, with only spaces between them`, text)
		}
		value, err := strconv.Unquote(pair[2])
		if err != nil {
			return tags, fmt.Errorf("the value of tag %s is not a Go string: double each backslash", pair[1])
		}
		tags, text = append(tags, tag{pair[1], value}), text[len(pair[0]):]
	}
	return tags, nil
}
