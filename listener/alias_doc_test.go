package listener_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/hark-go/hark/listener"
)

// Godoc shows no field or method for an alias of another package's type, so the
// comment of the alias must list them.
func TestAliasCommentsListEveryFieldAndMethod(t *testing.T) {
	t.Parallel()
	aliasTypes := map[string]reflect.Type{
		"Record":         reflect.TypeFor[listener.Raw](),
		"Message":        reflect.TypeFor[listener.Message](),
		"TopicPartition": reflect.TypeFor[listener.TopicPartition](),
		"Order":          reflect.TypeFor[listener.Order](),
		"Cause":          reflect.TypeFor[listener.Cause](),
		"EventKind":      reflect.TypeFor[listener.EventKind](),
	}
	comments := readAliasComments(t)
	if len(comments) != len(aliasTypes) {
		t.Errorf("the package has %d aliases of imported types, and aliasTypes has %d", len(comments), len(aliasTypes))
	}
	for name, aliasType := range aliasTypes {
		for _, pattern := range buildMemberPatterns(aliasType) {
			if !regexp.MustCompile(`(?m)^\t` + pattern).MatchString(comments[name]) {
				t.Errorf("the comment of %s has no indented line that starts with %#q", name, pattern)
			}
		}
	}
}

func buildMemberPatterns(aliasType reflect.Type) (patterns []string) {
	if aliasType.Kind() == reflect.Struct {
		for field := range aliasType.Fields() {
			if field.IsExported() {
				patterns = append(patterns, field.Name+" ")
			}
		}
	}
	for method := range reflect.PointerTo(aliasType).Methods() {
		patterns = append(patterns, method.Name+`\(`)
	}
	return patterns
}

// readAliasComments returns, by name, the comments of the exported aliases of imported types.
func readAliasComments(t *testing.T) map[string]string {
	t.Helper()
	paths, err := filepath.Glob("*.go")
	if err != nil {
		t.Fatal(err)
	}
	comments := map[string]string{}
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			declaration, ok := node.(*ast.GenDecl)
			if !ok {
				continue
			}
			for _, spec := range declaration.Specs {
				if spec, ok := spec.(*ast.TypeSpec); ok && spec.Assign.IsValid() && spec.Name.IsExported() && isImportedType(spec.Type) {
					comments[spec.Name.Name] = declaration.Doc.Text() + spec.Doc.Text()
				}
			}
		}
	}
	return comments
}

func isImportedType(expression ast.Expr) bool {
	if generic, ok := expression.(*ast.IndexExpr); ok {
		expression = generic.X
	}
	_, ok := expression.(*ast.SelectorExpr)
	return ok
}
