package tests

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"topicfs/internal/testenv"
)

func TestReloadMovesBothProcessesToTheNewProgram(t *testing.T) {
	testenv.Tool(t, "jq")
	s := installed(t, binary(t))
	file, follower, keeper := open(t, s.path("log"), appending), s.follow(`cat "$P/@0.follow"`), s.pid
	write(t, file, "one\ntw")
	s.killWorker()
	s.sh(`ln -sf "$1" bin/topicfs`, faultyBinary(t))
	s.reload()
	wantText(t, "the daemon", s.status(".daemon"), fmt.Sprintf(`{"pid":%d,"worker_pid":%d,"version":"faulty","restarts":1}`, keeper, s.worker))
	for _, pid := range []int{s.pid, s.worker} {
		s.wantOutput(fmt.Sprintf(`readlink /proc/%d/exe; cat /proc/%[1]d/comm`, pid), faultyBinary(t)+"\ntopicfs\n")
	}

	// A crash starts the program that was running, whatever is on the disk by then.
	s.sh(`rm bin/topicfs`)
	s.killWorker()
	wantText(t, "the version", s.status(".daemon.version"), `"faulty"`)
	write(t, file, "o\n")
	follower("one\ntwo\n")
}

func TestFailedReloadLeavesTheOldProgramServing(t *testing.T) {
	testenv.Tool(t, "jq")
	s := installed(t, binary(t))
	file, follower, want := open(t, s.path("log"), appending), s.follow(`cat "$P/@0.follow"`), ""
	before := s.status("[.daemon.pid, .daemon.version, .daemon.restarts]")
	script := func(text string) string {
		return fmt.Sprintf("printf '#!/bin/sh\\n%s\\n' > bin/topicfs; chmod +x bin/topicfs", text)
	}
	for install, cause := range map[string]string{
		`:`:                          "no such file",
		`touch bin/topicfs`:          "permission denied",
		`mkdir bin/topicfs`:          "permission denied",
		script(`echo usage; exit 2`): `status 2, and printed "usage"`,
		`head -c 100000 "$1" > bin/topicfs; chmod +x bin/topicfs`: "cannot serve",
		script(`FAULT=version exec ` + faultyBinary(t) + ` "$@"`): "unmount and mount instead",
		script(`FAULT=start exec ` + faultyBinary(t) + ` "$@"`):   "a planted failure",
	} {
		write(t, file, "a")
		s.sh("rm -rf bin/topicfs; "+install, binary(t))
		if output := s.wantFailure(`topicfs reload "$MNT"`, 1, cause); !strings.Contains(output, "the old program goes on") {
			t.Errorf("reload printed %q", output)
		}
		write(t, file, "b\n")
		want += "ab\n"
		follower(want)
	}
	wantText(t, "the daemon", s.status("[.daemon.pid, .daemon.version, .daemon.restarts]"), before)
}

func TestReloadsAtOnceAllSucceedAndLeakNothing(t *testing.T) {
	t.Parallel()
	s := mounted(t)
	descriptors := func() int {
		entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.pid))
		check(t, err)
		return len(entries)
	}
	s.reload()
	before := descriptors()
	s.sh(`for i in {1..20}; do topicfs reload "$MNT" & pids+=($!); done; for pid in "${pids[@]}"; do wait $pid; done`)
	s.findDaemon()
	s.killWorker()
	if after := descriptors(); after != before {
		t.Errorf("the keeper had %d descriptors, and now has %d", before, after)
	}
}

func TestReloadRefusesIfTheDataHasMoved(t *testing.T) {
	s := mounted(t)
	file := open(t, s.path("log"), appending)
	write(t, file, "ha")
	s.wantFailure(`mv data moved; trap 'mv moved data' EXIT; topicfs reload "$MNT"`, 1, "is gone")
	write(t, file, "lf\n")
	wantFile(t, s.path("log"), "half\n")
}

func TestStopSignalWhileTheKeeperChangesLosesNoLine(t *testing.T) {
	s := installed(t, binary(t))
	write(t, open(t, s.path("log"), appending), "half")
	// As the keeper, this program is sent the signal before it can catch any.
	s.sh(`rm bin/topicfs; printf '#!/bin/sh\n[ "$1" = --worker ] || kill $$\nexec %s "$@"\n' "$1" > bin/topicfs; chmod +x bin/topicfs
		topicfs reload "$MNT" || true`, binary(t))
	await(t, "the unmount", func() bool { return !strings.Contains(readFile(t, "/proc/self/mounts"), s.mnt) })
	s.mount()
	wantFile(t, s.path("log"), "half\n")
}

func TestRestartOutlivesAClusterThatRefusesIt(t *testing.T) {
	k := kafkaWithTopic(t, kfake.ClusterID("first"))
	s := k.mounted()
	appendTo(t, s.path("log"), "kept\n")
	file := open(t, s.path("log"), os.O_RDONLY)
	k.stop()
	k.start(kfake.ClusterID("second"))
	s.restart()
	wantText(t, "the replica", readRest(t, file), "kept\n")
}
