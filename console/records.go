package console

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin/browse"
	"github.com/hark-go/hark/internal/admin/dashboard"
	"github.com/hark-go/hark/internal/admin/recordjson"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/terminal"
)

// Bounds on what a page shows of a record. A download has all of it.
const (
	maxValueBytes   = 64 << 10
	maxKeyBytes     = 2 << 10
	maxShownHeaders = 100

	topicsPerPage = 100
)

// recordPages list topics, and list and show their records.
type recordPages struct{ *server }

func (s recordPages) showRecords(r *request) *page {
	query := browse.Query{Topic: r.Param("topic"), Partition: r.Param("partition"), From: r.Param("from"), Key: r.Param("key"), Cursor: r.Param("cursor")}
	if query.Topic == "" {
		return s.showTopics(r)
	}
	p := newPage("records", "records", query.Topic)
	if !r.CanViewPayloads {
		return p.withError(errNoPayloadPermission)
	}
	if err := query.Validate(); err != nil {
		return p.withError(toBadRequest(err))
	}
	result := s.board.Records.ReadPage(r.ctx, query)
	p.Data, p.Status = result.Value, result.Status
	return p
}

func (s recordPages) showTopics(r *request) *page {
	p := newPage("topics", "records", "Records")
	result := s.board.Records.ListTopics(r.ctx)
	search := strings.ToLower(r.Param("search"))
	matching := slices.DeleteFunc(result.Value, func(t dashboard.Topic) bool {
		return !strings.Contains(strings.ToLower(t.Name), search) || search == "" && strings.HasPrefix(t.Name, "_")
	})
	var data struct {
		Topics     []dashboard.Topic
		Pagination pagination
	}
	data.Topics, data.Pagination = paginate(r, matching, topicsPerPage)
	p.Data, p.Status = data, result.Status
	return p
}

func (s recordPages) showRecord(r *request) *page {
	p := newPage("record", "records", r.Param("record"))
	position, err := parsePayloadPosition(r)
	if err != nil {
		return p.withError(err)
	}
	result := s.board.Records.ReadRecord(r.ctx, position)
	p.Heading, p.Status = position, result.Status
	if fetched := result.Value; result.HasValue {
		p.Data = struct {
			*kgo.Record
			Payloads recordContent
		}{fetched, s.formatContent(r, fetched.Topic, fetched.Key, fetched.Value, convertHeaders(fetched.Headers))}
	}
	return p
}

func (s recordPages) downloadRecord(r *request) *page {
	position, err := parsePayloadPosition(r)
	if err != nil {
		return newErrorPage(err)
	}
	ctx := r.raw.Context() // a download has no partial result
	fetched, err := s.board.Records.ReadRecord(ctx, position).Unwrap(ctx)
	if err != nil {
		return newErrorPage(err)
	}
	return newDownloadPage(r, position, fetched.Key, fetched.Value, recordjson.NewRecord(fetched))
}

func convertHeaders(headers []kgo.RecordHeader) []record.Header {
	converted := make([]record.Header, len(headers))
	for i, header := range headers {
		converted[i] = header
	}
	return converted
}

// recordContent is a record's data as a page shows it.
type recordContent struct {
	Key, Value         payloadView
	Headers            []headerView
	OmittedHeaderCount int
	JSONDownloadURL    string
}

type payloadView struct {
	browse.Payload
	Name, DownloadURL string
	IsDecoded         bool // by Config.DecodeValue
}

type headerView struct {
	Key   string
	Value browse.Payload
}

func (s *server) formatContent(r *request, topic string, key, value []byte, headers []record.Header) recordContent {
	buildDownloadURL := func(part string) string {
		return r.buildURL(r.Path+"/bytes", "record", r.Param("record"), "part", part)
	}
	content := recordContent{
		Key:                payloadView{Payload: browse.FormatPayload(key, maxKeyBytes), Name: "Key", DownloadURL: buildDownloadURL("key")},
		Value:              payloadView{Payload: browse.FormatPayload(value, maxValueBytes), Name: "Value", DownloadURL: buildDownloadURL("value")},
		OmittedHeaderCount: max(len(headers)-maxShownHeaders, 0),
		JSONDownloadURL:    buildDownloadURL("json"),
	}
	if s.config.DecodeValue != nil && value != nil {
		if decoded, ok := s.config.DecodeValue(topic, value); ok {
			content.Value.Payload, content.Value.IsDecoded = browse.FormatPayload(decoded, maxValueBytes), true
			content.Value.ByteCount = len(value)
		}
	}
	for _, header := range headers[:len(headers)-content.OmittedHeaderCount] {
		content.Headers = append(content.Headers, headerView{browse.FormatPreview([]byte(header.Key)), browse.FormatPayload(header.Value, maxKeyBytes)})
	}
	return content
}

// parsePayloadPosition returns the parameter "record" of a request for a record's data.
func parsePayloadPosition(r *request) (record.Position, error) {
	if !r.CanViewPayloads {
		return record.Position{}, errNoPayloadPermission
	}
	return r.parsePosition("record")
}

// newDownloadPage returns key, value or the JSON of whole, as the parameter "part" selects.
func newDownloadPage(r *request, position record.Position, key, value []byte, whole any) *page {
	name := fmt.Sprintf("%s-%d-%d", position.Topic, position.Partition, position.Offset)
	switch r.Param("part") {
	case "key":
		return &page{download: &download{name + "-key.bin", key}}
	case "value":
		return &page{download: &download{name + "-value.bin", value}}
	}
	var encoded bytes.Buffer
	if err := terminal.WriteJSON(&encoded, whole); err != nil {
		return newErrorPage(err)
	}
	return &page{download: &download{name + ".json", encoded.Bytes()}}
}
