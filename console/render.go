package console

import (
	"bytes"
	"embed"
	"fmt"
	"html/template"
	"io/fs"
	"mime"
	"net/http"
	"path"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/admin/cache"
	"github.com/hark-go/hark/internal/admin/stuck"
)

// staleThreshold is how long a refresh runs before a page says that its figures are old.
const staleThreshold = 4 * time.Second

//go:embed templates/*.html assets
var files embed.FS

// page is the response to a GET request. Its template defines "heading", which is
// always shown, and "content", which is shown once there is data.
type page struct {
	template string
	download *download // replaces the template

	Title   string
	Section string // the path of the navigation link that is current
	Heading any    // for the template "heading"
	Data    any    // for the template "content"

	Status cache.Status // of Data
	IsLive bool         // it updates itself even when it is complete
}

// download is a file.
type download struct {
	name    string
	content []byte
}

func newPage(template, section, title string) *page {
	return &page{template: template, Section: section, Title: title}
}

func newErrorPage(err error) *page { return newPage("error", "none", "Error").withError(err) }

// withError makes p show err in place of its content.
func (p *page) withError(err error) *page {
	p.Status, p.IsLive = cache.Status{Err: err}, false
	return p
}

// withData gives p content that did not come from a cache.
func (p *page) withData(data any) *page {
	p.Data, p.Status = data, cache.Status{HasValue: true, LoadedAt: time.Now()}
	return p
}

// view is what a template sees.
type view struct {
	*page
	*request
	Failure      *failure // of the page, or of its last refresh
	Brokers      string
	HasListeners bool
	Notice       string
}

// NeedsUpdates reports whether the browser should request the page again.
func (v view) NeedsUpdates() bool {
	if v.Failure != nil {
		return v.raw.Method != http.MethodPost && (v.IsLive || v.Failure.StatusCode == http.StatusServiceUnavailable)
	}
	return v.IsLive || !v.Status.IsComplete() || !v.Status.LoadingSince.IsZero()
}

// IsStale reports whether the content is from before a refresh that is taking long.
func (v view) IsStale() bool {
	return v.Status.IsComplete() && !v.Status.LoadingSince.IsZero() &&
		(time.Since(v.Status.LoadingSince) > staleThreshold || time.Since(v.Status.LoadedAt) > time.Minute)
}

// notices are the messages that the parameter "done" selects after a change.
var notices = map[string]string{
	"reset":                    "The offsets were reset.",
	string(stuck.DeadLettered): "The record was skipped. It is now a dead letter.",
	string(stuck.Dequeued):     "The record was skipped, and has left the delay queue.",
	string(stuck.Discarded):    "The record was skipped and discarded, since its listener writes no dead letters.",
	string(stuck.Marked):       "The record is in the delay queue, marked as skipped. A member dead-letters it when it reads the mark.",
	"run-now":                  "The entry is due now.",
	"cancel":                   "The entry was cancelled.",
	"pause":                    "The listener is paused.",
	"resume":                   "The listener was resumed.",
	"concurrency":              "The concurrency was changed.",
}

// renderer has one template set for each page. It is immutable.
type renderer struct{ templates map[string]*template.Template }

func newRenderer(prefix string) (*renderer, error) {
	base, err := template.New("").Funcs(buildTemplateFuncs(prefix)).ParseFS(files, "templates/_*.html")
	if err != nil {
		return nil, err
	}
	names, err := fs.Glob(files, "templates/[a-z]*.html")
	if err != nil {
		return nil, err
	}
	r := &renderer{map[string]*template.Template{}}
	for _, name := range names {
		set, err := base.Clone()
		if err == nil {
			_, err = set.ParseFS(files, name)
		}
		if err != nil {
			return nil, err
		}
		r.templates[strings.TrimSuffix(path.Base(name), ".html")] = set
	}
	return r, nil
}

func (s *server) writePage(w http.ResponseWriter, r *request, p *page) {
	if p.download != nil {
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": p.download.name}))
		http.ServeContent(w, r.raw, "", time.Time{}, bytes.NewReader(p.download.content))
		return
	}
	v := view{
		page: p, request: r, Failure: explainError(p.Status.Err), Notice: notices[r.Param("done")],
		Brokers: strings.Join(s.config.Cluster.Brokers, ", "), HasListeners: s.config.Listeners != nil,
	}
	var body bytes.Buffer
	if err := s.renderer.templates[p.template].ExecuteTemplate(&body, "layout", v); err != nil {
		s.log.Error("console page failed", zap.String("page", p.template), zap.Error(err))
		http.Error(w, fmt.Sprintf("The page %q could not be rendered.", p.template), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	if v.Failure != nil && !p.Status.HasValue {
		w.WriteHeader(v.Failure.StatusCode)
	}
	_, _ = body.WriteTo(w) // the browser has disconnected
}

// assetTypes does not rely on the operating system's table, since browsers may not guess a type.
var assetTypes = map[string]string{".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml"}

func serveAsset(w http.ResponseWriter, r *http.Request, name string) {
	content, err := files.ReadFile(name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", assetTypes[path.Ext(name)])
	w.Header().Set("Cache-Control", "private, max-age=300")
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}
