package apache

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// sampleSettings has values that Kafka takes, and values that it refuses. One with no "=" has a null value.
var sampleSettings = []string{
	"retention.ms=5", "retention.ms=soon", "retention.ms=-5", "retention.ms=7d", "retention.ms=", "retention.ms", "colour=red", "num.partitions=2",
	"retention.bytes=-5", "max.message.bytes=2147483647", "max.message.bytes=2147483648", "segment.index.bytes=4", "segment.index.bytes=3",
	"cleanup.policy=", "cleanup.policy=delete,compact", "cleanup.policy=compact", "cleanup.policy=Delete", "cleanup.policy=delete,", "cleanup.policy=[]",
	"min.cleanable.dirty.ratio=1.0", "min.cleanable.dirty.ratio=1.0E-4", "min.cleanable.dirty.ratio=2", "compression.type=GZIP", "compression.type=zstd",
	"compression.gzip.level=0", "compression.gzip.level=9", "compression.lz4.level=18", "compression.zstd.level=-7", "segment.jitter.ms=1000",
	"message.timestamp.type=LogAppendTime", "message.timestamp.before.max.ms=0", "min.insync.replicas=2", "min.insync.replicas=0", "preallocate=true",
	"preallocate=yes", "remote.storage.enable=true", "remote.storage.enable=false", "local.retention.ms=-3", "local.retention.bytes=5",
	"leader.replication.throttled.replicas=*", "leader.replication.throttled.replicas=0:1,1:1", "follower.replication.throttled.replicas=x",
	"min.compaction.lag.ms=5", "max.compaction.lag.ms=4", "max.decompressed.message.bytes=0", "unclean.leader.election.enable=true",
}

func (s *script) setting() (key string, value *string) {
	key, text, hasValue := strings.Cut(pick(s, sampleSettings...), "=")
	if hasValue {
		value = &text
	}
	return key, value
}

// differsByDesign has the settings whose defaults differ: topicfs syncs every second, and Kafka's
// controller sets the other itself.
var differsByDesign = []string{"flush.ms", "min.insync.replicas"}

// addToAnswer has lines compared that play leaves out.
func (s *script) addToAnswer(lines []string) {
	slices.Sort(lines)
	s.answers[len(s.answers)-1] += fmt.Sprint(lines)
}

func (s *script) manageTopics() {
	pick(s, s.createTopics, s.createTopics, s.createTopics, s.createPartitions, s.alterSettings, s.replaceSettings, func() {
		play[*kmsg.DeleteTopicsResponse](s, &kmsg.DeleteTopicsRequest{
			TimeoutMillis: 30_000, TopicNames: []string{"parity-absent"}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: new("parity-absent")}},
		}, 0, nil)
	})()
}

func (s *script) replicas() []int32 {
	return pick(s, []int32{1}, []int32{1}, []int32{1}, []int32{1}, []int32{2}, []int32{1, 1}, []int32{})
}

func (s *script) newTopic() kmsg.CreateTopicsRequestTopic {
	s.made++
	topic := kmsg.CreateTopicsRequestTopic{
		Topic:             fmt.Sprint("parity-", s.made),
		NumPartitions:     pick[int32](s, 2, 2, 2, 2, -1, -1, 0),
		ReplicationFactor: pick[int16](s, 1, 1, 1, 1, -1, -1, 0, 3),
	}
	if s.IntN(4) == 0 {
		topic.Topic = pick(s, "parity", "no/name", "..", "parity-twice", "parity-twice", "__cluster_metadata")
	}
	if s.IntN(4) == 0 {
		topic.NumPartitions = pick[int32](s, -1, -1, -1, 2)
		topic.ReplicationFactor = -1
		for number := range 1 + s.Int32N(2) {
			topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: pick(s, number, number, 1), Replicas: s.replicas()})
		}
	}
	for range s.IntN(3) {
		key, value := s.setting()
		if !slices.ContainsFunc(topic.Configs, func(c kmsg.CreateTopicsRequestTopicConfig) bool { return c.Name == key }) {
			topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: value})
		}
	}
	return topic
}

func (s *script) createTopics() {
	request := &kmsg.CreateTopicsRequest{TimeoutMillis: 30_000, ValidateOnly: true, Topics: []kmsg.CreateTopicsRequestTopic{s.newTopic(), s.newTopic()}}
	if s.IntN(20) == 0 {
		request.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: "parity-wide", NumPartitions: 10_001, ReplicationFactor: 1}}
	}
	var lines []string
	play(s, request, 1, func(r *kmsg.CreateTopicsResponse) {
		slices.SortFunc(r.Topics, func(a, b kmsg.CreateTopicsResponseTopic) int { return cmp.Compare(a.Topic, b.Topic) })
		for i, topic := range r.Topics {
			lines = append(lines, fmt.Sprint(topic.Topic, " has an id: ", topic.TopicID != [16]byte{}))
			r.Topics[i].TopicID = [16]byte{}
			for _, c := range topic.Configs {
				if !slices.Contains(differsByDesign, c.Name) {
					lines = append(lines, fmt.Sprintln(topic.Topic, c.Name, *c.Value, c.Source, c.ReadOnly))
				}
			}
			r.Topics[i].Configs = nil
		}
	})
	s.addToAnswer(lines)
}

func (s *script) createPartitions() {
	topic := kmsg.CreatePartitionsRequestTopic{Topic: pick(s, "parity", "parity", "parity", "parity-absent"), Count: pick[int32](s, 0, 2, 3, 3, 4)}
	for range s.IntN(3) {
		topic.Assignment = append(topic.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: s.replicas()})
	}
	topics := slices.Repeat([]kmsg.CreatePartitionsRequestTopic{topic}, pick(s, 1, 1, 1, 2))
	play[*kmsg.CreatePartitionsResponse](s, &kmsg.CreatePartitionsRequest{TimeoutMillis: 30_000, ValidateOnly: true, Topics: topics}, 0, nil)
}

func (s *script) topicToAlter() string {
	return pick(s, "parity", "parity", "parity", "parity-keyed", "parity-keyed", "parity-absent", "no/name", "")
}

func (s *script) alterSettings() {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: s.topicToAlter()}
	for range 1 + s.IntN(2) {
		key, value := s.setting()
		op := pick[kmsg.IncrementalAlterConfigOp](s, 0, 0, 0, 0, 1, 2, 3)
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Op: op, Value: value})
	}
	resources := slices.Repeat([]kmsg.IncrementalAlterConfigsRequestResource{resource}, pick(s, 1, 1, 1, 1, 1, 2))
	play[*kmsg.IncrementalAlterConfigsResponse](s, &kmsg.IncrementalAlterConfigsRequest{ValidateOnly: true, Resources: resources}, 0, nil)
}

// replaceSettings never repeats a resource, since Kafka 4.4 does not answer such a request.
func (s *script) replaceSettings() {
	resource := kmsg.AlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: s.topicToAlter()}
	for range s.IntN(3) {
		key, value := s.setting()
		resource.Configs = append(resource.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: key, Value: value})
	}
	play[*kmsg.AlterConfigsResponse](s, &kmsg.AlterConfigsRequest{ValidateOnly: true, Resources: []kmsg.AlterConfigsRequestResource{resource}}, 0, nil)
}

func (s *script) describeSettings() {
	resource := kmsg.DescribeConfigsRequestResource{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: pick(s, "parity", "parity-keyed", "parity-absent", "no/name"),
		ConfigNames: pick(s, nil, nil, []string{"cleanup.policy", "colour"}),
	}
	if s.IntN(4) == 0 {
		resource = kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: pick(s, "1", "1", "2"),
			ConfigNames: []string{"auto.create.topics.enable", "num.partitions", "node.id", "process.roles"},
		}
	}
	var lines []string
	request := &kmsg.DescribeConfigsRequest{IncludeSynonyms: s.IntN(2) == 0, Resources: []kmsg.DescribeConfigsRequestResource{resource}}
	play(s, request, 0, func(r *kmsg.DescribeConfigsResponse) {
		for _, c := range r.Resources[0].Configs {
			if !slices.Contains(differsByDesign, c.Name) {
				lines = append(lines, string(s.shown(c)))
			}
		}
		r.Resources[0].Configs = nil
	})
	s.addToAnswer(lines)
}

// administer asks about what neither broker has, and about their disks.
func (s *script) administer() {
	pick(s, s.listResources, s.logDirs, s.moveReplicas, s.acls, s.quotas, s.credentials, s.transactions)()
}

func (s *script) listResources() {
	request := &kmsg.ListConfigResourcesRequest{ResourceTypes: pick(s, nil, []int8{2}, []int8{4, 8}, []int8{16}, []int8{1})}
	play(s, request, 0, func(r *kmsg.ListConfigResourcesResponse) {
		type resource = kmsg.ListConfigResourcesResponseConfigResource
		// Only Kafka has a topic for offsets, and only the test's mount has the topic t.
		r.ConfigResources = slices.DeleteFunc(r.ConfigResources, func(c resource) bool { return c.Name == "__consumer_offsets" || c.Name == "t" })
		slices.SortFunc(r.ConfigResources, func(a, b resource) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Type, b.Type)) })
	})
}

func (s *script) logDirs() {
	topic, partition, _ := s.place()
	if s.IntN(3) == 0 {
		play[*kmsg.AlterReplicaLogDirsResponse](s, &kmsg.AlterReplicaLogDirsRequest{Dirs: []kmsg.AlterReplicaLogDirsRequestDir{
			{Dir: "/elsewhere", Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: topic, Partitions: []int32{partition}}}},
		}}, 0, nil)
		return
	}
	request := &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: topic, Partitions: []int32{partition, partition}}}}
	play(s, request, 0, func(r *kmsg.DescribeLogDirsResponse) {
		dir := &r.Dirs[0]
		dir.Dir = ""
		dir.TotalBytes = min(dir.TotalBytes, 1)
		dir.UsableBytes = min(dir.UsableBytes, 1)
		for _, topic := range dir.Topics {
			topic.Partitions[0].Size = 0 // The brokers remove the segments of deleted records at different times.
		}
	})
}

func (s *script) moveReplicas() {
	topic, partition, _ := s.place()
	switch s.IntN(3) {
	case 0:
		play[*kmsg.ListPartitionReassignmentsResponse](s, &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: 30_000}, 0, nil)
	case 1:
		play[*kmsg.ElectLeadersResponse](s, &kmsg.ElectLeadersRequest{
			TimeoutMillis: 30_000, ElectionType: pick[int8](s, 0, 1), Topics: []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: []int32{partition}}},
		}, 0, nil)
	default:
		play[*kmsg.AlterPartitionAssignmentsResponse](s, &kmsg.AlterPartitionAssignmentsRequest{
			TimeoutMillis: 30_000, AllowReplicationFactorChange: true, Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{
				{Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: pick(s, nil, s.replicas())}}},
			},
		}, 0, nil)
	}
}

func (s *script) acls() {
	const topic, literal, read, allow = kmsg.ACLResourceTypeTopic, kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLOperationRead, kmsg.ACLPermissionTypeAllow
	play[kmsg.Response](s, pick[kmsg.Request](s,
		&kmsg.DescribeACLsRequest{ResourceType: topic, ResourcePatternType: literal, Operation: read, PermissionType: allow},
		&kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{ResourceType: topic, ResourcePatternType: literal, Operation: read, PermissionType: allow}}},
		&kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{
			{ResourceType: topic, ResourceName: "parity", ResourcePatternType: literal, Principal: "User:ann", Host: "*", Operation: read, PermissionType: allow},
		}},
	), 0, nil)
}

func (s *script) quotas() {
	play[kmsg.Response](s, pick[kmsg.Request](s,
		&kmsg.DescribeClientQuotasRequest{},
		&kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
			Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "user", Name: new("ann")}},
			Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: "producer_byte_rate", Remove: true}},
		}}},
	), 0, nil)
}

func (s *script) credentials() {
	for _, request := range []kmsg.Request{
		&kmsg.DescribeUserSCRAMCredentialsRequest{Users: make([]kmsg.DescribeUserSCRAMCredentialsRequestUser, s.IntN(3))},
		&kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "ann", Mechanism: 1}}},
		&kmsg.CreateDelegationTokenRequest{}, &kmsg.RenewDelegationTokenRequest{}, &kmsg.ExpireDelegationTokenRequest{}, &kmsg.DescribeDelegationTokenRequest{},
	} {
		play[kmsg.Response](s, request, 0, nil)
	}
}

// transactions asks about ids that do not exist. transactionStories has those that do.
func (s *script) transactions() {
	play[kmsg.Response](s, pick[kmsg.Request](s,
		&kmsg.ListTransactionsRequest{StateFilters: []string{"Ongoing", "Asleep"}, ProducerIDFilters: []int64{pastTheEnd}, DurationFilterMillis: -1},
		&kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{""}},
	), 0, nil)
}

func TestClustersPolicyCanBeEmptiedThroughConfig(t *testing.T) {
	t.Parallel()
	s := sharedApache(t).mounted(t, "unpoliced")
	s.WantOutput(`mkdir $MNT/$T; printf '%s\n' 'cleanup.policy=[]' max.message.bytes=100M > $MNT/$T/config; grep -E '^(cleanup|max.message)' $MNT/$T/config`,
		"cleanup.policy=\nmax.message.bytes=104857600\n")
}

func TestListenerServesJavasAdminTools(t *testing.T) {
	t.Parallel()
	s, run := withJava(t)
	run(`k topics --create --topic orders --config min.insync.replicas=2 --config cleanup.policy=delete,compact > /dev/null
		k configs --alter --topic orders --add-config segment.jitter.ms=1000 --delete-config min.insync.replicas > /dev/null
		k configs --describe --topic orders | awk '/sensitive/ { print $1 }'
		k configs --describe --all --broker 1 | awk '/ num.partitions/ { print $1 }'
		k configs --describe --entity-type users; cat $MNT/.errors`,
		"cleanup.policy=delete,compact\nsegment.jitter.ms=1000\nnum.partitions=1\n")
	s.WantOutput(`kafka tool acls --bootstrap-server $BROKERS --list 2>&1 | grep -om1 'topicfs has no ACLs' || true`, "topicfs has no ACLs\n")
}
