package registry

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/twmb/avro"
)

// branchCheck mirrors a schema node, and marks the union branches under it that
// hold a record that their Go struct does not match. A nil check accepts any value.
type branchCheck struct {
	mismatch error
	members  map[string]*branchCheck // a record's fields, or a union's branches by tag
	elements *branchCheck            // of an array or a map
}

// findMismatch returns the first mismatch in value, which was decoded into an
// interface with avro.TaggedUnions.
func (c *branchCheck) findMismatch(value any) error {
	if c == nil {
		return nil
	}
	if c.mismatch != nil {
		return c.mismatch
	}
	switch value := value.(type) {
	case []any:
		for _, element := range value {
			if err := c.elements.findMismatch(element); err != nil {
				return err
			}
		}
	case map[string]any:
		for name, member := range value {
			if err := cmp.Or(c.elements, c.members[name]).findMismatch(member); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkCompiler builds the branchChecks of one schema.
type checkCompiler struct {
	records       map[string]*avro.SchemaNode // by full name
	compiled      map[typedRecord]*branchCheck
	mismatchCount int
}

type typedRecord struct {
	record *avro.SchemaNode
	goType reflect.Type
}

func newCheckCompiler(root *avro.SchemaNode) *checkCompiler {
	c := &checkCompiler{records: map[string]*avro.SchemaNode{}, compiled: map[typedRecord]*branchCheck{}}
	c.indexRecords(root)
	return c
}

func (c *checkCompiler) indexRecords(node *avro.SchemaNode) {
	if node == nil {
		return
	}
	if isRecord(node) {
		c.records[toFullName(node)] = node
	}
	for i := range node.Fields {
		c.indexRecords(&node.Fields[i].Type)
	}
	for i := range node.Branches {
		c.indexRecords(&node.Branches[i])
	}
	c.indexRecords(node.Items)
	c.indexRecords(node.Values)
}

// resolveName returns the record that node names from within namespace, or else node.
func (c *checkCompiler) resolveName(node *avro.SchemaNode, namespace string) *avro.SchemaNode {
	return cmp.Or(c.records[namespace+"."+node.Type], c.records[node.Type], node)
}

// compile returns the check for decoding node, which is within namespace, into goType.
func (c *checkCompiler) compile(node *avro.SchemaNode, namespace string, goType reflect.Type) *branchCheck {
	node, goType = c.resolveName(node, namespace), dereferenceType(goType)
	switch schemaType := goType.Kind(); {
	case isRecord(node):
		return c.compileRecord(node, goType)
	case node.Type == "array" && (schemaType == reflect.Slice || schemaType == reflect.Array):
		return &branchCheck{elements: c.compile(node.Items, namespace, goType.Elem())}
	case node.Type == "map" && schemaType == reflect.Map:
		return &branchCheck{elements: c.compile(node.Values, namespace, goType.Elem())}
	case node.Type == "union":
		check := &branchCheck{members: map[string]*branchCheck{}}
		for i, mismatch := range c.matchBranches(node, namespace, goType) {
			branch := c.resolveName(&node.Branches[i], namespace)
			tag := branch.Type
			if isRecord(branch) {
				tag = toFullName(branch)
			}
			if mismatch == nil {
				check.members[tag] = c.compile(branch, namespace, goType)
			} else {
				check.members[tag] = &branchCheck{mismatch: mismatch}
				c.mismatchCount++
			}
		}
		return check
	}
	return nil
}

func (c *checkCompiler) compileRecord(record *avro.SchemaNode, goType reflect.Type) *branchCheck {
	key := typedRecord{record, goType}
	if check := c.compiled[key]; check != nil {
		return check
	}
	check := &branchCheck{members: map[string]*branchCheck{}}
	c.compiled[key] = check // before its fields, which may refer to it
	target, _ := inspectStruct(goType)
	for i, field := range record.Fields {
		if fieldType := target.fields[field.Name]; fieldType != nil {
			check.members[field.Name] = c.compile(&record.Fields[i].Type, record.Namespace, fieldType)
		}
	}
	return check
}

// matchBranches returns, for each branch of union, nil or the reason why it must
// not be decoded into goType. Only a choice among several records can be wrong.
func (c *checkCompiler) matchBranches(union *avro.SchemaNode, namespace string, goType reflect.Type) []error {
	mismatches := make([]error, len(union.Branches))
	var records []*avro.SchemaNode
	for i := range union.Branches {
		if branch := c.resolveName(&union.Branches[i], namespace); isRecord(branch) {
			records = append(records, branch)
		}
	}
	target, isStruct := inspectStruct(dereferenceType(goType))
	if !isStruct || len(records) < 2 {
		return mismatches
	}
	selected := target.selectRecords(records)
	for i := range union.Branches {
		if branch := c.resolveName(&union.Branches[i], namespace); isRecord(branch) && !slices.Contains(selected, branch) {
			mismatches[i] = fmt.Errorf("union branch %s does not match %v by name or by fields", toFullName(branch), goType)
		}
	}
	return mismatches
}
