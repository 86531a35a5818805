package group

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"regexp/syntax"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// planning is what a group remembers between one working-out of its targets and the next.
type planning struct {
	notBefore      time.Time
	catalogVersion int
	matches        map[string][]string // by pattern, the topics of that version of the catalog
}

// plan gives the members new targets, if they or their topics have changed.
//
// Its cost grows with the group. So a large group waits a little between two plans, and members that join
// together share one.
func (g *group) plan() {
	const smallGroup = 10
	known := g.coordinator.topics()
	now := g.coordinator.clock.Now()
	hasNewCatalog := g.planning.catalogVersion != known.version
	if g.TargetEpoch == g.Generation && !hasNewCatalog || now.Before(g.planning.notBefore) {
		return
	}
	if hasNewCatalog {
		g.planning = planning{catalogVersion: known.version}
	}
	if len(g.members) > smallGroup {
		g.planning.notBefore = now.Add(g.pause())
	}
	members := g.inOrder()
	topics := g.subscribedTopics(members, known)
	digest := digestOf(topics)
	if g.TargetEpoch == g.Generation {
		if bytes.Equal(digest, g.TopicsDigest) {
			return
		}
		g.Generation++
	}
	g.TopicsDigest = digest
	g.TargetEpoch = g.Generation
	targets := assignors[g.assignor()](members, topics)
	for i, m := range members {
		slices.SortFunc(targets[i], Partition.compare)
		if !slices.Equal(m.Target, targets[i]) {
			m.Target = targets[i]
			g.unsaved[m] = true
		}
	}
	g.unsaved[members[0]] = true // The group's epochs must be saved even if no target has changed.
}

// pause is a time that grows with the group, so that a large one does not keep the coordinator busy.
func (g *group) pause() time.Duration { return time.Duration(len(g.members)) * time.Millisecond }

// subscribed is a topic with the members that read it, as indexes into a list of members, in order.
type subscribed struct {
	Topic
	readers []int
}

// subscribedTopics returns the topics that exist and that some member subscribes to, in order of name.
func (g *group) subscribedTopics(members []*member, known *catalog) []subscribed {
	matches := map[string][]string{}
	readers := map[string][]int{}
	for i, m := range members {
		if _, isMatched := matches[m.Pattern]; !isMatched {
			matches[m.Pattern] = g.match(m.Pattern, known)
		}
		for _, name := range slices.Concat(m.Topics, matches[m.Pattern]) {
			if _, exists := known.topics[name]; exists {
				readers[name] = append(readers[name], i)
			}
		}
	}
	g.planning.matches = matches
	var topics []subscribed
	for _, name := range slices.Sorted(maps.Keys(readers)) {
		topics = append(topics, subscribed{known.topics[name], slices.Compact(readers[name])})
	}
	return topics
}

// match returns the topics whose whole names match a pattern.
func (g *group) match(pattern string, known *catalog) (names []string) {
	if names, isKnown := g.planning.matches[pattern]; isKnown && g.planning.catalogVersion == known.version {
		return names
	}
	matches, err := CompilePattern(pattern)
	if pattern == "" || err != nil { // The member's heartbeat has seen to it that there is no error.
		return nil
	}
	for name := range known.topics {
		if matches(name) {
			names = append(names, name)
		}
	}
	return names
}

// CompilePattern returns a function that reports whether a whole name matches a regular expression. It refuses one
// that is not valid, or that would be slow. Kafka's are RE2's, like Go's.
func CompilePattern(pattern string) (matches func(name string) bool, _ error) {
	if err := checkPattern(pattern); err != nil {
		return nil, err
	}
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		return nil, err
	}
	compiled.Longest()
	return func(name string) bool { return compiled.FindString(name) == name }, nil
}

func checkPattern(pattern string) error {
	if len(pattern) > maxPattern {
		return refuse(kerr.InvalidRegularExpression, "a regular expression may take %d bytes", maxPattern)
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return refuse(kerr.InvalidRegularExpression, "a regular expression is not valid: %.300s", err)
	}
	if program, err := syntax.Compile(parsed.Simplify()); err != nil || len(program.Inst) > maxPatternSteps {
		return refuse(kerr.InvalidRegularExpression, "the regular expression %.100q repeats too much", pattern)
	}
	return nil
}

func digestOf(topics []subscribed) []byte {
	digest := sha256.New()
	for _, t := range topics {
		_, _ = fmt.Fprintf(digest, "%x %d\n", t.ID, t.Partitions) // Writing to a hash cannot fail.
	}
	return digest.Sum(nil)
}

// assignor returns the name of the assignor that most members ask for.
func (g *group) assignor() string {
	votes := map[string]int{}
	winner := ""
	for _, m := range g.inOrder() {
		if m.Assignor == "" {
			continue
		}
		votes[m.Assignor]++
		if votes[m.Assignor] > votes[winner] {
			winner = m.Assignor
		}
	}
	return cmp.Or(winner, defaultAssignor)
}
