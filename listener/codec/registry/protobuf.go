package registry

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile/ast"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/proto"

	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/codec/protobuf"
)

const maxNesting = 100

// Protobuf decodes into a generated message type, such as *pb.Order. The
// record's message indexes must name that message in the record's schema, since
// the bytes of one message often decode as another. If both declare a package, it
// must be the same.
func Protobuf[T proto.Message](c *Client) listener.Decoder[T] {
	var zero T
	name, packageName := messageName[T](), string(zero.ProtoReflect().Descriptor().ParentFile().Package())
	return newDecoder(c, sr.TypeProtobuf, func(_ context.Context, s sr.Schema) (func(frame) (T, error), error) {
		file, err := parseProtoFile(s.Schema)
		if err != nil {
			return nil, err
		}
		if declared := findPackage(file); declared != "" && packageName != "" && declared != packageName {
			return nil, fmt.Errorf("it declares package %s, and %s is in package %s", declared, name, packageName)
		}
		expected, err := findMessageIndexes(file, name)
		return func(f frame) (v T, err error) {
			var actual []int
			if f.inHeader {
				actual, _, err = framing.DecodeIndex(f.afterID, maxNesting)
			} else {
				actual, f.data, err = framing.DecodeIndex(f.data, maxNesting)
			}
			switch {
			case err != nil:
				return v, errors.New("the message indexes are malformed")
			case !slices.Equal(actual, expected):
				return v, fmt.Errorf("the record is message %v of its schema, and %s is %v", actual, name, expected)
			}
			return protobuf.Decode[T](context.Background(), nil, f.data)
		}, err
	})
}

// EncodeProtobuf encodes a generated message type, which the schema that w names
// must declare.
func EncodeProtobuf[T proto.Message](c *Client, w Writer) listener.Encoder[T] {
	return newEncoder(c, w, sr.TypeProtobuf, func(_ context.Context, s sr.Schema) (appender[T], error) {
		file, err := parseProtoFile(s.Schema)
		if err != nil {
			return nil, err
		}
		indexes, err := findMessageIndexes(file, messageName[T]())
		if err != nil {
			return nil, err
		}
		header, err := framing.AppendEncode(nil, 0, indexes)
		afterID := header[1+binary.Size(int32(0)):]
		return func(frame []byte, v T) ([]byte, error) {
			return proto.MarshalOptions{}.MarshalAppend(append(frame, afterID...), v)
		}, err
	})
}

// messageName is T's name within its package, such as "Order.Line".
func messageName[T proto.Message]() string {
	var zero T
	d := zero.ProtoReflect().Descriptor()
	return strings.TrimPrefix(string(d.FullName()), string(d.ParentFile().Package())+".")
}

// edition2024Modifiers matches the modifiers that edition 2024 adds to messages,
// enums and imports. The parser rejects them, and they affect no message index.
var edition2024Modifiers = regexp.MustCompile(`\b(?:export|local)\s+((?:message|enum)\s+\w+\s*\{)|\b(import)\s+option\b`)

// parseProtoFile parses the text of a .proto file. It does not resolve imports.
func parseProtoFile(text string) (*ast.FileNode, error) {
	text = edition2024Modifiers.ReplaceAllString(text, "${1}${2}")
	return parser.Parse("schema.proto", strings.NewReader(text), reporter.NewHandler(nil))
}

// findPackage returns the package that file declares, or "".
func findPackage(file *ast.FileNode) string {
	for _, declaration := range file.Decls {
		if node, ok := declaration.(*ast.PackageNode); ok {
			return string(node.Name.AsIdentifier())
		}
	}
	return ""
}

// findMessageIndexes returns the position of the message name, such as "Order.Line",
// among the messages at each nesting level of file. The generated descriptor cannot
// supply them: positions change between schema versions, and it counts map entries.
func findMessageIndexes(file *ast.FileNode, name string) (indexes []int, err error) {
	messages := filterMessages(file.Decls)
	for part := range strings.SplitSeq(name, ".") {
		index := slices.IndexFunc(messages, func(message *ast.MessageNode) bool { return message.Name.Val == part })
		if index < 0 {
			return nil, fmt.Errorf("it declares no message %s", name)
		}
		indexes = append(indexes, index)
		messages = filterMessages(messages[index].Decls)
	}
	return indexes, nil
}

func filterMessages[N ast.Node](declarations []N) (messages []*ast.MessageNode) {
	for _, declaration := range declarations {
		if message, ok := ast.Node(declaration).(*ast.MessageNode); ok {
			messages = append(messages, message)
		}
	}
	return messages
}
