package deadletter

import "testing"

func TestGoldenTopicIDHeader(t *testing.T) {
	const stored = "1 t/3@1099511627776 01020000000000000000000000000aff"
	origin := testOrigin
	origin.TopicID = [16]byte{1, 2, 14: 0x0a, 0xff}
	if written := findLastValue(BuildHeaders(nil, origin, Failure{}), "hark_original-topic-id"); string(written) != stored {
		t.Errorf("wrote %q, expected %q", written, stored)
	}
	for value, expected := range map[string][16]byte{
		stored: origin.TopicID, stored[:len(stored)-2]: {}, stored + "00": {}, "2" + stored[1:]: {}, "": {},
	} {
		headers := append(BuildHeaders(nil, testOrigin, Failure{}), Header{"hark_original-topic-id", []byte(value)})
		if actual, _, _ := ReadHeaders(headers); actual.TopicID != expected {
			t.Errorf("read %x from %q, expected %x", actual.TopicID, value, expected)
		}
	}
}

func TestTopicIDFollowsItsOriginAcrossHops(t *testing.T) {
	origin := testOrigin
	origin.TopicID = [16]byte{7}
	headers := AddRetryOrigin(nil, origin)
	for attempt := 2; attempt < 5; attempt++ {
		headers = BuildRetryHeaders(headers, Retry{Attempt: attempt, Group: "g"}, Failure{})
		if actual, _, _ := ReadHeaders(headers); actual != origin {
			t.Fatalf("retry %d has the origin %+v, expected %+v", attempt, actual, origin)
		}
	}
	for hop := range byte(50) {
		next := Origin{Topic: "t-dlt", Offset: int64(hop), TopicID: [16]byte{hop % 2}} // every other hop has no ID
		headers = BuildHeaders(headers, next, Failure{})
		if actual, _, _ := ReadHeaders(headers); actual.TopicID != next.TopicID {
			t.Fatalf("hop %d has the topic ID %x, expected %x", hop, actual.TopicID, next.TopicID)
		}
	}
	if count := len(findValues(headers, topicIDHeader)); count != maxOrigins || findTopicID(headers, origin) != origin.TopicID {
		t.Errorf("%d values, and the first origin has the topic ID %x", count, findTopicID(headers, origin))
	}
	if remaining := StripHeaders(headers); len(remaining) != 0 {
		t.Errorf("StripHeaders kept %v", remaining)
	}
}
