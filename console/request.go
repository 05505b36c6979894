package console

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/admin"
	"github.com/hark-go/hark/internal/record"
)

const (
	// pageTimeout is how long a page waits for the brokers before it shows what it has.
	pageTimeout = 600 * time.Millisecond

	// changeTimeout bounds a change, which continues if its browser disconnects.
	changeTimeout = 2 * time.Minute

	maxFormBytes = 1 << 20
)

// request is one authorized request. Its exported names are for templates.
type request struct {
	access
	Path   string     // without the prefix and the leading slash
	Params url.Values // the query of a GET request, or the form of a POST request

	ctx    context.Context // ends at pageTimeout or changeTimeout
	raw    *http.Request
	prefix string
}

// pageFunc answers a GET request. It changes nothing.
type pageFunc func(*request) *page

// changeFunc makes the change of a confirmed POST request, and returns the URL to show
// next. log takes what identifies the change, which must hold no record data.
type changeFunc func(r *request, log *changeLog) (nextURL string, err error)

// changeLog is the log entry of one change.
type changeLog struct {
	logger *zap.Logger
	action string
	fields []zap.Field
}

// describe logs the change before it is made, since the process may exit before its result is known.
func (l *changeLog) describe(action string, fields ...zap.Field) {
	l.action, l.fields = action, fields
	l.logger.With(zap.String("action", action)).Warn("console change requested", fields...)
}

func (s *server) serveRequest(w http.ResponseWriter, raw *http.Request) {
	for name, value := range securityHeaders {
		w.Header().Set(name, value)
	}
	path, hasPrefix := strings.CutPrefix(raw.URL.Path+"/", s.config.Prefix+"/")
	if !hasPrefix {
		path = raw.URL.Path
	}
	r := &request{access: s.config.checkAccess(raw), Path: strings.Trim(path, "/"), Params: raw.URL.Query(), raw: raw, prefix: s.config.Prefix}
	show, change := s.pages[r.Path], s.changes[r.Path]
	isRead := raw.Method == http.MethodGet || raw.Method == http.MethodHead
	if raw.Method == http.MethodPost && change != nil && !r.CanView {
		s.buildChangeLogger(r).Warn("console change refused", zap.String("action", r.Path), zap.Error(errNoViewPermission))
	}
	switch {
	case !r.CanView && s.config.Authorize == nil:
		http.Error(w, "This console answers only direct requests to localhost. To serve it elsewhere or behind a proxy, set Authorize in its "+
			"configuration, or give hark console a password.", http.StatusForbidden)
	case !r.CanView:
		http.Error(w, "You do not have permission to view this console.", http.StatusForbidden)
	case isRead && isCrossOriginSubresource(raw):
		http.Error(w, "Pages of another origin may link to this console, but may not load it.", http.StatusForbidden)
	case isRead && strings.HasPrefix(r.Path, "assets/"):
		serveAsset(w, raw, r.Path)
	case show == nil:
		s.writePage(w, r, newErrorPage(newStatusError(http.StatusNotFound, "the console has no page at this address")))
	case isRead:
		var cancel context.CancelFunc
		r.ctx, cancel = context.WithTimeout(raw.Context(), pageTimeout)
		defer cancel()
		s.writePage(w, r, show(r))
	case raw.Method == http.MethodPost && change != nil:
		s.serveChange(w, r, change)
	default:
		w.Header().Set("Allow", "GET, HEAD")
		if change != nil {
			w.Header().Set("Allow", "GET, HEAD, POST")
		}
		http.Error(w, "This page does not accept the request's method.", http.StatusMethodNotAllowed)
	}
}

func (s *server) serveChange(w http.ResponseWriter, r *request, change changeFunc) {
	log := s.buildChangeLogger(r)
	entry := &changeLog{logger: log, action: r.Path}
	if err := s.admitChange(w, r); err != nil {
		log.Warn("console change refused", zap.String("action", entry.action), zap.Error(err))
		s.writePage(w, r, newErrorPage(err))
		return
	}
	var cancel context.CancelFunc
	r.ctx, cancel = context.WithTimeout(context.WithoutCancel(r.raw.Context()), changeTimeout)
	defer cancel()
	nextURL, err := change(r, entry)
	log = log.With(zap.String("action", entry.action)).With(entry.fields...)
	if err != nil {
		log.Warn("console change failed", zap.Error(err))
		s.writePage(w, r, newErrorPage(err))
		return
	}
	log.Warn("console change")
	http.Redirect(w, r.raw, nextURL, http.StatusSeeOther)
}

func (s *server) buildChangeLogger(r *request) *zap.Logger {
	return s.log.With(zap.String("user", r.User), zap.String("remote", r.raw.RemoteAddr))
}

// admitChange checks the origin, the permission and the confirmation of r, and sets r.Params to its form.
func (s *server) admitChange(w http.ResponseWriter, r *request) error {
	if err := new(http.CrossOriginProtection).Check(r.raw); err != nil {
		return newStatusError(http.StatusForbidden, "a change must come from the console's own pages: %w", err)
	}
	if err := s.checkCanChange(r); err != nil {
		return err
	}
	r.raw.Body = http.MaxBytesReader(w, r.raw.Body, maxFormBytes)
	if err := r.raw.ParseForm(); err != nil {
		return newStatusError(http.StatusBadRequest, "the form is malformed, or larger than %d bytes", maxFormBytes)
	}
	r.Params = r.raw.PostForm
	if r.Param("confirm") != "yes" {
		return newStatusError(http.StatusBadRequest, "the change was not confirmed")
	}
	return nil
}

func (s *server) checkCanChange(r *request) error {
	switch {
	case !s.config.AllowChanges:
		return newStatusError(http.StatusForbidden, "this console is read-only: start hark console with --allow-changes, or set AllowChanges in its configuration")
	case !r.CanChange:
		return newStatusError(http.StatusForbidden, "you do not have permission to make changes")
	}
	return nil
}

var (
	errNoViewPermission    = newStatusError(http.StatusForbidden, "you do not have permission to view this console")
	errNoPayloadPermission = newStatusError(http.StatusForbidden, "you do not have permission to view or search record data")
)

// Param returns the first value of a parameter, or "".
func (r *request) Param(name string) string { return r.Params.Get(name) }

// parsePosition reads a parameter of the form TOPIC/PARTITION@OFFSET.
func (r *request) parsePosition(name string) (record.Position, error) {
	position, err := admin.ParsePosition(r.Param(name))
	return position, toBadRequest(err)
}

// buildURL returns the URL of path with the non-empty parameters of pairs, which alternates names and values.
func buildURL(prefix, path string, params url.Values, pairs ...string) string {
	query := url.Values{}
	maps.Copy(query, params)
	for i := 0; i+1 < len(pairs); i += 2 {
		query.Set(pairs[i], pairs[i+1])
	}
	maps.DeleteFunc(query, func(_ string, values []string) bool { return len(values) == 1 && values[0] == "" })
	return strings.TrimSuffix(prefix+"/"+path+"?"+query.Encode(), "?")
}

func (r *request) buildURL(path string, pairs ...string) string {
	return buildURL(r.prefix, path, nil, pairs...)
}

// LinkWithParams returns the URL of path with this request's filters, changed by pairs.
func (r *request) LinkWithParams(path string, pairs ...string) string {
	return buildURL(r.prefix, path, r.Params, append([]string{"page", "", "done", ""}, pairs...)...)
}

// pagination is one page of a list.
type pagination struct {
	First, Last, Total   int // First and Last count from 1
	PreviousURL, NextURL string
}

// paginate returns the items of the page that the parameter "page" selects, or else of the nearest one.
func paginate[T any](r *request, items []T, pageSize int) ([]T, pagination) {
	number, _ := strconv.Atoi(r.Param("page")) // an error gives the first page
	number = max(min(number, (len(items)+pageSize-1)/pageSize), 1)
	start, end := (number-1)*pageSize, min(number*pageSize, len(items))
	p := pagination{First: start + 1, Last: end, Total: len(items)}
	if start > 0 {
		p.PreviousURL = r.LinkWithParams(r.Path, "page", strconv.Itoa(number-1))
	}
	if end < len(items) {
		p.NextURL = r.LinkWithParams(r.Path, "page", strconv.Itoa(number+1))
	}
	return items[start:end], p
}
