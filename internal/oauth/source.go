package oauth

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

// NewClientCredentialsSource gets tokens by OAuth's client credentials grant. With a nil
// tlsConfig, it uses the HTTP defaults.
func NewClientCredentialsSource(tokenURL, id, secret string, scopes []string, tlsConfig *tls.Config) (Source, error) {
	var validationErrors []error
	endpoint, err := url.Parse(tokenURL)
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "https" && endpoint.Scheme != "http" {
		validationErrors = append(validationErrors, errors.New("the OAuth token endpoint is not an http or https URL"))
	}
	if id == "" {
		validationErrors = append(validationErrors, errors.New("the OAuth client ID is empty"))
	}
	if secret == "" {
		validationErrors = append(validationErrors, errors.New("the OAuth client secret is empty"))
	}
	if validationErrors != nil {
		return nil, errors.Join(validationErrors...)
	}

	// Tokens are fetched rarely, and nothing closes a source: keep no connection.
	httpClient := &http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: tlsConfig, DisableKeepAlives: true}}
	grant := &clientcredentials.Config{TokenURL: tokenURL, ClientID: id, ClientSecret: secret, Scopes: scopes}
	return func(ctx context.Context) (string, time.Time, error) {
		t, err := grant.Token(context.WithValue(ctx, oauth2.HTTPClient, httpClient))
		if err == nil {
			return t.AccessToken, t.Expiry, nil
		}
		// The library's errors quote the response and the URL, and either may hold a secret.
		if retrieveErr, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
			code := strings.ReplaceAll(retrieveErr.ErrorCode, secret, "...")
			err = fmt.Errorf("status %d, error %.60q (check the client ID, secret and scope)", retrieveErr.Response.StatusCode, code)
		} else if urlErr, ok := errors.AsType[*url.Error](err); ok {
			err = urlErr.Err
		}
		return "", time.Time{}, fmt.Errorf("%s://%s%s: %w", endpoint.Scheme, endpoint.Host, endpoint.EscapedPath(), err)
	}, nil
}
