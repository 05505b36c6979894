package health_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/health"
	"github.com/hark-go/hark/share"
)

func Example() {
	thumbs, err := factory.NewShare(factory.Config{Brokers: []string{"localhost:9092"}}).Container(
		share.Config{Group: "thumbnails", Topics: []string{"images"}},
		listener.Func[[]byte](func(context.Context, *listener.Raw) error { return nil }))
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/livez", health.Liveness(thumbs))
	mux.Handle("/readyz", health.Readiness(thumbs))

	// Before Run, the container is alive but not ready.
	for _, path := range []string{"/livez", "/readyz"} {
		response := httptest.NewRecorder()
		mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Print(response.Code, " ", response.Body)
	}
	// Output:
	// 200 {"ok":true,"listeners":[{"name":"thumbnails","state":"stopped"}]}
	// 503 {"ok":false,"listeners":[{"name":"thumbnails","state":"stopped","problems":[{"cause":"not running"}]}]}
}
