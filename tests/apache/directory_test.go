package apache

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	. "topicfs/tests/harness"
)

const (
	ourRecords   = `jq -r '"\(.offset) \(.timestamp) \(.key) \(.value)"' $P/log.jsonl`
	theirRecords = kcatReadsBesideCleaner + `-Z -f '%o %T %k %s\n' | sed s/NULL/null/g`
)

// The directory goes from topicfs to a broker, back to topicfs, to the broker again, and back.
func TestApacheTakesADirectoryAndGivesItBack(t *testing.T) {
	t.Parallel()
	a := startApache(t, eagerCleaner...)
	s := a.site(t, "orders")
	s.Data = a.dir + "/1/data"
	s.Env = append(s.Env, "DATA="+s.Data)
	admin := a.Admin(t)

	// Our own log has every codec, a segment that compaction has emptied, a start inside a segment,
	// and a transaction that was aborted.
	born := a.mounted(t, "source")
	born.Sh(`mkdir $MNT/$T`)
	transact(t, a, "source", "aborted", "committed")
	born.Follow(`cat $P/@0..4.follow`)("committed\n")
	born.Sh(`cat $P/@0..4.batches.follow > transactions`)
	born.Unmount()
	ours := a.site(t, "orders")
	ours.Mount()
	ours.Sh(`mkdir -p $P $MNT/$T/1; cd $P; printf '%s\n' cleanup.policy=compact retention.ms=-1 segment.bytes=2048 > ../config
		cat "$1" >> ../1/log.replica
		for codec in uncompressed gzip snappy lz4 zstd; do
			echo compression.type=$codec > ../config
			for i in 1 2 3; do printf '%s\t%0500d\n' $codec$i $i >> log.kv; done; echo roll > ctl
			echo compression.type=uncompressed > ../config
			printf 'same\t%02000d\n' 0 >> log.kv; echo roll > ctl
		done
		echo delete-before 1 > ctl; echo clean > ctl; printf 'last\t1\n' >> log.kv`, born.Dir+"/transactions")
	ours.Sh(`topicfs dump $DATA/orders-0 | grep -q records=0`)
	want := ours.Sh(ourRecords)
	ours.Unmount()
	wantSoundForKafka(ours)

	ours.Sh(`touch $DATA/*/*.log`) // as after a copy, the files are younger than their records
	handToBroker(ours, a)
	s.WantOutput(theirRecords, want)
	s.WantOutput(`kcat -b $BROKERS -C -t $T -p 1 -e -q -X fetch.wait.max.ms=10; ls $DATA | grep -c stray || true`, "committed\n0\n")
	for line := range strings.Lines(want) {
		stamp := strings.Fields(line)[1]
		s.WantOutput(`kcat -b $BROKERS -Q -t $T:0:`+stamp+` | awk '{ print $NF }'`, s.Sh(`awk -v t=$1 '$2 >= t { print $1; exit }' <<< "$2"`, stamp, want))
	}

	Check(t, a.run("stop"))
	metadata := s.Sh(`cat $DATA/__cluster_metadata-0/* | cksum`)
	s.Mount("--adopt")
	s.WantOutput(`ls $MNT | grep -c metadata || true; `+ourRecords, "0\n"+want)
	s.Sh(`printf 'adopted\t1\n' >> $P/log.kv; echo retention.ms=99999999999 > $MNT/$T/config; touch $P/cursors/kept`)
	want = s.Sh(ourRecords)
	s.Unmount()
	s.WantOutput(`cat $DATA/__cluster_metadata-0/* | cksum`, metadata)

	Check(t, a.run("start"))
	s.WantOutput(theirRecords, want)
	s.WantOutput(JavaReads+`--max-messages $(wc -l <<< "`+want+`" | awk '{ print $1 - 1 }') --formatter-property print.offset=true 2> /dev/null | tail -n 1 | cut -f 1`,
		"Offset:"+s.Sh(KcatReadsT+`-o -1 -f '%o\n'`))
	_, err := admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact")}, {Name: "segment.ms", Value: new("1")}}, "orders")
	Check(t, err)
	Await(t, "the broker's compaction", func() bool {
		return !strings.Contains(s.Sh(`printf 'adopted:2\nsame:2\n' | kcat -b $BROKERS -P -t $T -p 0 -K:; `+theirRecords), "adopted 1")
	})
	Check(t, a.run("stop"))
	s.WantFailure(`topicfs mount $MNT --data $DATA`, 1, "--adopt")
	s.Mount("--adopt")
	s.WantOutput(`cat $MNT/$T/keys/{adopted,last} $P/cursors/kept; grep -c 'gzip\|lz4' $P/log.kv; grep ^retention.ms $MNT/$T/config`, "211\n6\nretention.ms=99999999999\n")
}

func TestApacheMayCompactUnderAReadOnlyMount(t *testing.T) {
	t.Parallel()
	a := sharedApache(t)
	writer, s := a.mounted(t, "live"), a.site(t, "live")
	writer.Sh(`mkdir $MNT/$T; printf '%s\n' cleanup.policy=compact segment.ms=1 min.compaction.lag.ms=1h > $MNT/$T/config
		for i in $(seq 30); do printf 'k%d\t%d\nonly%d\t1\n' $((i % 3)) $i $i >> $P/log.kv; done`)
	s.Sh(`topicfs mount $MNT --read-only --data "$1"; cat $P/start`, a.dir+"/1/data")
	writer.Sh(`echo min.compaction.lag.ms=0 > $MNT/$T/config`)
	Await(t, "the broker's compaction", func() bool { return !strings.Contains(writer.Sh(kcatReadsBesideCleaner+`-K:`), "k1:1\n") })
	s.WantOutput(`grep -c ^only $P/log.kv`, "30\n")

	s.Unmount()
	writer.Follow(`bash -c 'for ((i = 0; ; i++)); do printf "k%d\t%d\n" $((i % 3)) $i; done >> $P/log.kv'`)
	for range 15 {
		s.WantOutput(`topicfs mount $MNT --read-only --data `+a.dir+`/1/data > /dev/null; cat $P/start > /dev/null; grep -c ^only $P/log.kv
			grep -c 'damage\|missing' $MNT/.errors || true; topicfs unmount $MNT`, "30\n0\n")
	}
}

func TestApacheTakesAPackedLog(t *testing.T) {
	t.Parallel()
	a := startApache(t)
	ours := a.site(t, "orders")
	ours.Mount("--listen", "127.0.0.1:0")
	listener := ours.FindListener()
	ours.Env = append(ours.Env, "T=orders", "BROKERS="+a.Brokers)
	ours.Sh(`mkdir -p $P $MNT/$T/1; cd $P
		for codec in producer gzip snappy lz4 zstd; do
			for i in $(seq 1000); do printf '%s\tline %d\n' $codec $i; done >> log.kv
			seq 200 | kcat -b $1 -P -t $T -p 0 -X enable.idempotence=true -X batch.num.messages=1
			echo compression.type=$codec > ../config; echo clean > ctl
		done`, listener.Brokers)
	ours.WantOutput(`cat $P/end; topicfs dump $DATA/orders-0 | awk 'END { print (NR < 100) }'`, "6000\n1\n")
	want := ours.Sh(ourRecords)
	ours.Unmount()
	wantSoundForKafka(ours)
	handToBroker(ours, a)
	ours.WantOutput(theirRecords, want)
}

func wantSoundForKafka(ours *Site) {
	dumped := ours.Sh(`kafka tool dump-log --deep-iteration --files $(ls $DATA/*/*.{log,index,timeindex} | paste -sd ,) 2>&1`)
	if !strings.Contains(dumped, "isvalid: true") || strings.Contains(dumped, "isvalid: false") || strings.Contains(dumped, "Mismatch") || strings.Contains(dumped, "Exception") {
		ours.T.Errorf("Kafka's DumpLogSegments finds fault:\n%s", dumped)
	}
}

func handToBroker(ours *Site, a *apache) {
	steps := ours.DocBlocks("kafka.md", "Handing a topic to a broker", 1)[0]
	ours.Sh(strings.NewReplacer("kafka-topics.sh", "kafka tool topics", "kafka-delete-records.sh", "kafka tool delete-records", "localhost:9092", a.Brokers,
		"systemctl stop kafka", "kafka stop "+a.dir, "systemctl start kafka", "kafka start "+a.dir, "/var/lib/kafka/data", a.dir+"/1/data",
		"/var/lib/topicfs", ours.Data).Replace(steps))
}
