package clientprops

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/hark-go/hark/internal/oauth"
)

// maxFileSize is several times the size of a system's whole CA bundle.
const maxFileSize = 4 << 20

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err) // the caller decides how much of the path to show
	}
	defer f.Close()
	b, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if len(b) > maxFileSize {
		return nil, fmt.Errorf("the file is larger than %d MiB", maxFileSize>>20)
	}
	return b, err
}

// decodeText decodes UTF-8, or UTF-16 with a byte order mark.
func decodeText(b []byte) string {
	b, _, _ = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), b) // bad bytes become U+FFFD
	return string(b)
}

// newTokenFileSource reads the token from path at every authentication, so that it can be rotated.
func newTokenFileSource(path string) oauth.Source {
	return func(context.Context) (string, time.Time, error) {
		b, err := readFile(path)
		if err != nil {
			return "", time.Time{}, fmt.Errorf("%s: %w", path, err)
		}
		return strings.TrimSpace(decodeText(b)), time.Time{}, nil
	}
}

var (
	lineEnd = regexp.MustCompile(`[\t\f\p{Zs}]*(\r\n?|\n)`)

	// literalLine matches, except for a final backslash, a line whose backslashes
	// are not escapes: a secret that only librdkafka reads, or a Windows path.
	literalLine = regexp.MustCompile(`(?mi)^[ \t]*((kafka\.)?sasl[._-](username|password|oauthbearer[._-]client[._-]secret)[ \t=:]|[\w.-]+location[ \t=:]+["']?[a-z]:\\[^\\\n]).*[^\\\n]`)
)

func addFile(s *propertySet, path string) error {
	b, err := readFile(path)
	if err != nil {
		return err
	}
	content := decodeText(b)
	if strings.ContainsRune(content, 0) {
		return errors.New("this is not a properties file in UTF-8, or in UTF-16 with a byte order mark")
	}
	content = lineEnd.ReplaceAllString(content+"\n\n", "\n")
	content, variables := extractVariables(s, content)
	content = continuePastBlankLines(content)
	content = literalLine.ReplaceAllStringFunc(content, func(line string) string { return strings.ReplaceAll(line, `\`, `\\`) })
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	props, err := loader.LoadBytes([]byte(content))
	if err != nil {
		return fmt.Errorf(`%w (write a backslash as \\)`, err)
	}
	isApplicationFile := len(variables) > 0 || slices.ContainsFunc(props.Keys(), applicationKey.MatchString)
	for _, name := range props.Keys() {
		value, _ := props.Get(name)
		addFileEntry(s, newEntry(name, value), isApplicationFile)
	}
	for _, e := range variables {
		// Without a prefix, CLIENT_ID is usually the application's OAuth client.
		if e.name != "CLIENT_ID" && isSettingVariable(e) {
			addFileEntry(s, e, true)
		}
	}
	return nil
}

// applicationKey matches a key that shows a properties file to configure a whole application.
var applicationKey = regexp.MustCompile(`(?i)^(spring[._]kafka[._]|kafka\.bootstrap)`)

// addFileEntry adds e under its name, less the prefix "spring.kafka." or "kafka.".
func addFileEntry(s *propertySet, e entry, isApplicationFile bool) {
	key, hasPrefix := strings.CutPrefix(canonicalizeKey(e.name), "kafka.")
	switch {
	case strings.HasPrefix(key, springPrefix):
		addSpringEntry(s, e)
		return
	case hasPrefix:
		e.scope = kafkaScope
	case isApplicationFile:
		e.scope = applicationScope
	}
	s.addEntry(key, e)
}

// continuePastBlankLines makes an incomplete value continue at the next line
// that is not blank. In Java, a blank line ends every value. Line numbers are kept.
func continuePastBlankLines(content string) string {
	var result strings.Builder
	start, blankCount := 0, 0 // the current setting's index in result, and the blank lines after it
	for line := range strings.Lines(content) {
		if line == "\n" {
			blankCount++
			continue
		}
		setting, blankLine := result.String()[start:], "\n"
		isContinued := hasContinuation(strings.TrimSuffix(setting, "\n"))
		if blankCount > 0 {
			isContinued = isContinued && isIncomplete(strings.TrimRight(setting, "\\\n \t"), line)
		}
		if isContinued {
			blankLine = "\\\n"
		}
		result.WriteString(strings.Repeat(blankLine, blankCount))
		if !isContinued {
			start = result.Len()
		}
		result.WriteString(line)
		blankCount = 0
	}
	return result.String() + "\n\n"
}

var (
	commentLine = regexp.MustCompile(`^\s*[#!]`)
	jaasLine    = regexp.MustCompile(`(?i)^[^=:\n]*jaas`)
)

// hasContinuation reports whether line is a setting that ends in an unescaped backslash.
func hasContinuation(line string) bool {
	backslashCount := len(line) - len(strings.TrimRight(line, `\`))
	return backslashCount%2 == 1 && !commentLine.MatchString(line)
}

// isIncomplete reports whether nextLine belongs to the JAAS entry, PEM text or list in setting.
func isIncomplete(setting, nextLine string) bool {
	lastPEMLabel := setting[max(0, strings.LastIndex(setting, pemBegin)):]
	return jaasLine.MatchString(setting) && !strings.HasSuffix(strings.TrimRight(setting, `"'`), ";") ||
		strings.HasPrefix(strings.TrimSpace(nextLine), pemBegin) ||
		strings.HasPrefix(lastPEMLabel, pemBegin) && !strings.Contains(lastPEMLabel, "-----END ") ||
		strings.HasSuffix(setting, ",") && !strings.Contains(nextLine, "=")
}

// fileKey is the key of the variable that names a properties file.
const fileKey = "properties.file"

// serviceLink matches what Kubernetes sets for a service named, say, kafka-ssl.
var serviceLink = regexp.MustCompile(`_(PORT|SERVICE_HOST|SERVICE_PORT_\w+|PORT_\d+_\w+)$`)

// isSettingVariable reports whether the variable e counts as set. Templates
// leave variables empty by accident, which must not turn a check off.
func isSettingVariable(e entry) bool { return e.value != "" && !serviceLink.MatchString(e.name) }

func addEnv(s *propertySet, prefix string, environ []string) error {
	if prefix = strings.TrimSuffix(prefix, "_"); prefix == "" {
		return errors.New(`the prefix of the environment variables is empty: use one such as "KAFKA"`)
	}
	prefix += "_"
	for _, variable := range slices.Sorted(slices.Values(environ)) {
		name, value, _ := strings.Cut(variable, "=")
		e := newEntry(name, value)
		e.layer, e.scope = environmentLayer, environmentScope
		switch {
		case len(name) < len(prefix) || !strings.EqualFold(name[:len(prefix)], prefix) || !isSettingVariable(e):
		case strings.HasPrefix(canonicalizeKey(name), springPrefix) && canonicalizeKey(name[len(prefix):]) != fileKey:
			addSpringEntry(s, e)
		default:
			s.addEntry(canonicalizeKey(name[len(prefix):]), e)
		}
	}
	if file := s.takeEntry(fileKey); file.value != "" {
		if len(s.referenceErrors) > 0 {
			return errors.Join(s.referenceErrors...)
		}
		// From here on the key is unused, so that it is an error inside the file.
		delete(s.entries, fileKey)
		delete(s.taken, fileKey)
		if err := addFile(s, file.value); err != nil {
			return fmt.Errorf("%s: %s: %w", file.formatName(), file.formatValue(), err)
		}
	}
	return nil
}
