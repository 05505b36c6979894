// Package registry reads and writes Avro, Protobuf and JSON in the framing of
// Confluent's Schema Registry.
//
//	schemas, err := registry.New(sr.URLs("https://registry.example:8081"), sr.BasicAuth(user, password))
//	if err != nil {
//		return err
//	}
//	c, err := factory.NewShare(cluster).Container(cfg,
//		listener.Func[Order](post), listener.Decode(registry.Avro[Order](schemas)))
//
// Each schema is fetched once for each topic. A registry that is unavailable or
// rejects the credentials is an ack.Outage, so records are retried. A record with
// an invalid frame, an unknown schema or data that does not match it is dead-lettered.
package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/listener"
)

// Client is a schema registry and a cache of its schemas. Share one among
// decoders and encoders. It is safe for concurrent use.
type Client struct {
	api     *sr.Client
	schemas cache[schemaID, sr.Schema]
	refs    cache[sr.SchemaReference, sr.Schema]
}

// New returns a client without connecting. opts must include sr.URLs.
func New(opts ...sr.ClientOpt) (*Client, error) {
	api, err := sr.NewClient(append([]sr.ClientOpt{sr.URLs()}, opts...)...)
	if err != nil {
		return nil, fmt.Errorf("%w: schema registry: %w", listener.ErrConfig, err)
	}
	return &Client{api: api}, nil
}

// schemaID is how a record names its schema: by number, or else by GUID. A
// number is unique only within a registry context, so it comes with the topic
// and the part of the record, whose subject selects the context.
type schemaID struct {
	number int
	topic  string
	isKey  bool
	guid   string
}

func (id schemaID) String() string {
	if id.guid != "" {
		return "schema " + id.guid
	}
	return fmt.Sprintf("schema %d", id.number)
}

func (c *Client) loadSchema(ctx context.Context, id schemaID, expected sr.SchemaType) (sr.Schema, error) {
	s, err := c.schemas.getOrLoad(ctx, id, func(ctx context.Context) (sr.Schema, error) {
		if id.guid != "" {
			s, err := c.api.SchemaByGUID(ctx, id.guid)
			return classifyFetchResult(qualifyReferences(s, ""), err)
		}
		return classifyFetchResult(c.fetchByNumber(ctx, id))
	})
	if err == nil && s.Type != expected {
		err = ack.Permanent(fmt.Errorf("it is %v, not %v", s.Type, expected))
	}
	return s, err
}

// fetchByNumber looks for id under its topic's subject, in whichever context has
// that. A schema under another subject, such as its record's name, is looked up
// in the client's own context.
func (c *Client) fetchByNumber(ctx context.Context, id schemaID) (_ sr.Schema, err error) {
	var s sr.SubjectSchema // SchemaByID would drop the subject, which names the context
	path := fmt.Sprintf("/schemas/ids/%d", id.number)
	if id.topic != "" {
		subject := sr.Subject(Writer{Key: id.isKey}.subjectFor(id.topic))
		err = c.api.Do(sr.WithParams(ctx, subject), http.MethodGet, path, nil, &s)
	}
	if id.topic == "" || isNotFound(err) {
		err = c.api.Do(ctx, http.MethodGet, path, nil, &s)
	}
	return qualifyReferences(s, ""), err
}

// qualifyReferences returns the schema of s with each reference that names no
// context moved to the context of s. requestedSubject is used if the registry's
// response has no subject.
func qualifyReferences(s sr.SubjectSchema, requestedSubject string) sr.Schema {
	prefix := contextPrefix.FindString(cmp.Or(s.Subject, requestedSubject))
	s.References = slices.Clone(s.References)
	for i, ref := range s.References {
		if !contextPrefix.MatchString(ref.Subject) {
			s.References[i].Subject = prefix + ref.Subject
		}
	}
	return s.Schema
}

// contextPrefix matches the start of a qualified subject, such as ":.eu:orders-value".
var contextPrefix = regexp.MustCompile(`^:\.[^:]*:`)

func (c *Client) loadReference(ctx context.Context, ref sr.SchemaReference) (sr.Schema, error) {
	s, err := c.refs.getOrLoad(ctx, ref, func(ctx context.Context) (sr.Schema, error) {
		s, err := c.api.SchemaByVersion(sr.WithParams(ctx, sr.ShowDeleted), ref.Subject, ref.Version)
		return classifyFetchResult(qualifyReferences(s, ref.Subject), err)
	})
	if err != nil {
		return s, fmt.Errorf("its reference to version %d of subject %q: %w", ref.Version, ref.Subject, err)
	}
	return s, nil
}

// isNotFound reports whether err is a 404 with one of the registry's error codes. A
// 404 without one may come from a proxy or a wrong URL.
func isNotFound(err error) bool {
	responseErr, isResponse := errors.AsType[*sr.ResponseError](err)
	return isResponse && responseErr.StatusCode == http.StatusNotFound && responseErr.ErrorCode > 40400
}

// classifyFetchResult marks a missing schema as permanent, and any other failure as an
// outage.
func classifyFetchResult(s sr.Schema, err error) (sr.Schema, error) {
	switch {
	case isNotFound(err):
		return s, ack.Permanent(addResponseContext(err))
	case err != nil:
		return s, ack.Outage(addResponseContext(err))
	case s.Schema == "":
		return s, ack.Outage(errors.New("the response contains no schema: check the registry's URL"))
	}
	return s, nil
}

func addResponseContext(err error) error {
	if responseErr, ok := errors.AsType[*sr.ResponseError](err); ok {
		return fmt.Errorf("%s returned status %d: %w", responseErr.URL, responseErr.StatusCode, err)
	}
	return err
}
