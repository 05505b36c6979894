package clientprops

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// ConsumerDefaults are the settings that decide which records a listener
// receives. The zero value changes nothing.
type ConsumerDefaults struct {
	Reset           OffsetReset // auto.offset.reset
	ShareReset      OffsetReset // share.auto.offset.reset, or else Reset
	ReadUncommitted bool
}

// OffsetReset is where a group without committed offsets starts.
type OffsetReset struct {
	// Strategy is in the spelling of Kafka's Java clients: empty, one of the Reset
	// constants, or by_duration: and an ISO 8601 duration.
	Strategy string

	// Age is the duration of a by_duration strategy.
	Age time.Duration
}

// The strategies without a parameter.
const (
	ResetEarliest = "earliest"
	ResetLatest   = "latest"
	ResetNone     = "none"
)

func readConsumerDefaults(s *propertySet) ConsumerDefaults {
	isolation := s.takeEntry("isolation.level", "consumer.isolation.level")
	checkAllowedValues(s, isolation, "read_committed", "read_uncommitted")
	reset := parseOffsetReset(s, s.takeEntry("auto.offset.reset", "consumer.auto.offset.reset", "topic.auto.offset.reset"))
	return ConsumerDefaults{
		Reset:           reset,
		ShareReset:      cmp.Or(parseOffsetReset(s, s.takeEntry("share.auto.offset.reset")), reset),
		ReadUncommitted: strings.EqualFold(isolation.value, "read_uncommitted"),
	}
}

// byDuration limits the digits so that the sum fits in a time.Duration.
var byDuration = regexp.MustCompile(`^by_duration:(p(?:(\d{1,4})d)?(?:t(?:(\d{1,6})h)?(?:(\d{1,7})m)?(?:(\d{1,9}(?:\.\d{1,9})?)s)?)?)$`)

func parseOffsetReset(s *propertySet, e entry) OffsetReset {
	value := strings.ToLower(e.value)
	switch value { // the second and third spellings are librdkafka's
	case "":
		return OffsetReset{}
	case ResetEarliest, "smallest", "beginning":
		return OffsetReset{Strategy: ResetEarliest}
	case ResetLatest, "largest", "end":
		return OffsetReset{Strategy: ResetLatest}
	case ResetNone, "error":
		return OffsetReset{Strategy: ResetNone}
	}
	match := byDuration.FindStringSubmatch(value)
	if match == nil || strings.HasSuffix(value, "p") || strings.HasSuffix(value, "t") {
		s.addEntryError(e, "%s is not earliest, latest, none, or by_duration with an ISO 8601 duration as in by_duration:PT1H", e.formatValue())
		return OffsetReset{}
	}
	reset := OffsetReset{Strategy: "by_duration:" + strings.ToUpper(match[1])}
	for i, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second} {
		count, _ := strconv.ParseFloat(match[2+i], 64) // 0 for an absent unit
		reset.Age += time.Duration(count * float64(unit))
	}
	return reset
}
