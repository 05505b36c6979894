package clientprops

import (
	"regexp"
	"strings"
)

var (
	// dotenvMarker matches a line that only a dotenv file or a shell script has.
	dotenvMarker = regexp.MustCompile(`(?mi)^[ \t]*(export[ \t]+[\w.-]+|\w*KAFKA_\w+)[ \t]*=`)

	// dotenvAssignment matches an assignment at the start of a text. Its groups are the name,
	// and the value in double quotes, in single quotes or without quotes.
	dotenvAssignment = regexp.MustCompile(`^[ \t]*(?:(?i:export)[ \t]+([\w.-]+)|(\w+))[ \t]*=` +
		`(?:[ \t]*("(?:[^"\\]|\\(?s:.))*")|[ \t]*('[^']*')|([^\n]*?))(?:[ \t]+#[^\n]*)?\n`)

	// secondAssignment matches a Kafka variable inside the value of another.
	secondAssignment = regexp.MustCompile(`[\s;]\w*KAFKA_\w+=`)

	// dotenvEscape matches the escapes that a shell has between double quotes.
	dotenvEscape = regexp.MustCompile("\\\\(?:([\"\\\\$`])|\n+)")
)

// extractVariables returns the variables of a dotenv file, and content with blank
// lines in their place. Other files are returned unchanged. Lines must end in "\n".
func extractVariables(s *propertySet, content string) (remainder string, variables []entry) {
	if !dotenvMarker.MatchString(content) {
		return content, nil
	}
	var otherLines strings.Builder
	isContinuation := false // of a line in the syntax of properties files
	for content != "" {
		match := dotenvAssignment.FindStringSubmatch(content)
		if match == nil || isContinuation {
			line, rest, _ := strings.Cut(content, "\n")
			otherLines.WriteString(line + "\n")
			content, isContinuation = rest, hasContinuation(line)
			continue
		}
		name, doubleQuoted, singleQuoted, unquoted := match[1]+match[2], match[3], match[4], match[5]
		e := newEntry(name, doubleQuoted+singleQuoted+unquoted)
		switch {
		case secondAssignment.MatchString(unquoted):
			s.addEntryError(e, "has another variable in its value: put each on a line of its own")
		case strings.IndexAny(e.value, `"'`) == 0 && e.value == strings.TrimSpace(unquoted) && strings.Contains(canonicalizeKey(name), "kafka."):
			s.addEntryError(e, "has no closing quote, or text after it: put the whole value in one pair of quotes")
		}
		e.isLiteral = singleQuoted != ""
		if doubleQuoted != "" {
			// A shell expands references between double quotes, unless they are escaped.
			e.isLiteral = strings.Contains(e.value, `\$`) && !strings.Contains(dotenvEscape.ReplaceAllString(e.value, ""), "$")
			e.value = dotenvEscape.ReplaceAllString(e.value, "$1")
		}
		variables = append(variables, e)
		otherLines.WriteString(strings.Repeat("\n", strings.Count(match[0], "\n")))
		content = content[len(match[0]):]
	}
	return otherLines.String(), variables
}
