package restart

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func TestReloadMovesBothProcessesToTheNewProgram(t *testing.T) {
	testenv.Tool(t, "jq")
	s := Installed(t, Binary(t))
	file, follower, keeper := Open(t, s.Path("log"), Appending), s.Follow(`cat "$P/@0.follow"`), s.PID
	Write(t, file, "one\ntw")
	s.KillWorker()
	s.Sh(`ln -sf "$1" bin/topicfs`, FaultyBinary(t))
	s.Reload()
	WantText(t, "the daemon", status(s, ".daemon"), fmt.Sprintf(`{"pid":%d,"worker_pid":%d,"version":"faulty","restarts":1}`, keeper, s.Worker))
	for _, pid := range []int{s.PID, s.Worker} {
		s.WantOutput(fmt.Sprintf(`readlink /proc/%d/exe; cat /proc/%[1]d/comm`, pid), FaultyBinary(t)+"\ntopicfs\n")
	}

	// A crash starts the program that was running, whatever is on the disk by then.
	s.Sh(`rm bin/topicfs`)
	s.KillWorker()
	WantText(t, "the version", status(s, ".daemon.version"), `"faulty"`)
	Write(t, file, "o\n")
	follower("one\ntwo\n")
}

func TestFailedReloadLeavesTheOldProgramServing(t *testing.T) {
	testenv.Tool(t, "jq")
	s := Installed(t, Binary(t))
	file, follower, want := Open(t, s.Path("log"), Appending), s.Follow(`cat "$P/@0.follow"`), ""
	before := status(s, "[.daemon.pid, .daemon.version, .daemon.restarts]")
	script := func(text string) string {
		return fmt.Sprintf("printf '#!/bin/sh\\n%s\\n' > bin/topicfs; chmod +x bin/topicfs", text)
	}
	for install, cause := range map[string]string{
		`:`:                          "no such file",
		`touch bin/topicfs`:          "permission denied",
		`mkdir bin/topicfs`:          "permission denied",
		script(`echo usage; exit 2`): `status 2, and printed "usage"`,
		`head -c 100000 "$1" > bin/topicfs; chmod +x bin/topicfs`:                   "cannot serve",
		script(`exec ` + Binary(t) + ` "$@" 5< "$0"`):                               "unmount and mount once", // Descriptor 5 is the keeper's state.
		script(`TOPICFS_FAILPOINTS=worker-start exec ` + FaultyBinary(t) + ` "$@"`): "a planted failure",
	} {
		Write(t, file, "a")
		s.Sh("rm -rf bin/topicfs; "+install, Binary(t))
		if output := s.WantFailure(`topicfs reload "$MNT"`, 1, cause); !strings.Contains(output, "the old program goes on") {
			t.Errorf("reload printed %q", output)
		}
		Write(t, file, "b\n")
		want += "ab\n"
		follower(want)
	}
	WantText(t, "the daemon", status(s, "[.daemon.pid, .daemon.version, .daemon.restarts]"), before)
}

func TestReloadsAtOnceAllSucceedAndLeakNothing(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	descriptors := func() int {
		entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.PID))
		Check(t, err)
		return len(entries)
	}
	s.Reload()
	before := descriptors()
	s.Sh(`for i in {1..20}; do topicfs reload "$MNT" --check-interval ${i}m & pids+=($!); done; for pid in "${pids[@]}"; do wait $pid; done`)
	s.FindDaemon()
	s.KillWorker()
	if after := descriptors(); after != before {
		t.Errorf("the keeper had %d descriptors, and now has %d", before, after)
	}
}

func TestReloadRefusesIfTheDataHasMoved(t *testing.T) {
	s := Mounted(t)
	file := Open(t, s.Path("log"), Appending)
	Write(t, file, "ha")
	s.WantFailure(`mv data moved; trap 'mv moved data' EXIT; topicfs reload "$MNT"`, 1, "is gone")
	Write(t, file, "lf\n")
	WantFile(t, s.Path("log"), "half\n")
}

func TestStopSignalWhileTheKeeperChangesLosesNoLine(t *testing.T) {
	s := Installed(t, Binary(t))
	Write(t, Open(t, s.Path("log"), Appending), "half")
	// As the keeper, this program is sent the signal before it can catch any.
	s.Sh(`rm bin/topicfs; printf '#!/bin/sh\n[ "$1" != mount ] || kill $$\nexec %s "$@"\n' "$1" > bin/topicfs; chmod +x bin/topicfs
		topicfs reload "$MNT" || true`, Binary(t))
	Await(t, "the unmount", func() bool { return !strings.Contains(ReadFile(t, "/proc/self/mounts"), s.Mnt) })
	s.Mount()
	WantFile(t, s.Path("log"), "half\n")
}
