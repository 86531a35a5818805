package restart

import (
	"fmt"
	"strings"
	"testing"

	. "topicfs/tests/harness"
)

const (
	reloadAll   = `topicfs reload "$MNT" --all-flags --data "$DATA" `
	showDefault = `grep -e ^retention.ms -e ^segment.bytes "$MNT/t/config"`
)

func TestReloadChangesFlagsUnderOpenFiles(t *testing.T) {
	t.Parallel()
	s := Mounted(t, "--set", "segment.bytes=2MiB")
	file, follower := Open(t, s.Path("log"), Appending), s.Follow(`cat "$P/@0.follow"`)
	Write(t, file, "one\ntw")
	s.WantOutput(showDefault+" | grep segment", "segment.bytes=2097152\n")
	s.Sh(`topicfs reload "$MNT" --set retention.ms=1d --log-format json --check-interval 10ms`)
	s.WantOutput(showDefault+" | sort", "retention.ms=86400000\nsegment.bytes=2097152\n")
	Await(t, "a check", func() bool { return !strings.Contains(ReadFile(t, s.Path("stats")), `"last_check":null`) })
	s.FindDaemon()
	s.KillWorker()
	s.Sh(`topicfs reload "$MNT" --set segment.bytes=`)
	const lastLine = `grep reloaded "$DATA/topicfs.out" | tail -n 1 | cut -c -5`
	s.WantOutput(lastLine, "{\"tim\n")
	const defaults = "retention.ms=86400000\nsegment.bytes=1073741824\n"
	s.WantOutput(showDefault+" | sort", defaults)

	// As at a new mount, a --set that is left out stays saved.
	s.Sh(reloadAll)
	s.WantOutput(lastLine, "time=\n")
	Write(t, file, "o\n")
	follower("one\ntwo\n")
	s.Sh(`topicfs unmount --force "$MNT"`)
	s.Mount()
	s.WantOutput(showDefault+" | sort", defaults)
}

func TestReloadRefusesByNameWhatCannotChange(t *testing.T) {
	t.Parallel()
	s := Mounted(t, "--noexec")
	worker := s.Worker
	for flags, cause := range map[string]string{
		`--data elsewhere`:                       "cannot change --data",
		`--all-flags --noexec`:                   "cannot change --data",
		`--all-flags --data data`:                "cannot drop --noexec",
		`--noexec=false --set retention.ms=1`:    "cannot drop --noexec",
		`--read-only`:                            "cannot add --read-only",
		`--read-uncommitted --allow-other`:       "cannot add --read-uncommitted, nor add --allow-other",
		`-f`:                                     "cannot add --foreground",
		`--brokers 127.0.0.1:1`:                  "cannot add --brokers",
		`--topics t`:                             "--topics needs --brokers",
		`--advertise a:1`:                        "--advertise needs --listen",
		`--listen 0.0.0.0:0 --log-format json`:   "not on loopback",
		`--max-bytes 1MiB --set retention.ms=1d`: "at least 4MiB",
	} {
		s.WantFailure(`topicfs reload "$MNT" `+flags, 1, cause)
	}
	for _, flags := range []string{"--set nonsense=1", "--log-format xml", "--check-interval 0", "--listen ''", "--data ''", "--all-flags --advertise a:1"} {
		s.WantFailure(`topicfs reload "$MNT" `+flags, 2, "topicfs reload --help")
	}
	s.WantFailure(`/bin/echo reload sesame > "$MNT/.daemon"`, 1, "")
	WantNoSecret(t, "the refusal", s.Sh(`cat "$MNT/.errors" "$DATA/topicfs.out"`))
	if s.FindDaemon(); s.Worker != worker {
		t.Error("a refused reload replaced the worker")
	}
	s.Sh(`test ! -e elsewhere; ln -s data link; topicfs reload "$MNT" --data link/ --noexec --read-only=false --adopt`)

	// This fails if the daemon has no row for one of mount's flags.
	s.Sh(reloadAll + "--noexec")
}

func TestFailedReloadLeavesEveryOldFlagInForce(t *testing.T) {
	s := Installed(t, Binary(t))
	s.Sh(`topicfs reload "$MNT" --set segment.bytes=2MiB --listen 0; seq 3 >> "$P/log"; echo roll > "$P/ctl"
		mkdir -p "$MNT/large/0"; seq -f %0999g 6000 >> "$MNT/large/0/log"`)
	listener, before := s.FindListener(), s.Sh(showDefault)
	s.Sh(fmt.Sprintf(`rm bin/topicfs; printf '#!/bin/sh\nTOPICFS_FAILPOINTS=worker-start exec %s "$@"\n' > bin/topicfs; chmod +x bin/topicfs`, FaultyBinary(t)))
	for _, listen := range []string{"", "--listen 127.0.0.2:0"} {
		s.WantFailure(reloadAll+"--set segment.bytes= --set retention.ms=1 --check-interval 1ms --max-bytes 4MiB --log-format json "+listen, 1, "a planted failure")
		s.WantOutput(showDefault, before)
		WantText(t, "the address", s.FindListener().Brokers, listener.Brokers)
		s.WantOutput(KcatReadsT+`; cat "$MNT/large/0/start"`, "1\n2\n3\n0\n")
	}
	s.Sh(`! grep '^{' "$DATA/topicfs.out"`)
	s.Unmount()
	s.Mount()
	s.WantOutput(showDefault, before)
}

func TestOnlyTheMountsUserMayReload(t *testing.T) {
	t.Parallel()
	s := OpenToOthers(t)
	s.Sh(`cp "$1" program`, Binary(t))
	s.WantDenied(Stranger, `"$WORK/program" reload "$MNT" --listen 0`)
}
