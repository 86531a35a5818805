package group

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// assignAndKeep runs the uniform assignor, and returns how many partitions were taken from a member.
func assignAndKeep(members []*member, topics []subscribed) (moved int) {
	for i, target := range assignUniformly(members, topics) {
		for _, p := range members[i].Target {
			if !slices.Contains(target, p) {
				moved++
			}
		}
		members[i].Target = target
	}
	return moved
}

func TestUniformAssignorMovesOnlyWhatANewcomerNeeds(t *testing.T) {
	topics := []subscribed{{Topic: Topic{[16]byte{1}, 37}}, {Topic: Topic{[16]byte{2}, 23}}}
	var members []*member
	for count := 1; count <= 70; count++ {
		members = append(members, new(member))
		for i := range topics {
			topics[i].readers = append(topics[i].readers, count-1)
		}
		moved := assignAndKeep(members, topics)
		if want := 60 / count; count > 1 && moved != want {
			t.Fatalf("member %d moved %d partitions, want %d", count, moved, want)
		}
	}
}

func TestUniformAssignorIsBalancedAndAtRest(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	members := []*member{{}, {}, {}, {}, {}, {}}
	for round := range 300 {
		var topics []subscribed
		for id := range byte(4) {
			readers := random.Perm(len(members))[:1+random.IntN(len(members))]
			slices.Sort(readers)
			topics = append(topics, subscribed{Topic{[16]byte{id}, 1 + random.Int32N(12)}, readers})
		}
		assignAndKeep(members, topics)
		counts := make([]int32, len(topics))
		for i, m := range members {
			for _, p := range m.Target {
				counts[p.Topic[0]]++
				readers := topics[p.Topic[0]].readers
				isIdler := func(other int) bool { return len(members[other].Target)+2 <= len(m.Target) }
				if !slices.Contains(readers, i) || slices.ContainsFunc(readers, isIdler) {
					t.Fatalf("round %d: member %d should not have %v", round, i, p)
				}
			}
		}
		for i, topic := range topics {
			if counts[i] != topic.Partitions {
				t.Fatalf("round %d: %d of %d partitions are assigned", round, counts[i], topic.Partitions)
			}
		}
		if moved := assignAndKeep(members, topics); moved > 0 {
			t.Fatalf("round %d: %d partitions moved with no cause", round, moved)
		}
	}
}

func TestRangeAssignorCutsTopicsAlikeAndByInstance(t *testing.T) {
	members := []*member{{ID: "a", Instance: "z"}, {ID: "b"}}
	both := []int{0, 1}
	targets := assignRanges(members, []subscribed{{Topic{[16]byte{1}, 3}, both}, {Topic{[16]byte{2}, 3}, both}})
	var got string
	for _, target := range targets {
		for _, topic := range byTopic(target) {
			got += fmt.Sprint(topic.Numbers)
		}
	}
	if want := "[2][2][0 1][0 1]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
