package telemetry

import (
	"testing"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
)

func TestSDKHistogramHasAnAggregatorForEachReader(t *testing.T) {
	t.Parallel()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()), sdkmetric.WithReader(sdkmetric.NewManualReader()))
	if count := len(newHistogram(provider.Meter(scope), "name", "").aggregators); count != 2 {
		t.Errorf("%d aggregators, expected 2: adapt readAggregators to this version of the SDK", count)
	}
}
