package produce

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin/recordjson"
)

// jsonRecord is a line of FormatJSON input. An absent member is nil.
type jsonRecord struct {
	Key, Value, Headers json.RawMessage

	Timestamp json.RawMessage // written by export
	Time      json.RawMessage // written by tail and dlt list
}

// parseJSONRecord reads line. Its errors quote no part of line.
func parseJSONRecord(line []byte) (parsed jsonRecord, err error) {
	const hint = "JSON input has one object per line, as jq -c prints them"
	err = json.Unmarshal(line, &parsed)
	if syntaxError, ok := errors.AsType[*json.SyntaxError](err); ok {
		return parsed, fmt.Errorf("invalid JSON at byte %d: %s", syntaxError.Offset, hint)
	}
	if err != nil {
		return parsed, errors.New("it is not a JSON object: " + hint)
	}
	if parsed.Value == nil { // otherwise any JSON object would be written as a tombstone
		return parsed, ErrNoValue
	}
	return parsed, nil
}

// copyContent sets the key and value of record, and puts j's headers before those of record.
func (j jsonRecord) copyContent(record *kgo.Record) (err error) {
	if record.Key, err = recordjson.ParseBytes(j.Key); err != nil {
		return fmt.Errorf(`"key": %w`, err)
	}
	if record.Value, err = recordjson.ParseBytes(j.Value); err != nil {
		return fmt.Errorf(`"value": %w`, err)
	}
	members, err := splitHeaders(j.Headers)
	if err != nil {
		return err
	}
	var headers []kgo.RecordHeader
	for i, member := range members {
		if member.Key == nil {
			return fmt.Errorf(`header %d has no "key"`, i+1)
		}
		key, keyErr := recordjson.ParseBytes(member.Key)
		value, valueErr := recordjson.ParseBytes(member.Value)
		if err := errors.Join(keyErr, valueErr); err != nil {
			return fmt.Errorf("header %d: %w", i+1, err)
		}
		headers = append(headers, kgo.RecordHeader{Key: string(key), Value: value})
	}
	record.Headers = append(headers, record.Headers...)
	return nil
}

type jsonHeader struct{ Key, Value json.RawMessage }

// splitHeaders reads an array of {"key", "value"} objects, or an object of
// names and values. It keeps the order, and repeated names. data is valid JSON or nil.
func splitHeaders(data json.RawMessage) (headers []jsonHeader, err error) {
	if data == nil {
		return nil, nil
	}
	if data[0] != '{' {
		if json.Unmarshal(data, &headers) != nil {
			return nil, errors.New(`"headers" is neither an object nor an array of objects with "key" and "value"`)
		}
		return headers, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	_, err = decoder.Token()
	for err == nil && decoder.More() {
		nameStart := decoder.InputOffset()
		if _, err = decoder.Token(); err == nil {
			// The name stays encoded, since Token replaces an unpaired surrogate.
			header := jsonHeader{Key: bytes.TrimLeft(data[nameStart:decoder.InputOffset()], ", \t")}
			err = decoder.Decode(&header.Value)
			headers = append(headers, header)
		}
	}
	return headers, err
}
