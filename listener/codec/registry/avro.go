package registry

import (
	"context"
	"encoding"
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/hark-go/hark/internal/redact"
	"github.com/hark-go/hark/listener"
)

// Avro decodes each record with the schema that it was written with. Fields
// match by their avro tag. Those that T lacks are skipped, and those that the
// record lacks stay zero.
//
// Data of another type is an error: a record that shares neither its name nor a
// field with the struct, and a union's other branches. A struct matches the
// branch with its name, or else for those with its fields.
func Avro[T any](c *Client) listener.Decoder[T] { return AvroAs[T](c, nil) }

// AvroAs resolves each record's schema against reader by Avro's rules, so that
// names must match, and defaults, aliases and promotions apply. If that schema is
// a union, only the record's own branch has to resolve.
func AvroAs[T any](c *Client, reader *avro.Schema) listener.Decoder[T] {
	return newDecoder(c, sr.TypeAvro, func(ctx context.Context, s sr.Schema) (func(frame) (T, error), error) {
		writer, err := c.parseAvro(ctx, s)
		if err != nil {
			return nil, err
		}
		compile := compileAvroValue[T]
		if writer.Root().Type == "union" {
			compile = compileAvroUnion[T]
		}
		read, err := compile(writer, reader)
		omitsLength := isBytes(writer)
		return func(f frame) (T, error) {
			if omitsLength {
				f.data = append(binary.AppendVarint(nil, int64(len(f.data))), f.data...)
			}
			return read(f.data)
		}, err
	})
}

// avroReader decodes one Avro value that fills data.
type avroReader[T any] func(data []byte) (T, error)

// compileAvroUnion returns a reader for the union writer that treats each branch
// as a schema of its own, so that an unreadable one fails only its own records.
func compileAvroUnion[T any](writer, reader *avro.Schema) (avroReader[T], error) {
	union := writer.Root()
	branchErrors := make([]error, len(union.Branches))
	if reader == nil {
		branchErrors = newCheckCompiler(union).matchBranches(union, "", reflect.TypeFor[T]())
	}
	branchReaders := make([]avroReader[T], len(union.Branches))
	for i := range union.Branches {
		branch, err := union.Branches[i].Schema()
		if err != nil {
			return nil, err
		}
		if branchErrors[i] == nil {
			branchReaders[i], branchErrors[i] = compileAvroValue[T](branch, reader)
		}
	}
	return func(data []byte) (v T, err error) {
		index, width := binary.Varint(data)
		if width <= 0 || index < 0 || index >= int64(len(branchReaders)) {
			return v, fmt.Errorf("the data does not begin with the index of one of the union's %d branches", len(branchReaders))
		}
		if branchErrors[index] != nil {
			return v, branchErrors[index]
		}
		return branchReaders[index](data[width:])
	}, nil
}

// compileAvroValue returns a reader for writer, which must not be a union. reader may
// be nil.
func compileAvroValue[T any](writer, reader *avro.Schema) (_ avroReader[T], err error) {
	schema, root, goType := writer, writer.Root(), reflect.TypeFor[T]()
	structType, isStruct := inspectStruct(dereferenceType(goType))
	switch {
	case root.Type == "null" && !slices.Contains(nilableKinds, goType.Kind()):
		return nil, fmt.Errorf("the Avro value is null, which %v cannot hold: use a pointer to accept it", goType)
	case reader != nil:
		if schema, err = avro.Resolve(writer, reader); err != nil {
			return nil, err
		}
		root = reader.Root()
	case isStruct && isRecord(root) && !structType.isRelatedTo(root):
		return nil, fmt.Errorf("record %s shares neither its name nor a field with %v", toFullName(root), goType)
	}
	compiler := newCheckCompiler(root)
	check := compiler.compile(root, "", goType)
	opts, targets := []avro.Opt{avro.SkipUnknown()}, newValuePool[T]()
	return func(data []byte) (v T, err error) {
		if compiler.mismatchCount > 0 { // only a generic value shows which branches the data has
			var tagged any
			if err := decodeAvro(schema, data, &tagged, avro.TaggedUnions()); err != nil {
				return v, err
			}
			if err := check.findMismatch(tagged); err != nil {
				return v, err
			}
		}
		target := targets.takeValue()
		err = decodeAvro(schema, data, target, opts...)
		v = *target
		targets.releaseValue(target)
		return v, err
	}, nil
}

var nilableKinds = []reflect.Kind{reflect.Pointer, reflect.Map, reflect.Slice, reflect.Interface}

func decodeAvro[T any](schema *avro.Schema, data []byte, v *T, opts ...avro.Opt) error {
	rest, err := schema.Decode(data, v, opts...)
	switch {
	case err != nil:
		return redact.Errorf(err, "the Avro data is malformed or does not fit %v", reflect.TypeFor[T]())
	case len(rest) > 0:
		return fmt.Errorf("%d bytes follow the Avro value", len(rest))
	}
	return nil
}

// EncodeAvro encodes with the schema that w names.
func EncodeAvro[T any](c *Client, w Writer) listener.Encoder[T] {
	return newEncoder(c, w, sr.TypeAvro, func(ctx context.Context, s sr.Schema) (appender[T], error) {
		schema, err := c.parseAvro(ctx, s)
		if err != nil {
			return nil, err
		}
		if t := reflect.TypeFor[T](); t.Kind() == reflect.Struct && isRecord(schema.Root()) && !containsInline(t, marshalsTextByAddress) {
			// The library encodes an addressable struct twice as fast.
			sources := newValuePool[T]()
			return func(frame []byte, v T) (out []byte, err error) {
				source := sources.takeValue()
				*source = v
				out, err = schema.AppendEncode(frame, source)
				sources.releaseValue(source)
				return out, err
			}, nil
		}
		omitsLength := isBytes(schema)
		return func(frame []byte, v T) ([]byte, error) {
			out, err := schema.AppendEncode(frame, v)
			if err != nil || !omitsLength {
				return out, err
			}
			_, width := binary.Varint(out[len(frame):])
			return append(out[:len(frame)], out[len(frame)+width:]...), nil
		}, nil
	})
}

// marshalsTextByAddress reports whether t has a text method that is called only for an addressable value.
func marshalsTextByAddress(t reflect.Type) bool {
	return slices.ContainsFunc([]reflect.Type{reflect.TypeFor[encoding.TextMarshaler](), reflect.TypeFor[encoding.TextAppender]()},
		func(method reflect.Type) bool {
			return reflect.PointerTo(t).Implements(method) && !t.Implements(method)
		})
}

// isBytes reports whether s is "bytes", which Confluent frames without a length prefix.
func isBytes(s *avro.Schema) bool { return string(s.Canonical()) == `"bytes"` }

// parseAvro compiles s after the schemas that it refers to.
func (c *Client) parseAvro(ctx context.Context, s sr.Schema) (*avro.Schema, error) {
	var types avro.SchemaCache
	seen := map[string]bool{}
	var parse func(sr.Schema) (*avro.Schema, error)
	parse = func(s sr.Schema) (*avro.Schema, error) {
		for _, ref := range s.References {
			if seen[ref.Name] {
				continue
			}
			seen[ref.Name] = true
			referred, err := c.loadReference(ctx, ref)
			if err == nil {
				_, err = parse(referred)
			}
			if err != nil {
				return nil, err
			}
		}
		return types.Parse(s.Schema)
	}
	return parse(s)
}
