package listen

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "topicfs/tests/harness"
)

func commitOffset(t *testing.T, admin *kadm.Client, topic string, partition int32, offset int64) error {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, partition, offset, -1)
	return admin.CommitAllOffsets(Patiently(t), "g", offsets)
}

func TestPartitionThatAClientMakesHasItsSiblingsRights(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	s, e := Listening(t, "--allow-other")
	admin := e.Admin(t)
	s.Sh(`cd $MNT; mkdir -p same/{2,3} mixed/{2,3} plain/{2,3}
		chown -R 1001:2000 same/? mixed/2; chmod 750 same/?; chmod 600 same/?/log; chmod 1770 same/?/cursors
		chown -R 1003:1003 mixed/3; chmod 660 mixed/2/log; chmod 666 mixed/3/log; chmod 1777 mixed/?/cursors`)
	for topic, want := range map[string]string{
		"same":  "1001:2000 750 1001:2000 600 1001:2000 1770\n",
		"mixed": "0:0 755 0:0 600 0:0 1777\n",
		"plain": "0:0 755 0:0 644 0:0 755\n",
	} {
		s.Sh(`kcat -b $BROKERS -P -t $1 -p 0 <<< produced`, topic)
		Check(t, commitOffset(t, admin, topic, 1, 0))
		grown, err := admin.UpdatePartitions(t.Context(), 5, topic)
		Check(t, errors.Join(err, grown.Error()))
		for _, made := range []string{"0", "1", "4"} {
			WantText(t, topic+"/"+made, s.Sh(`cd $MNT/$1/$2; stat -c '%u:%g %a' . log cursors | xargs`, topic, made), want)
		}
	}
}

func TestRefusedClientMakesNoPartition(t *testing.T) {
	t.Parallel()
	s, e := Listening(t, "--max-bytes", "4MiB")
	s.Sh(`cd $MNT; mkdir -p gap/1 full/1; echo cleanup.policy=compact > gap/config; printf 'retention.ms=-1\nmax.message.bytes=8MiB\n' > full/config`)
	s.WantFailure(`kcat -b $BROKERS -P -t gap -p 0 <<< keyless`, 1, "failed to validate record")
	var noted kadm.Offsets
	noted.Add(kadm.Offset{Topic: "gap", Metadata: string(make([]byte, 5000))})
	if err := e.Admin(t).CommitAllOffsets(t.Context(), "g", noted); !errors.Is(err, kerr.OffsetMetadataTooLarge) {
		t.Errorf("a commit with too much metadata gave %v", err)
	}
	var before kadm.Offsets
	before.AddOffset("gap", 0, 5, -1)
	deleted, err := e.Admin(t).DeleteRecords(t.Context(), before)
	err = errors.Join(err, deleted.Error())
	if !errors.Is(err, kerr.OffsetOutOfRange) {
		t.Errorf("a deletion past the end gave %v", err)
	}
	stranger := kmsg.NewPtrOffsetCommitRequest()
	stranger.Group, stranger.MemberID, stranger.Generation = "g", "nobody", 7
	stranger.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: "gap", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{}}}}
	answer, err := stranger.RequestWith(t.Context(), e.Client(t))
	Check(t, err)
	if answer.Topics[0].Partitions[0].ErrorCode == 0 {
		t.Error("a commit from no member of the group was taken")
	}
	s.WantFailure(`printf '%05000000d\n' 0 | kcat -b $BROKERS -P -t full -p 0 -X message.max.bytes=8000000 -X retries=0`, 1, "Disk error")
	s.WantOutput(`cd $DATA; ls -d gap-* full-*`, "full-1\ngap-1\n")
}

func TestClientsRefusalsLeaveTheDaemonsOwnLines(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	s.Sh(`mkdir $MNT/t/249`)
	s.KillWorker()
	request := kmsg.NewPtrProduceRequest()
	request.Topics = []kmsg.ProduceRequestTopic{{Topic: "t"}}
	for number := range int32(250) {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: number, Records: []byte("no batch")})
	}
	request.Acks = 1
	Ask[*kmsg.ProduceResponse](Dial(t, e), request, 12)
	s.WantOutput(`grep -c 'worker was restarted' $MNT/.errors || true; grep -c '^.* t/249 .*client was refused' $MNT/.errors; ls $MNT/t`, "1\n1\n0\n249\nconfig\n")
}
