package console

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// Permission is what [Config.Authorize] grants. ViewPayloads and MakeChanges count only with View.
type Permission string

// The permissions.
const (
	// View shows names, offsets, counts and the types of errors.
	View Permission = "view"

	// ViewPayloads shows and searches keys, values and headers, and the messages
	// and stacks of handlers' errors, which may quote them.
	ViewPayloads Permission = "view payloads"

	// MakeChanges allows what [Config.AllowChanges] enables.
	MakeChanges Permission = "make changes"
)

var securityHeaders = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
	"X-Content-Type-Options":       "nosniff",
	"Referrer-Policy":              "same-origin", // with no-referrer a form's Origin header is "null"
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Cache-Control":                "no-store",
}

var proxyHeaders = []string{"Forwarded", "Via", "X-Real-Ip", "X-Envoy-Internal", "X-Envoy-External-Address"}

// access is the permissions of one request.
type access struct {
	User                                string
	CanView, CanViewPayloads, CanChange bool
}

func (c *Config) checkAccess(r *http.Request) (a access) {
	authorize := c.Authorize
	if authorize == nil {
		authorize = func(r *http.Request, _ Permission) (string, bool) { return "", isDirectLoopback(r) }
	}
	a.User, a.CanView = authorize(r, View)
	if !a.CanView {
		return a
	}
	_, a.CanViewPayloads = authorize(r, ViewPayloads)
	if c.AllowChanges {
		_, a.CanChange = authorize(r, MakeChanges)
	}
	return a
}

// isDirectLoopback reports whether r comes from a browser on this machine. The check of
// Host defeats DNS rebinding, and that of the headers a reverse proxy on this machine.
func isDirectLoopback(r *http.Request) bool {
	for name := range r.Header {
		if slices.Contains(proxyHeaders, name) || strings.HasPrefix(name, "X-Forwarded-") {
			return false
		}
	}
	host, _, err := net.SplitHostPort(r.Host)
	if err != nil {
		host = strings.Trim(r.Host, "[]")
	}
	hostAddress, _ := netip.ParseAddr(host) // an invalid address is not loopback
	remote, _ := netip.ParseAddrPort(r.RemoteAddr)
	return remote.Addr().IsLoopback() && (hostAddress.IsLoopback() || strings.EqualFold(host, "localhost"))
}

// isCrossOriginSubresource reports whether a page of another origin has made r, other than by
// a top-level navigation. Such a page cannot read the response, but could start scans and time searches.
func isCrossOriginSubresource(r *http.Request) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	return (site == "cross-site" || site == "same-site") && r.Header.Get("Sec-Fetch-Dest") != "document"
}
