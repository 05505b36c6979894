package replay

import (
	"slices"

	"github.com/hark-go/hark/internal/admin/groups"
)

// Readers are the groups that will receive the records replayed to a topic.
type Readers struct {
	Groups    []groups.Group // with offsets or members on the topic
	Uncertain []groups.Group // whose snapshot has an Error, so that their topics are unknown
	Err       error          // the groups could not be listed
}

func findReaders(topic string, listGroups func() ([]groups.Group, error)) Readers {
	all, err := listGroups()
	readers := Readers{Err: err}
	for _, group := range all {
		if slices.Contains(group.Topics, topic) {
			readers.Groups = append(readers.Groups, group)
		} else if group.Error != "" {
			readers.Uncertain = append(readers.Uncertain, group)
		}
	}
	return readers
}

// groupNames is nil only if the groups could not be listed.
func (r Readers) groupNames() []string {
	if r.Err != nil {
		return nil
	}
	names := []string{}
	for _, group := range r.Groups {
		names = append(names, group.Name)
	}
	return names
}
