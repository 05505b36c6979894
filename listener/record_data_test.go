package listener_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/listener"
)

const cardNumber = "411111111111111111111111"

// assertNoRecordData fails t if text has cardNumber in an encoding that a logger gives bytes.
func assertNoRecordData(t *testing.T, description, text string) {
	t.Helper()
	data := []byte(cardNumber)
	for _, encoded := range []string{cardNumber, base64.StdEncoding.EncodeToString(data), "343131", "52 49 49", "0x34, 0x31"} {
		if strings.Contains(text, encoded) {
			t.Errorf("%s holds record data: %s", description, text)
			return
		}
	}
}

func renderWithEveryLogger(value any) map[string]string {
	outputs := map[string]string{}
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d"} {
		outputs[verb] = fmt.Sprintf(verb, value)
	}
	var slogText, slogJSON, zapJSON bytes.Buffer
	slog.New(slog.NewTextHandler(&slogText, nil)).Info("", "value", value)
	slog.New(slog.NewJSONHandler(&slogJSON, nil)).Info("", "value", value)
	zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(zapcore.EncoderConfig{}), zapcore.AddSync(&zapJSON), zap.InfoLevel)).
		Info("", zap.Any("any", value), zap.Reflect("reflect", value))
	outputs["slog text"], outputs["slog JSON"], outputs["zap"] = slogText.String(), slogJSON.String(), zapJSON.String()
	return outputs
}

func TestLoggersShowOnlyCoordinates(t *testing.T) {
	t.Parallel()
	type payment struct{ Card string }
	data, headers := []byte(cardNumber), []listener.Header{{Key: "card", Value: []byte(cardNumber)}}
	raw := listener.Raw{Topic: "orders", Partition: 3, Offset: 7, Key: data, Value: data, Headers: headers}
	typed := listener.Record[payment]{Topic: "orders", Partition: 3, Offset: 7, Key: data, Value: payment{cardNumber}, Headers: headers}
	message := listener.Message{Topic: "orders", Partition: new(int32(3)), Key: data, Value: data, Headers: headers}
	for _, value := range []any{
		raw, &raw, typed, &typed, []listener.Raw{raw}, []*listener.Record[payment]{&typed}, map[string]listener.Raw{"r": raw},
		struct{ Record listener.Raw }{raw}, listener.Event{Record: &raw}, &listener.Event{Record: &raw},
		listener.Delivery{Raw: raw}, &listener.Delivery{Raw: raw}, []listener.Delivery{{Raw: raw}},
		message, &message, []listener.Message{message},
	} {
		for logger, output := range renderWithEveryLogger(value) {
			assertNoRecordData(t, fmt.Sprintf("%T in %s", value, logger), output)
			if !strings.Contains(output, "orders/3") {
				t.Errorf("%T in %s lacks the coordinates: %s", value, logger, output)
			}
		}
	}
	for _, value := range []any{raw, &typed, []listener.Raw{raw}, message} {
		if encoded, err := json.Marshal(value); err == nil {
			t.Errorf("%T was marshaled as %s, expected an error", value, encoded)
		}
	}
	event := listener.Event{Kind: listener.Retrying, Record: &raw, Err: errors.New("refused")}
	assertEqual(t, "an event", event.String(), "[kind=retrying record=orders/3@7 error=refused]")
	assertEqual(t, "a record in hexadecimal", fmt.Sprintf("%x", raw), "orders/3@7")
	assertEqual(t, "a nil record", fmt.Sprint((*listener.Raw)(nil)), "<nil>")
	assertEqual(t, "a padded record", fmt.Sprintf("%-12v|%q", raw, raw), `orders/3@7  |"orders/3@7"`)
}

func TestErrorsOmitRecordDataThatDeadLettersKeep(t *testing.T) {
	t.Parallel()
	parseNumber := func(_ context.Context, _ *listener.Raw, data []byte) (int, error) { return strconv.Atoi(string(data)) }
	acceptInt := listener.Func[int](func(context.Context, *listener.Record[int]) error { return nil })
	isTypeError := func(err error) bool { return errors.As(err, new(*json.UnmarshalTypeError)) }
	isRangeError := func(err error) bool { return errors.Is(err, strconv.ErrRange) && errors.Is(err, listener.ErrDecode) }
	for name, testCase := range map[string]struct {
		handler  listener.Handler
		option   listener.Option
		hasCause func(error) bool
	}{
		"JSON":           {acceptInt, listener.Options(), isTypeError},
		"custom decoder": {acceptInt, listener.Decode(parseNumber), isRangeError},
		"batch":          {listener.Batch[int](func(context.Context, []*listener.Record[int]) error { return nil }), listener.Options(), isTypeError},
		"key": {listener.Func[string](func(ctx context.Context, r *textRecord) error {
			_, err := listener.Key(ctx, r, parseNumber)
			return fmt.Errorf("reading the key of %+v: %w", *r, err)
		}), listener.Options(), isRangeError},
		"router": {listener.Router{Routes: map[string]listener.Handler{"order": acceptInt}}, listener.Options(),
			func(err error) bool { return errors.Is(err, listener.ErrNoRoute) }},
	} {
		deliver := func(t *testing.T, recovery listener.Recovery) *memoryFixture {
			s := newShareFixture(t).startContainer(testCase.handler, testCase.option, listener.OnFailure(recovery))
			chunk := s.newChunk(0, cardNumber)
			chunk.Records[0].Key = []byte(cardNumber)
			chunk.Records[0].Headers = []listener.Header{{Key: listener.TypeHeader, Value: []byte(cardNumber)}}
			s.sink.Deliver(chunk)
			advanceTime(time.Minute)
			for _, entry := range s.logs.All() {
				assertNoRecordData(t, "the log", fmt.Sprint(entry.ContextMap()))
			}
			return s
		}
		runWithFakeClock(t, name+"/stop", func(t *testing.T) {
			err := deliver(t, listener.StopContainer).waitForRun()
			for logger, output := range renderWithEveryLogger(err) {
				assertNoRecordData(t, "the error of Run in "+logger, output)
			}
			if !testCase.hasCause(err) || !strings.Contains(err.Error(), "t/0@0") {
				t.Errorf("the error of Run lacks its cause or the coordinates: %v", err)
			}
		})
		runWithFakeClock(t, name+"/dead letter", func(t *testing.T) {
			s := deliver(t, listener.DeadLetter)
			assertNoRecordData(t, "the event's error", s.eventsOfKind(listener.DeadLettered)[0].Err.Error())
			message, _ := (&listener.Raw{Headers: s.deadLetters()[0].Headers}).Header("kafka_dlt-exception-message")
			if !strings.Contains(string(message), cardNumber) {
				t.Errorf("the dead letter's message lacks the detail: %s", message)
			}
		})
	}
}

func TestStatusMarshalsAsJSON(t *testing.T) {
	t.Parallel()
	type decodedStatus struct {
		Name, State, Err string
		Lag              map[string]int64
		Problems         []struct{ Cause, Subject, Err string }
		Totals           listener.Totals
	}
	roundTrip := func(t *testing.T, s *memoryFixture) (decoded decodedStatus) {
		encoded, err := json.Marshal(s.Status())
		err = errors.Join(err, json.Unmarshal(encoded, &decoded))
		if err != nil {
			t.Fatal(err)
		}
		assertNoRecordData(t, "the status", string(encoded))
		return decoded
	}
	quoteValue := listener.Func[string](func(_ context.Context, r *textRecord) error { return errors.New(r.Value) })
	runWithFakeClock(t, "running", func(t *testing.T) {
		s := newShareFixture(t).startContainer(quoteValue, listener.CircuitBreaker(listener.Breaker{Failures: 1}))
		s.sink.SetLag(listener.TopicPartition{Topic: "t", Partition: 2}, 41)
		s.sink.Report(monitor.Problem{Cause: listener.TopicMissing, Subject: "u", Err: errors.New("no such topic")})
		s.deliverRecords(cardNumber)
		status := roundTrip(t, s)
		assertEqual(t, "fields", fmt.Sprint(status.Name, " ", status.State, " ", status.Totals.Received, status.Lag), "g running 1 map[t/2:41]")
		assertEqual(t, "problems", fmt.Sprint(status.Problems), "[{circuit breaker open  } {topic missing u no such topic}]")
	})
	runWithFakeClock(t, "stopped by a record", func(t *testing.T) {
		s := newShareFixture(t).startContainer(listener.Func[string](func(ctx context.Context, r *textRecord) error { return ack.Permanent(quoteValue(ctx, r)) }),
			listener.OnFailure(listener.StopContainer))
		s.deliverRecords(cardNumber)
		_ = s.waitForRun()
		assertEqual(t, "error", roundTrip(t, s).Err, `listener "g": stopped by the failure of t/0@0`)
	})
	runWithFakeClock(t, "stopped by its source", func(t *testing.T) {
		s := newShareFixture(t).startContainer(quoteValue)
		s.sink.Fail(errors.New("fenced"))
		_ = s.waitForRun()
		assertEqual(t, "error", roundTrip(t, s).Err, `listener "g": fenced`)
	})
}
