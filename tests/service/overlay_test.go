package service

import (
	"testing"

	"golang.org/x/sys/unix"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// An overlay gives ESTALE for good once a name in a lower layer has come to stand for another node.
func TestReadOnlyMountServesAsAnOverlaysLowerLayer(t *testing.T) {
	NeedRoot(t)
	s := Mounted(t)
	s.Sh(`printf 'a\t1\nb\t2\nlarge\t%020000d\n' 0 >> $P/log.kv; echo 1 > $P/cursors/c; mkdir empty over`)
	s.Unmount()
	s.Env = append(s.Env, "XDG_STATE_HOME="+s.Dir+"/state")
	s.Mount("--read-only")
	if err := unix.Mount("overlay", s.Dir+"/over", "overlay", 0, "lowerdir="+s.Dir+"/empty:"+s.Mnt); err != nil {
		testenv.Missing(t, "this test needs overlayfs: %v", err)
	}
	t.Cleanup(func() { Check(t, unix.Unmount(s.Dir+"/over", 0)) })

	names := []string{
		"0/@1", "0/@0..2.kv", "0/@-1", "0/@ts=-1h", "0/@cursor=c", "0/@1.batches", "0/@0..end.follow", "0/@end.offset", "0/log", "0/end", "0/stats",
		"0/cursors/c", "0/segments/00000000000000000000", "config", "log", "@-1", "@ts=-1h", "latest.kv", "keys/a", "keys/large",
	}
	for round := range 3 {
		if round == 2 {
			s.Restart()
		}
		for _, name := range names {
			output, _ := s.Command(`cat over/t/$1 2>&1; cat <(cat over/t/$1) 2>&1`, name).Output()
			want := ReadFile(t, s.Mnt+"/t/"+name)
			WantText(t, name, string(output), want+want)
		}
	}
	s.Sh(`exec 3< over/t/0/@1 4< over/t/0/@1; cmp /dev/fd/3 - <&4`)
}
