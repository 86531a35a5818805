package tests

import (
	"testing"

	"golang.org/x/sys/unix"

	"topicfs/internal/testenv"
)

// An overlay gives ESTALE for good once a name in a lower layer has come to stand for another node.
func TestReadOnlyMountServesAsAnOverlaysLowerLayer(t *testing.T) {
	needRoot(t)
	s := mounted(t)
	s.sh(`printf 'a\t1\nb\t2\nlarge\t%020000d\n' 0 >> $P/log.kv; echo 1 > $P/cursors/c; mkdir empty over`)
	s.unmount()
	s.env = append(s.env, "XDG_STATE_HOME="+s.dir+"/state")
	s.mount("--read-only")
	if err := unix.Mount("overlay", s.dir+"/over", "overlay", 0, "lowerdir="+s.dir+"/empty:"+s.mnt); err != nil {
		testenv.Missing(t, "this test needs overlayfs: %v", err)
	}
	t.Cleanup(func() { check(t, unix.Unmount(s.dir+"/over", 0)) })

	names := []string{
		"0/@1", "0/@0..2.kv", "0/@-1", "0/@ts=-1h", "0/@cursor=c", "0/@1.batches", "0/@0..end.follow", "0/@end.offset", "0/log", "0/end", "0/stats",
		"0/cursors/c", "0/segments/00000000000000000000", "config", "log", "@-1", "@ts=-1h", "latest.kv", "keys/a", "keys/large",
	}
	for round := range 3 {
		if round == 2 {
			s.restart()
		}
		for _, name := range names {
			output, _ := s.command(`cat over/t/$1 2>&1; cat <(cat over/t/$1) 2>&1`, name).Output()
			want := readFile(t, s.mnt+"/t/"+name)
			wantText(t, name, string(output), want+want)
		}
	}
	s.sh(`exec 3< over/t/0/@1 4< over/t/0/@1; cmp /dev/fd/3 - <&4`)
}
