package node

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"topicfs/engine"
	"topicfs/engine/merge"
	"topicfs/fs/access"
	"topicfs/internal/backend"
	"topicfs/internal/data/format"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

// selection says which topics a directory's @ names draw on. It is backend.AllTopics, or names in order, each
// once, with commas between them.
type selection string

// parseSelection parses a directory's name such as api,nginx. It passes over empty names, so that a list may
// end in a comma, as one that a loop has made does.
func parseSelection(entry string) (selection, error) {
	names := strings.FieldsFunc(entry, func(c rune) bool { return c == ',' })
	if len(names) == 0 {
		return "", fault.New(syscall.ENOENT, "%q names no topic; write A,B for the topics A and B", entry)
	}
	for _, topic := range names {
		if engine.CheckTopicName(topic) != nil {
			return "", errNoTopic(topic)
		}
	}
	slices.Sort(names)
	return selection(strings.Join(slices.Compact(names), ",")), nil
}

func errNoTopic(name string) error { return fault.Of(engine.ErrNoTopic, "there is no topic %q", name) }

// names returns nil for all topics.
func (s selection) names() []string {
	if s == backend.AllTopics {
		return nil
	}
	return strings.Split(string(s), ",")
}

// topicsOf returns the topics of a selection in order, as they are now. It fails if one that is named is missing.
func (m *mount) topicsOf(s selection) (topics []backend.Topic, err error) {
	for _, name := range s.names() {
		topic, err := m.Backend.Topic(name)
		if err != nil {
			return nil, err
		}
		topics = append(topics, topic)
	}
	if s == backend.AllTopics {
		return m.knownTopics(m.Backend.Topics()), nil
	}
	return topics, nil
}

// knownTopics leaves out those that have been removed, and asks no cluster.
func (m *mount) knownTopics(names []string) (topics []backend.Topic) {
	for _, name := range names {
		if topic, found := m.Backend.KnownTopic(name); found {
			topics = append(topics, topic)
		}
	}
	return topics
}

// severalRecords is all the partitions of several topics, to be read by one user.
//
// Topics often have different owners, and then no mode can say who may read them all. So each user gets nodes of
// their own, and is checked against each log.
type severalRecords struct {
	*mount
	selection selection
	reader    access.Identity
}

var _ mergeable = severalRecords{}

// rights keeps everyone but the reader out.
func (r severalRecords) rights() access.Rights {
	return access.Rights{UID: r.reader.UID, GID: r.reader.GID, Bits: 0o400}
}

// mayFindTopics keeps all topics' names, and so their records, from a reader who may not list the root.
func (r severalRecords) mayFindTopics() error {
	if r.selection == backend.AllTopics && !r.Policy.LetsListTopics(r.reader) {
		return fault.New(syscall.EACCES, "it draws on all topics, which you may not list; name those that you want, as in A,B/@start")
	}
	return nil
}

func (r severalRecords) mayJoin(topic string, number int) error {
	if err := r.mayFindTopics(); err != nil {
		return err
	}
	if !r.Policy.LetsRead(r.reader, topic, number) {
		return fault.New(syscall.EACCES, "it draws on %s/%d/log, which you may not read; name the topics that you want, as in A,B/@start", topic, number)
	}
	return nil
}

// allowedTopics returns the topics, or fails unless the reader may read all of their logs.
func (r severalRecords) allowedTopics() ([]backend.Topic, error) {
	if err := r.mayFindTopics(); err != nil {
		return nil, err
	}
	topics, err := r.topicsOf(r.selection)
	if err != nil {
		return nil, err
	}
	for _, topic := range topics {
		for _, number := range topic.Partitions() {
			if err := r.mayJoin(topic.Name(), number); err != nil {
				return nil, err
			}
		}
	}
	return topics, nil
}

// partitions checks the reader's rights first, so that a stranger cannot have a cluster fetched. It checks them
// again for what it has found, since a partition may have been made meanwhile.
func (r severalRecords) partitions(ctx context.Context) ([]records, error) {
	topics, err := r.allowedTopics()
	if err != nil {
		return nil, err
	}
	const mostAtOnce = 16 // Each topic may have to wait for the disk, or for a cluster.
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(mostAtOnce)
	byTopic := make([][]records, len(topics))
	for i, topic := range topics {
		group.Go(func() (err error) {
			byTopic[i], err = topicRef{r.mount, topic}.partitions(ctx)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	all := slices.Concat(byTopic...)
	for _, p := range all {
		if err := r.mayJoin(p.Dir().Topic, p.Number()); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func (r severalRecords) scope() (merge.Scope, error) {
	isShown := func(topic string) bool {
		_, found := r.Backend.KnownTopic(topic)
		return found
	}
	return severalScope{r.Store.Select(r.selection.names(), isShown), r}, nil
}

// severalScope also fails while a cluster refuses one of the partitions. The others' records would go on
// arriving, so a follower could not tell that some are missing.
type severalScope struct {
	merge.Scope
	records severalRecords
}

func (s severalScope) CheckPresent() error {
	if err := s.Scope.CheckPresent(); err != nil {
		return err
	}
	return s.records.Backend.CheckFetching(string(s.records.selection))
}

// formatOf makes stamped and jsonl also say which topic each record is in.
func (severalRecords) formatOf(n name.Name) string {
	switch n.Format {
	case format.Stamped.Name:
		return format.NamedStamped.Name
	case format.JSONL.Name:
		return format.NamedJSONL.Name
	}
	return n.Format
}

func (severalRecords) readsPath() string { return backend.AllTopics }

func (r severalRecords) fetchNewPartitions() {
	if r.selection == backend.AllTopics {
		r.newTopics.look(r.mount)
	}
	for _, topic := range r.knownTopics(r.selection.names()) {
		startFetching(topic)
	}
}

// topicSearch finds a cluster's new topics for all the files that follow the root. That takes a listing of the
// whole cluster, so it is done seldom, and no read waits for it.
type topicSearch struct{ isResting atomic.Bool }

func (s *topicSearch) look(m *mount) {
	const rest = 1500 * time.Millisecond
	if s.isResting.Swap(true) {
		return
	}
	go func() {
		for _, topic := range m.knownTopics(m.Backend.Topics()) {
			startFetching(topic)
		}
		time.AfterFunc(rest, func() { s.isResting.Store(false) })
	}()
}
