package registry

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/avro"
)

// The avro package fills a struct from any record, with the fields that the two
// share. This file decides which records a struct matches.

// goStruct is the name and the Avro fields of a struct type.
type goStruct struct {
	name   string                  // in lower case
	fields map[string]reflect.Type // by Avro field name
}

// inspectStruct describes t, or returns false if t is not a struct.
func inspectStruct(t reflect.Type) (goStruct, bool) {
	if t.Kind() != reflect.Struct {
		return goStruct{}, false
	}
	s := goStruct{name: strings.ToLower(t.Name()), fields: map[string]reflect.Type{}}
	// Breadth first, so that a field hides a deeper one with its name.
	structTypes := []reflect.Type{t}
	for i := 0; i < len(structTypes); i++ {
		for field := range structTypes[i].Fields() {
			name, options, _ := strings.Cut(field.Tag.Get("avro"), ",")
			inline := field.Anonymous && name == "" || slices.Contains(strings.Split(options, ","), "inline")
			if inner := dereferenceType(field.Type); inline && inner.Kind() == reflect.Struct {
				if !slices.Contains(structTypes, inner) {
					structTypes = append(structTypes, inner)
				}
			} else if name = cmp.Or(name, field.Name); field.IsExported() && name != "-" && s.fields[name] == nil {
				s.fields[name] = field.Type
			}
		}
	}
	return s, true
}

func dereferenceType(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

func (s goStruct) countSharedFields(record *avro.SchemaNode) (count int) {
	for _, field := range record.Fields {
		if s.fields[field.Name] != nil {
			count++
		}
	}
	return count
}

// hasNameOf reports whether s has the name or an alias of record, whatever its
// namespace and letter case.
func (s goStruct) hasNameOf(record *avro.SchemaNode) bool {
	return slices.ContainsFunc(append([]string{record.Name}, record.Aliases...), func(name string) bool {
		return toShortName(name) == s.name
	})
}

// isRelatedTo reports whether s and record share a name or a field, or one has no
// fields to share.
func (s goStruct) isRelatedTo(record *avro.SchemaNode) bool {
	return s.hasNameOf(record) || s.countSharedFields(record) > 0 || len(s.fields) == 0 || len(record.Fields) == 0
}

// selectRecords returns those of a union's records that s matches, by the
// first rule that selects any.
func (s goStruct) selectRecords(records []*avro.SchemaNode) []*avro.SchemaNode {
	filter := func(keep func(*avro.SchemaNode) bool) []*avro.SchemaNode {
		return slices.DeleteFunc(slices.Clone(records), func(record *avro.SchemaNode) bool { return !keep(record) })
	}
	if named := filter(s.hasNameOf); len(named) > 0 {
		return named
	}
	similar := filter(func(record *avro.SchemaNode) bool {
		name := toShortName(record.Name)
		return s.name != "" && (strings.Contains(name, s.name) || strings.Contains(s.name, name))
	})
	if len(similar) == 1 && s.isRelatedTo(similar[0]) {
		return similar
	}
	hasAllOfStruct := func(record *avro.SchemaNode) bool { return s.countSharedFields(record) == len(s.fields) }
	fitsInStruct := func(record *avro.SchemaNode) bool { return s.countSharedFields(record) == len(record.Fields) }
	if exact := filter(func(record *avro.SchemaNode) bool { return hasAllOfStruct(record) && fitsInStruct(record) }); len(exact) > 0 {
		return exact
	}
	if len(filter(fitsInStruct)) == len(records) {
		return records
	}
	return filter(hasAllOfStruct)
}

// toShortName returns an Avro name without its namespace, in lower case.
func toShortName(name string) string {
	return strings.ToLower(name[strings.LastIndexByte(name, '.')+1:])
}

func toFullName(node *avro.SchemaNode) string {
	if node.Namespace == "" || strings.Contains(node.Name, ".") {
		return node.Name
	}
	return node.Namespace + "." + node.Name
}

func isRecord(node *avro.SchemaNode) bool { return node.Type == "record" || node.Type == "error" }
