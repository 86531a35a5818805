package apache

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "topicfs/tests/harness"
)

// pastTheEnd is an offset that no partition of the sequence reaches.
const pastTheEnd = 1 << 40

// script plays one seeded sequence against one broker. It draws nothing from what the broker answers,
// except for the ids that it hands out, so that two brokers get the same requests.
type script struct {
	RawClient
	*rand.Rand
	versions map[int16][2]int16 // By request, the oldest and the newest version that both brokers have.
	epoch    int64              // The timestamp of the oldest record.
	answers  []string
	played   map[[2]int16]int // By request and version, how often it was sent.

	producer  int64
	sequences map[string]int32
	sent      map[string]int64 // By partition, a count of records that is no less than its end offset.
	member    string
	joins     int32
	made      int
}

func pick[T any](s *script, choices ...T) T { return choices[s.IntN(len(choices))] }

// unshared are the fields in which the brokers differ by their ids, addresses and wording. Steps that show
// settings compare those themselves.
var unshared = []string{"ErrorMessage", "UnknownTags", "Host", "Port", "ClusterID", "MemberID", "LeaderID", "ProducerID", "TopicID", "Configs", "ErrorRecords"}

func scrub(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for key, field := range value {
			value[key] = scrub(field)
			if slices.Contains(unshared, key) || value[key] == nil {
				delete(value, key)
			}
		}
	case []any:
		if len(value) == 0 {
			return nil
		}
		for _, item := range value {
			scrub(item)
		}
	}
	return value
}

// play sends a request in the version from least on that has been sent the least often, and records the answer.
// If tidy is set, it first removes from the answer what may differ between the brokers.
func play[Response kmsg.Response](s *script, request kmsg.Request, least int16, tidy func(Response)) {
	playWithin(s, request, least, s.versions[request.Key()][1], tidy)
}

func playWithin[Response kmsg.Response](s *script, request kmsg.Request, least, most int16, tidy func(Response)) {
	rarest := [2]int16{request.Key(), most}
	for version := max(least, s.versions[request.Key()][0]); version < most; version++ {
		if other := [2]int16{request.Key(), version}; s.played[other] < s.played[rarest] {
			rarest = other
		}
	}
	s.played[rarest]++
	response := Ask[Response](s.RawClient, request, rarest[1])
	if tidy != nil {
		tidy(response)
	}
	s.answers = append(s.answers, fmt.Sprintf("%s %.400s\n\t%s", kmsg.NameForKey(request.Key()), s.shown(request), s.shown(response)))
}

// retitle replaces the last step's request, for one that has a producer's id where scrub cannot find it.
func (s *script) retitle(title string) {
	last := &s.answers[len(s.answers)-1]
	_, answer, _ := strings.Cut(*last, "\n")
	*last = title + "\n" + answer
}

func (s *script) shown(message any) []byte {
	var fields any
	text, err := json.Marshal(message)
	Check(s.T, err)
	Check(s.T, json.Unmarshal(text, &fields))
	text, err = json.Marshal(scrub(fields))
	Check(s.T, err)
	return text
}

func (s *script) run(e Endpoint) {
	admin := e.Admin(s.T)
	_, err := admin.CreateTopic(s.T.Context(), 2, 1, map[string]*string{"max.message.bytes": new("1500")}, "parity")
	Check(s.T, err)
	_, err = admin.CreateTopic(s.T.Context(), 2, 1, map[string]*string{"cleanup.policy": new("compact")}, "parity-keyed")
	Check(s.T, err)
	_, err = admin.CreateTopic(s.T.Context(), 2, 1, map[string]*string{"message.timestamp.type": new("LogAppendTime")}, "parity-stamped")
	Check(s.T, err)
	_, err = admin.CreateTopic(s.T.Context(), 2*holders, 1, nil, transactedTopic)
	Check(s.T, err)
	s.RawClient = Dial(s.T, e)
	Await(s.T, "the leaders and the coordinators", func() bool {
		ends, err := admin.ListEndOffsets(s.T.Context(), "parity", "parity-keyed", "parity-stamped", transactedTopic)
		_, groupErr := admin.FetchOffsets(s.T.Context(), parityGroup)
		s.producer = Ask[*kmsg.InitProducerIDResponse](s.RawClient, kmsg.NewPtrInitProducerIDRequest(), 4).ProducerID
		return err == nil && ends.Error() == nil && len(ends) == 4 && !kerr.IsRetriable(groupErr) && s.producer >= 0
	})
	records := []func(){
		s.produce, s.produce, s.produce, s.fetch, s.fetch, s.listOffsets, s.endOfEpoch, s.deleteRecords, s.metadata, s.describeBroker,
		s.manageTopics, s.describeSettings, s.administer, s.administer, s.administer,
	}
	groups := []func(){s.commit, s.commit, s.fetchOffsets, s.heartbeat, s.describeGroup, s.removeOffsets, s.findCoordinator}
	for step := range 2500 {
		if step == 500 { // the group has had only offsets so far
			groups = append(groups, s.join)
		}
		pick(s, slices.Concat(records, groups)...)()
	}
	for _, member := range []string{"nobody", s.member} {
		play[*kmsg.LeaveGroupResponse](s, &kmsg.LeaveGroupRequest{Group: parityGroup, MemberID: member, Members: []kmsg.LeaveGroupRequestMember{{MemberID: member}}}, 0, nil)
	}
	s.heartbeat()
	s.transactionStories()
	s.groupStories()
	s.topicStory()
}

// wantAllPlayed requires that the script has sent each request in each version that both brokers have.
func (s *script) wantAllPlayed() {
	for _, key := range slices.Sorted(maps.Keys(s.versions)) {
		var missing []int16
		for version := s.versions[key][0]; version <= s.versions[key][1]; version++ {
			if s.played[[2]int16{key, version}] == 0 && version >= firstCompared[kmsg.Key(key)] {
				missing = append(missing, version)
			}
		}
		if len(missing) > 0 {
			s.T.Errorf("%s was never sent in the versions %v", kmsg.NameForKey(key), missing)
		}
	}
}

// firstCompared has the requests whose older versions are left out.
var firstCompared = map[kmsg.Key]int16{
	kmsg.Produce: 3, // Kafka lists the older ones, but refuses them.
	// Kafka has these kinds of group, and topicfs refuses them.
	kmsg.ShareGroupHeartbeat:   math.MaxInt16,
	kmsg.StreamsGroupHeartbeat: math.MaxInt16,
}

func TestListenerAnswersAsApacheDoes(t *testing.T) {
	t.Parallel()
	// The shared broker has ACLs and users. The last two settings keep a heartbeat's answer from depending on timing.
	theirs := startApache(t, "group.min.session.timeout.ms=1000",
		"group.consumer.assignment.interval.ms=0", "group.consumer.assignor.offload.enable=false").Endpoint
	_, ours := Listening(t)
	versions := map[int16][2]int16{}
	for _, e := range []Endpoint{ours, theirs} {
		for _, api := range Ask[*kmsg.ApiVersionsResponse](Dial(t, e), kmsg.NewPtrApiVersionsRequest(), 0).ApiKeys {
			if both, ok := versions[api.ApiKey]; e == ours {
				versions[api.ApiKey] = [2]int16{api.MinVersion, api.MaxVersion}
			} else if ok {
				versions[api.ApiKey] = [2]int16{max(both[0], api.MinVersion), min(both[1], api.MaxVersion)}
			}
		}
	}
	epoch := time.Now().UnixMilli()
	answersOf := func(e Endpoint) []string {
		s := script{
			RawClient: RawClient{T: t}, Rand: rand.New(rand.NewPCG(*Seed, 0)), versions: versions, epoch: epoch,
			played: map[[2]int16]int{}, sequences: map[string]int32{}, sent: map[string]int64{},
		}
		s.run(e)
		if e == ours {
			s.wantAllPlayed()
		}
		return s.answers
	}
	want, got := answersOf(theirs), answersOf(ours)
	differing := map[string]int{}
	for i := range want {
		if kind, _, _ := strings.Cut(want[i], " "); got[i] != want[i] {
			differing[kind]++
			if differing[kind] <= 3 {
				t.Errorf("step %d\nKafka: %.1200s\n ours: %.1200s", i, want[i], got[i])
			}
		}
	}
	if len(differing) > 0 {
		t.Errorf("the answers differ for %v", slices.Sorted(maps.Keys(differing)))
	}
}
