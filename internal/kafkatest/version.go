package kafkatest

import "github.com/twmb/franz-go/pkg/kmsg"

// versionProbe is the part of a [Cluster] that reports what its brokers support.
type versionProbe struct{ *connection }

// CanRenew reports whether the brokers renew share locks (ShareFetch v2, Kafka 4.2).
func (p versionProbe) CanRenew() bool {
	p.t.Helper()
	for _, api := range p.fetchAPIVersions().ApiKeys {
		if api.ApiKey == kmsg.ShareFetch.Int16() {
			return api.MaxVersion >= 2
		}
	}
	return false
}

// metadataLevels holds the first level of the feature metadata.version in each release.
var metadataLevels = map[string]int16{"4.1": 26, "4.2": 28, "4.3": 30, "4.4": 31}

// IsVersionAtLeast reports whether the brokers are of a release, such as "4.3", or later.
// The embedded broker counts as the latest.
func (p versionProbe) IsVersionAtLeast(release string) bool {
	p.t.Helper()
	level, ok := metadataLevels[release]
	if !ok {
		p.t.Fatalf("unknown Kafka release %q: add it to metadataLevels", release)
	}
	if p.Fake != nil {
		return true
	}
	for _, feature := range p.fetchAPIVersions().FinalizedFeatures {
		if feature.Name == "metadata.version" {
			return feature.MaxVersionLevel >= level
		}
	}
	return false
}

// RequireVersion skips the test on brokers older than a release, such as "4.3".
func (p versionProbe) RequireVersion(release string) {
	p.t.Helper()
	if !p.IsVersionAtLeast(release) {
		p.t.Skipf("needs Kafka %s or later", release)
	}
}

func (p versionProbe) fetchAPIVersions() *kmsg.ApiVersionsResponse {
	p.t.Helper()
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = "kafkatest", "1"
	resp, err := req.RequestWith(p.newContext(), p.Client)
	p.requireNoError(err, "request ApiVersions")
	return resp
}
