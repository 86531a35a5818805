package tests

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/internal/testenv"
)

// listening is mounted, with a listener. Its scripts have $BROKERS, and $T for the topic t.
func listening(t testing.TB, flags ...string) (*site, endpoint) {
	t.Helper()
	s := mounted(t, append(flags, "--listen", "0")...)
	return s, s.findListener()
}

func (s *site) findListener() endpoint {
	testenv.Tool(s.t, "kcat")
	var daemon struct{ Listen string }
	check(s.t, json.Unmarshal([]byte(readFile(s.t, s.mnt+"/.daemon")), &daemon))
	s.env = append(s.env, "BROKERS="+daemon.Listen, "T=t")
	return endpoint{brokers: daemon.Listen}
}

func patiently(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// poll returns the values of the next records, as lines.
func poll(t testing.TB, client *kgo.Client, count int) (lines string) {
	t.Helper()
	for ctx := patiently(t); count > 0; {
		fetches := client.PollRecords(ctx, count)
		check(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { lines, count = lines+string(r.Value)+"\n", count-1 })
	}
	return lines
}

const kcatWritesT = `kcat -b $BROKERS -P -t $T -p 0 `

func TestListenerAndFilesShareOneLog(t *testing.T) {
	t.Parallel()
	s, e := listening(t)
	s.wantOutput(`kcat -P -b $BROKERS -t orders <<< paid; cat $MNT/orders/log`, "paid\n")
	s.sh(`printf 'k\tfrom a file\n' >> $P/log.kv; ` + kcatWritesT + `-K: -H h=1 -Z <<< $'a:from kcat\nb:'`)
	s.wantOutput(kcatReadsT+`-Z -f '%o %k %s %h\n'`, "0 k from a file \n1 a from kcat h=1\n2 b NULL h=1\n")
	s.wantOutput(`cat $P/@1.kv`, "a\tfrom kcat\nb\t\\N\n")

	for _, codec := range []string{"gzip", "snappy", "lz4", "zstd"} {
		s.wantOutput(`export T=`+codec+`; seq 5000 > want; `+kcatWritesT+`-z $T < want; cmp want $MNT/$T/log; `+kcatReadsT+`| cmp want
			topicfs dump $DATA/$T-0 | grep -o -m1 $T'\b' | tail -n 1`, codec+"\n")
	}
	s.wantOutput(`grep -o 'total{topic="zstd",partition="0"} 1\?[05]000$' $MNT/.metrics | cut -d ' ' -f 2; grep -c ^topicfs_listener $MNT/.metrics`, "5000\n5000\n2\n")

	consumer := e.client(t, kgo.ConsumeTopics("t"))
	poll(t, consumer, 3)
	testenv.Tool(t, "inotifywait")
	follower, watcher := s.follow(`cat $P/@3.follow`), s.follow(`inotifywait -e modify --format %e $MNT/orders/0/log 2>&1`)
	const watching = "Setting up watches.\nWatches established.\n"
	watcher(watching)
	s.sh(`echo one >> $P/log`)
	wantText(t, "the consumer", poll(t, consumer, 1), "one\n")
	s.sh(kcatWritesT + `<<< two; kcat -P -b $BROKERS -t orders <<< sent`)
	follower("one\ntwo\n")
	watcher(watching + "MODIFY\n")
}

func TestListenerRefusesWhatTheFilesWould(t *testing.T) {
	t.Parallel()
	s, e := listening(t, "--max-bytes", "8MiB", "--set", "segment.bytes=256KiB")
	s.sh(`printf '%s\n' cleanup.policy=compact max.message.bytes=100000 > $MNT/t/config`)
	s.wantFailure(kcatWritesT+`<<< keyless`, 1, "failed to validate record")
	s.wantReported("has no key")
	s.wantFailure(`printf 'k:%0100000d\n' 0 | `+kcatWritesT+`-K:`, 1, "too large")
	s.wantFailure(kcatWritesT+`-K: -X transactional.id=x <<< k:v`, 1, "transactions")
	if err := e.client(t, kgo.TransactionalID("x")).BeginTransaction(); !errors.Is(err, kerr.TransactionalIDAuthorizationFailed) {
		t.Errorf("a transaction began with %v", err)
	}
	s.wantOutput(`cat $P/end`, "0\n")

	s.sh(`seq -f %0999g 20000 | kcat -b $BROKERS -P -t full -X batch.size=100000
		test $(du -sb $DATA | cut -f 1) -le $((8 << 20)); test $(cat $MNT/full/0/start) -gt 0; test $(cat $MNT/full/0/end) = 20000`)
}

func TestListenFlags(t *testing.T) {
	t.Parallel()
	s, e := listening(t)
	for flags, cause := range map[string]string{
		"--listen 0.0.0.0:0": "--listen-open-to-all", "--listen [::]:0": "--listen-open-to-all", "--listen nine": "no address", "--listen 65536": "no address",
		"--listen=": "no address", "--listen 0 --brokers " + e.brokers: "cannot go with --brokers", "--advertise a:1": "needs --listen",
		"--listen-open-to-all": "needs --listen", "--listen 0 --advertise a": "HOST:PORT",
	} {
		s.wantFailure(`set -f; topicfs mount m --data d `+flags, 2, cause)
	}
	s.wantFailure(`topicfs mount m --data d --listen $BROKERS`, 1, "already in use")
	s.wantOutput(`grep -c $WORK/m' ' /proc/mounts || true; echo ${BROKERS%:*}`, "0\n127.0.0.1\n")

	const tcpSockets = `for pid in "$@"; do readlink /proc/$pid/fd/* | sed -n 's/socket:\[\(.*\)\]/\1/p'; done | grep -cwFf - /proc/net/tcp || true`
	wantText(t, "sockets with the flag", s.sh(tcpSockets, fmt.Sprint(s.pid), fmt.Sprint(s.worker)), "1\n")
	s.unmount()
	s.mount()
	wantText(t, "sockets without it", s.sh(tcpSockets, fmt.Sprint(s.pid), fmt.Sprint(s.worker)), "0\n")
}

func TestListenerServesOnlyItsUserAndRoot(t *testing.T) {
	t.Parallel()
	needRoot(t)
	testenv.Tool(t, "setpriv")
	const asStranger = `setpriv ` + stranger + ` ` + kcatReadsT + `-m 1`
	for _, address := range []string{"0", "[::1]:0"} {
		if probe, err := net.Listen("tcp", "[::1]:0"); err == nil {
			check(t, probe.Close())
		} else if address != "0" {
			continue // this machine has no IPv6
		}
		s := mounted(t, "--listen", address)
		s.findListener()
		s.wantOutput(`echo secret >> $P/log; `+kcatReadsT, "secret\n")
		if output := s.wantFailure(asStranger, 1, "Failed to query metadata"); strings.Contains(output, "secret") {
			t.Errorf("a stranger read %q", output)
		}
		s.wantReported("it belongs to user 1003")
	}
	s, _ := listening(t, "--listen-open-to-all")
	s.wantOutput(`echo public >> $P/log; `+asStranger, "public\n")
}

func TestRubbishClosesOnlyItsConnection(t *testing.T) {
	t.Parallel()
	s, e := listening(t)
	producer := e.client(t, kgo.DefaultProduceTopic("t"), kgo.ProducerBatchCompression(kgo.NoCompression()))
	rubbish := []string{
		"GET / HTTP/1.1\r\n\r\n", "\x16\x03\x01\x02\x00\x01\x00\x01", "\xff\xff\xff\xff\x00\x00", "\x7f\xff\xff\xff\x00\x00", "\x00\x00\x00\x00\x00\x03",
		"\x00\x00\x00\x0e\x00\x03\x00\x01\x00\x00\x00\x01\x00\x00\x7f\xff\xff\xff", // two billion topics
		"\x00\x00\x00\x0a\x00\x03\x00\x63\x00\x00\x00\x01\x00\x00",                 // version 99
	}
	var stalled []net.Conn
	for _, unfinished := range slices.Repeat([]string{"\x00\x10\x00\x00\x00\x03", "\x04\x00\x00\x00\x00\x00"}, 5) { // 1 MiB of Metadata, 64 of Produce
		stalled = append(stalled, dial(t, e))
		_, err := io.WriteString(stalled[len(stalled)-1], unfinished)
		check(t, err)
	}
	for _, bytes := range rubbish {
		conn, err := net.Dial("tcp", e.brokers)
		check(t, err)
		_, err = io.WriteString(conn, bytes)
		check(t, err)
		if answer, _ := io.ReadAll(conn); len(answer) > 0 {
			t.Errorf("%q was answered with %q", bytes, answer)
		}
		check(t, conn.Close())
		check(t, producer.ProduceSync(patiently(t), kgo.StringRecord(strings.Repeat("x", 5000))).FirstErr())
	}
	s.wantOutput(`cat $P/end; grep '^topicfs_\(listener_refused\|restarts\)' $MNT/.metrics`,
		fmt.Sprintf("%d\ntopicfs_listener_refused_total %[1]d\ntopicfs_restarts_total 0\n", len(rubbish)))
	for _, conn := range stalled {
		check(t, conn.SetReadDeadline(time.Now().Add(time.Millisecond)))
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the producer had to wait until an unfinished request was given up: %v", err)
		}
	}
	s.wantReported("neither TLS nor SASL")
}

func TestFetchUsesSendfile(t *testing.T) {
	needRoot(t) // fusermount3 loses its privilege under strace
	s, all := storedBatches(t)
	daemon := s.command(`exec ` + traceMoves + `topicfs mount -f "$MNT" --data "$DATA" --listen 0 2> topicfs.out`)
	stdout, err := daemon.StdoutPipe()
	check(t, err)
	check(t, daemon.Start())
	_, err = bufio.NewReader(stdout).ReadString('\n')
	check(t, err)
	s.findListener()
	s.sh(kcatReadsT + `| cmp - <(seq -f %0100.0f 30000)`)
	s.unmount()
	check(t, daemon.Wait())
	s.wantZeroCopy("sendfile", len(all))
}

func TestFetchNeverPassesOverDamage(t *testing.T) {
	t.Parallel()
	s := mounted(t)
	s.sh(`for word in first second third; do echo $word >> $P/log; done; echo roll > $P/ctl`)
	s.unmount()
	s.sh(`log=$DATA/t-0/00000000000000000000.log; printf X | dd of=$log bs=1 seek=$(grep -abo second $log | cut -d: -f1) conv=notrunc`)
	s.damaged = true
	s.mount("--listen", "0")
	s.findListener()
	s.wantOutput(kcatReadsT+`-c 1; `+kcatReadsT+`-o 2`, "first\nthird\n")
	if output := s.wantFailure(kcatReadsT, 1, "Invalid message"); strings.Contains(output, "third") {
		t.Errorf("a consumer went past the damage: %q", output)
	}
	s.wantReported("go on from @2")
}

// forward does what `ssh -L` does.
func forward(t *testing.T, near net.Listener, far string) {
	var running sync.WaitGroup
	t.Cleanup(func() { check(t, near.Close()); running.Wait() })
	running.Go(func() {
		for in, err := near.Accept(); err == nil; in, err = near.Accept() {
			out, err := net.Dial("tcp", far)
			if err != nil {
				_ = in.Close()
				continue
			}
			running.Go(func() { _, _ = io.Copy(out, in); _ = out.Close() })
			running.Go(func() { _, _ = io.Copy(in, out); _ = in.Close() })
		}
	})
}

func TestSecondHostMountsTheListenerThroughATunnel(t *testing.T) {
	t.Parallel()
	near, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	s, e := listening(t, "--advertise", near.Addr().String())
	forward(t, near, e.brokers)
	s.wantOutput(`kcat -L -b $BROKERS | grep -o 'broker 1 at [^ ]*'`, "broker 1 at "+near.Addr().String()+"\n")
	s.sh(`seq 3 >> $P/log; echo retention.ms=12345678 > $MNT/t/config; echo 1 > $P/cursors/old`)

	far := newSite(t)
	far.mount("--brokers", near.Addr().String())
	far.sh(`echo 4 >> $P/log; mkdir -p $MNT/new/1; printf 'k\tv\n' >> $MNT/new/log.kv; echo cleanup.policy=compact > $MNT/new/config`)
	far.wantOutput(`topicfs consume --cursor old $MNT/t -- cat; echo delete-before 1 > $P/ctl`, "2\n3\n4\n")
	s.killWorker()
	s.sh(`echo 5 >> $P/log`)
	far.follow(`cat $P/@4..5.follow`)("5\n")
	const tree = `cd $MNT; ls . new t/0/cursors; cat {t,new}/log.jsonl new/keys/k t/0/{start,end,cursors/old}; grep '^retention.ms\|^cleanup' {t,new}/config`
	far.wantOutput(tree, s.sh(tree))
}

func TestReadOnlyListenerServesABrokersDirectory(t *testing.T) {
	t.Parallel()
	a := sharedApache(t)
	writer, s := a.mounted(t, "left"), a.site(t, "left")
	writer.sh(`mkdir $MNT/$T`)
	transact(t, a, "left", "aborted", "committed", "aborted", "committed", "open")
	s.sh(`mkdir $DATA; cp -a "$1"/left-0 $DATA`, a.dir+"/1/data")
	for _, flag := range []string{"--read-only", "--adopt"} {
		before := s.sh(`find $DATA -type f | xargs cksum`)
		s.mount(flag, "--listen", "0")
		e := s.findListener()
		s.env = append(s.env, "T=left")
		s.wantOutput(kcatReadsT+`-f '%o %s\n'`, "2 committed\n6 committed\n")
		s.wantOutput(kcatReadsT+`-X isolation.level=read_uncommitted`, "aborted\ncommitted\naborted\ncommitted\nopen\n")
		for _, from := range []int64{0, 1, 3, 4, 5} {
			consumer := e.client(t, kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxPartitionBytes(1),
				kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"left": {0: kgo.NewOffset().At(from)}}))
			wantText(t, fmt.Sprint("from ", from), poll(t, consumer, 1), "committed\n")
			consumer.Close()
		}
		for _, want := range []int64{2, 6} {
			member := e.member(t, "g", kgo.ConsumeTopics("left"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
			got := member.PollRecords(patiently(t), 1).Records()
			if len(got) != 1 || got[0].Offset != want {
				t.Fatalf("the group went on at %+v, not at %d", got, want)
			}
			check(t, member.CommitRecords(t.Context(), got...))
			member.Close()
			s.killWorker()
		}
		if flag == "--read-only" {
			s.wantFailure(kcatWritesT+`<<< x`, 1, "authorization failed")
			if _, err := e.admin(t).DeleteTopic(t.Context(), "left"); !errors.Is(err, kerr.TopicAuthorizationFailed) {
				t.Errorf("deleting the topic gave %v", err)
			}
			s.wantOutput(`find $DATA -type f | xargs cksum`, before)
		}
		s.unmount()
	}
}

func TestRecipeForTestsThatNeedABroker(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "jq")
	testenv.Tool(t, "kcat")
	s := newSite(t)
	check(t, os.WriteFile(s.dir+"/run-tests", []byte("#!/bin/sh\necho paid | kcat -P -b $KAFKA_BROKERS -t orders\n"), 0o755))
	s.env = append(s.env, "TMPDIR="+s.dir)
	s.wantOutput(s.docBlocks("listen.md", "A broker for tests", 1)[0], "paid\n")
	s.wantOutput(`grep -c $WORK /proc/mounts || true; ls`, "0\nrun-tests\n")
}
