package listen

import (
	"bufio"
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

	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func TestListenerAndFilesShareOneLog(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	s.WantOutput(`kcat -P -b $BROKERS -t orders <<< paid; cat $MNT/orders/log`, "paid\n")
	s.Sh(`printf 'k\tfrom a file\n' >> $P/log.kv; ` + KcatWritesT + `-K: -H h=1 -Z <<< $'a:from kcat\nb:'`)
	s.WantOutput(KcatReadsT+`-Z -f '%o %k %s %h\n'`, "0 k from a file \n1 a from kcat h=1\n2 b NULL h=1\n")
	s.WantOutput(`cat $P/@1.kv`, "a\tfrom kcat\nb\t\\N\n")

	for _, codec := range []string{"gzip", "snappy", "lz4", "zstd"} {
		s.WantOutput(`export T=`+codec+`; seq 5000 > want; `+KcatWritesT+`-z $T < want; cmp want $MNT/$T/log; `+KcatReadsT+`| cmp want
			topicfs dump $DATA/$T-0 | grep -o -m1 $T'\b' | tail -n 1`, codec+"\n")
	}
	s.WantOutput(`grep -o 'total{topic="zstd",partition="0"} 1\?[05]000$' $MNT/.metrics | cut -d ' ' -f 2; grep -c ^topicfs_listener $MNT/.metrics`, "5000\n5000\n2\n")

	consumer := e.Client(t, kgo.ConsumeTopics("t"))
	Poll(t, consumer, 3)
	testenv.Tool(t, "inotifywait")
	follower, watcher := s.Follow(`cat $P/@3.follow`), s.Follow(`inotifywait -e modify --format %e $MNT/orders/0/log 2>&1`)
	const watching = "Setting up watches.\nWatches established.\n"
	watcher(watching)
	s.Sh(`echo one >> $P/log`)
	WantText(t, "the consumer", Poll(t, consumer, 1), "one\n")
	s.Sh(KcatWritesT + `<<< two; kcat -P -b $BROKERS -t orders <<< sent`)
	follower("one\ntwo\n")
	watcher(watching + "MODIFY\n")
}

func TestListenerRefusesWhatTheFilesWould(t *testing.T) {
	t.Parallel()
	s, _ := Listening(t, "--max-bytes", "8MiB", "--set", "segment.bytes=256KiB")
	s.Sh(`printf '%s\n' cleanup.policy=compact max.message.bytes=100000 > $MNT/t/config`)
	s.WantFailure(KcatWritesT+`<<< keyless`, 1, "failed to validate record")
	s.WantReported("has no key")
	s.WantFailure(`printf 'k:%0100000d\n' 0 | `+KcatWritesT+`-K:`, 1, "too large")
	s.WantOutput(`cat $P/end`, "0\n")

	s.Sh(`seq -f %0999g 20000 | kcat -b $BROKERS -P -t full -X batch.size=100000
		test $(du -sb $DATA | cut -f 1) -le $((8 << 20)); test $(cat $MNT/full/0/start) -gt 0; test $(cat $MNT/full/0/end) = 20000`)
}

func TestListenFlags(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	for flags, cause := range map[string]string{
		"--listen 0.0.0.0:0": "--listen-open-to-all", "--listen [::]:0": "--listen-open-to-all", "--listen nine": "no address", "--listen 65536": "no address",
		"--listen=": "no address", "--listen 0 --brokers " + e.Brokers: "cannot go with --brokers", "--advertise a:1": "needs --listen",
		"--listen-open-to-all": "needs --listen", "--listen 0 --advertise a": "HOST:PORT",
	} {
		s.WantFailure(`set -f; topicfs mount m --data d `+flags, 2, cause)
	}
	s.WantFailure(`topicfs mount m --data d --listen $BROKERS`, 1, "already in use")
	s.WantOutput(`grep -c $WORK/m' ' /proc/mounts || true; echo ${BROKERS%:*}`, "0\n127.0.0.1\n")

	const tcpSockets = `for pid in "$@"; do readlink /proc/$pid/fd/* | sed -n 's/socket:\[\(.*\)\]/\1/p'; done | grep -cwFf - /proc/net/tcp || true`
	WantText(t, "sockets with the flag", s.Sh(tcpSockets, fmt.Sprint(s.PID), fmt.Sprint(s.Worker)), "1\n")
	s.Unmount()
	s.Mount()
	WantText(t, "sockets without it", s.Sh(tcpSockets, fmt.Sprint(s.PID), fmt.Sprint(s.Worker)), "0\n")
}

func TestListenerServesOnlyItsUserAndRoot(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	testenv.Tool(t, "setpriv")
	const asStranger = `setpriv ` + Stranger + ` ` + KcatReadsT + `-m 1`
	for _, address := range []string{"0", "[::1]:0"} {
		if probe, err := net.Listen("tcp", "[::1]:0"); err == nil {
			Check(t, probe.Close())
		} else if address != "0" {
			continue // this machine has no IPv6
		}
		s := Mounted(t, "--listen", address)
		s.FindListener()
		s.WantOutput(`echo secret >> $P/log; `+KcatReadsT, "secret\n")
		if output := s.WantFailure(asStranger, 1, "Failed to query metadata"); strings.Contains(output, "secret") {
			t.Errorf("a stranger read %q", output)
		}
		s.WantReported("it belongs to user 1003")
	}
	s, _ := Listening(t, "--listen-open-to-all")
	s.WantOutput(`echo public >> $P/log; `+asStranger, "public\n")
}

func TestRubbishClosesOnlyItsConnection(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	producer := e.Client(t, kgo.DefaultProduceTopic("t"), kgo.ProducerBatchCompression(kgo.NoCompression()))
	rubbish := []string{
		"GET / HTTP/1.1\r\n\r\n", "\x16\x03\x01\x02\x00\x01\x00\x01", "\xff\xff\xff\xff\x00\x00", "\x7f\xff\xff\xff\x00\x00", "\x00\x00\x00\x00\x00\x03",
		"\x00\x00\x00\x0e\x00\x03\x00\x01\x00\x00\x00\x01\x00\x00\x7f\xff\xff\xff", // two billion topics
		"\x00\x00\x00\x0a\x00\x03\x00\x63\x00\x00\x00\x01\x00\x00",                 // version 99
	}
	var stalled []net.Conn
	for _, unfinished := range slices.Repeat([]string{"\x00\x10\x00\x00\x00\x03", "\x04\x00\x00\x00\x00\x00"}, 5) { // 1 MiB of Metadata, 64 of Produce
		stalled = append(stalled, Dial(t, e))
		_, err := io.WriteString(stalled[len(stalled)-1], unfinished)
		Check(t, err)
	}
	for _, bytes := range rubbish {
		conn, err := net.Dial("tcp", e.Brokers)
		Check(t, err)
		_, err = io.WriteString(conn, bytes)
		Check(t, err)
		if answer, _ := io.ReadAll(conn); len(answer) > 0 && !strings.HasPrefix(bytes, "\x16") { // TLS gets an alert.
			t.Errorf("%q was answered with %q", bytes, answer)
		}
		Check(t, conn.Close())
		Check(t, producer.ProduceSync(Patiently(t), kgo.StringRecord(strings.Repeat("x", 5000))).FirstErr())
	}
	s.WantOutput(`cat $P/end; grep '^topicfs_\(listener_refused\|restarts\)' $MNT/.metrics`,
		fmt.Sprintf("%d\ntopicfs_listener_refused_total %[1]d\ntopicfs_restarts_total 0\n", len(rubbish)))
	for _, conn := range stalled {
		Check(t, conn.SetReadDeadline(time.Now().Add(time.Millisecond)))
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the producer had to wait until an unfinished request was given up: %v", err)
		}
	}
	s.WantReported("no request that topicfs takes")
	s.WantReported("speaks TLS")
}

func TestFetchUsesSendfile(t *testing.T) {
	NeedRoot(t) // fusermount3 loses its privilege under strace
	s, all := StoredBatches(t)
	daemon := s.Command(`exec ` + TraceMoves + `topicfs mount -f "$MNT" --data "$DATA" --listen 0 2> topicfs.out`)
	stdout, err := daemon.StdoutPipe()
	Check(t, err)
	Check(t, daemon.Start())
	_, err = bufio.NewReader(stdout).ReadString('\n')
	Check(t, err)
	s.FindListener()
	s.Sh(KcatReadsT + `| cmp - <(seq -f %0100.0f 30000)`)
	s.Unmount()
	Check(t, daemon.Wait())
	s.WantZeroCopy("sendfile", len(all))
}

func TestFetchNeverPassesOverDamage(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.Sh(`for word in first second third; do echo $word >> $P/log; done; echo roll > $P/ctl`)
	s.Unmount()
	s.Sh(`log=$DATA/t-0/00000000000000000000.log; printf X | dd of=$log bs=1 seek=$(grep -abo second $log | cut -d: -f1) conv=notrunc`)
	s.Damaged = true
	s.Mount("--listen", "0")
	s.FindListener()
	s.WantOutput(KcatReadsT+`-c 1; `+KcatReadsT+`-o 2`, "first\nthird\n")
	if output := s.WantFailure(KcatReadsT, 1, "Invalid message"); strings.Contains(output, "third") {
		t.Errorf("a consumer went past the damage: %q", output)
	}
	s.WantReported("go on from @2")
}

// forward does what `ssh -L` does.
func forward(t *testing.T, near net.Listener, far string) {
	var running sync.WaitGroup
	t.Cleanup(func() { Check(t, near.Close()); running.Wait() })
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
	Check(t, err)
	s, e := Listening(t, "--advertise", near.Addr().String())
	forward(t, near, e.Brokers)
	s.WantOutput(`kcat -L -b $BROKERS | grep -o 'broker 1 at [^ ]*'`, "broker 1 at "+near.Addr().String()+"\n")
	s.Sh(`seq 3 >> $P/log; echo retention.ms=12345678 > $MNT/t/config; echo 1 > $P/cursors/old`)

	far := NewSite(t)
	far.Mount("--brokers", near.Addr().String())
	far.Sh(`echo 4 >> $P/log; mkdir -p $MNT/new/1; printf 'k\tv\n' >> $MNT/new/log.kv; echo cleanup.policy=compact > $MNT/new/config`)
	far.WantOutput(`topicfs consume --cursor old $MNT/t -- cat; echo delete-before 1 > $P/ctl`, "2\n3\n4\n")
	s.KillWorker()
	s.Sh(`echo 5 >> $P/log`)
	far.Follow(`cat $P/@4..5.follow`)("5\n")
	const tree = `cd $MNT; ls . new t/0/cursors; cat {t,new}/log.jsonl new/keys/k t/0/{start,end,cursors/old}; grep '^retention.ms\|^cleanup' {t,new}/config`
	far.WantOutput(tree, s.Sh(tree))
}
