package telemetry

import (
	"context"
	"reflect"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// This file reads three unexported fields of OpenTelemetry's SDK, which are immutable and have
// no accessor. If a version of the SDK lacks one, the callers use the public API, which gives
// the same telemetry at a higher cost.

// readField returns the field name of the struct that pointer refers to, or an invalid Value.
func readField(pointer any, name string) reflect.Value {
	field := reflect.ValueOf(pointer).Elem().FieldByName(name)
	if !field.IsValid() {
		return field
	}
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

// readSampling returns the sampler and the ID generator of sdk. Either may be nil.
func readSampling(sdk *sdktrace.TracerProvider) (sampler sdktrace.Sampler, ids sdktrace.IDGenerator) {
	if samplerField, idsField := readField(sdk, "sampler"), readField(sdk, "idGenerator"); samplerField.IsValid() && idsField.IsValid() {
		sampler, _ = reflect.TypeAssert[sdktrace.Sampler](samplerField)
		ids, _ = reflect.TypeAssert[sdktrace.IDGenerator](idsField)
	}
	return sampler, ids
}

// aggregator adds a measurement to the stream of one view and one reader.
type aggregator = func(context.Context, float64, attribute.Set)

// readAggregators returns the functions to which the SDK's histogram passes each measurement,
// or nil for any other histogram. Before it calls them, the SDK's Record searches the labels
// for maps with duplicate keys, which takes two thirds of its time. Hark's labels are strings.
func readAggregators(histogram metric.Float64Histogram) (aggregators []aggregator) {
	t := reflect.TypeOf(histogram)
	if t.Kind() != reflect.Pointer || t.Elem().PkgPath() != "go.opentelemetry.io/otel/sdk/metric" || t.Elem().Name() != "float64Inst" {
		return nil
	}
	measures, aggregatorType := readField(histogram, "measures"), reflect.TypeFor[aggregator]()
	if measures.Kind() != reflect.Slice || !measures.Type().Elem().ConvertibleTo(aggregatorType) {
		return nil
	}
	for _, measure := range measures.Seq2() {
		aggregators = append(aggregators, measure.Convert(aggregatorType).Interface().(aggregator))
	}
	return aggregators
}
