// Package groups lists, describes, configures and resets share groups and consumer groups.
//
//	client, err := groups.Connect(ctx, kgo.SeedBrokers("localhost:9092"))
//	defer client.Close()
//	all, err := client.List(ctx)
package groups

import "fmt"

// The group types that listeners use. Any other group has its protocol type, such as "connect".
const (
	Share    = "share"
	Consumer = "consumer"
)

// Group is a snapshot of a group.
type Group struct {
	Name  string `json:"group"`
	Type  string `json:"kind"`
	State string `json:"state"`

	// Lag is the sum of the known partition lags, or nil if none is known.
	// LagPartial is true if the sum omits a partition that may have records.
	Lag        *int64 `json:"lag"`
	LagPartial bool   `json:"lagPartial"`

	Topics     []string    `json:"topics"`
	Members    []Member    `json:"members"` // nil if unknown
	Partitions []Partition `json:"partitions"`
	Settings   []Setting   `json:"settings,omitempty"`

	// Error is the first failure to read a part of the snapshot, or empty.
	Error string `json:"error,omitempty"`
}

// Err returns g.Error with the group's name, or nil if the snapshot is complete.
func (g *Group) Err() error {
	if g.Error == "" {
		return nil
	}
	return fmt.Errorf("group %q: %s", g.Name, g.Error)
}

// Member is one member of a group.
type Member struct {
	ID         string             `json:"id"`
	ClientID   string             `json:"clientId"`
	Host       string             `json:"host"`
	Assignment map[string][]int32 `json:"assignment"` // ascending partitions, by topic
}

// Partition is a group's progress in one partition. A value that the brokers do not report is nil.
type Partition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    *int64 `json:"offset"` // the committed offset, or a share group's start offset
	End       *int64 `json:"end"`
	Lag       *int64 `json:"lag"` // excludes finished offsets above Offset

	commitMetadata string // of a consumer group
}
