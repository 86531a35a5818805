package restart

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	. "topicfs/tests/harness"
)

// handleKind is one way to have something of the topic t open.
type handleKind struct {
	path  string
	flags int
	// line is what the handle writes. One with no line is read or listed.
	line string
	// copied means that the handle has its own copy of the content, which it may go on showing.
	copied bool
}

const polling = os.O_RDONLY | syscall.O_NONBLOCK

var partitionHandles = []handleKind{
	{path: "0", flags: syscall.O_DIRECTORY},
	{path: "0/cursors", flags: syscall.O_DIRECTORY},
	{path: "0/segments", flags: syscall.O_DIRECTORY},
	{path: "0/segments/00000000000000000000"},
	{path: "0/log"},
	{path: "0/log.batches"},
	{path: "0/@0"},
	{path: "0/@0.follow", flags: polling},
	{path: "0/end", copied: true},
	{path: "0/stats", copied: true},
	{path: "0/cursors/c", copied: true},
	{path: "0/cursors/c", flags: os.O_WRONLY, line: "0\n"},
	{path: "0/log", flags: Appending, line: "intruder\n"},
	{path: "0/log", flags: os.O_RDWR | os.O_APPEND, line: "intruder\n"},
	{path: "0/log", flags: Appending | syscall.O_DSYNC, line: "intruder\n"},
	{path: "0/log.kv", flags: Appending, line: "k\tintruder\n"},
	{path: "0/log@1", flags: Appending, line: "intruder\n"},
	{path: "0/log.replica", flags: Appending, line: "no batch, but long enough to be judged"},
	{path: "0/ctl", flags: os.O_WRONLY, line: "delete-before end\n"},
	{path: "keys", flags: syscall.O_DIRECTORY},
	{path: "keys/small", copied: true},
	{path: "keys/large"},
	{path: "latest"},
	{path: "log"},
	{path: "@start"},
	{path: "@start.follow", flags: polling},
	{path: "log", flags: Appending, line: "intruder\n"},
	{path: "log", flags: os.O_RDWR | os.O_APPEND, line: "intruder\n"},
	{path: "log.kv", flags: Appending, line: "k\tintruder\n"},
	{path: "log.jsonl", flags: Appending, line: `{"value":"intruder"}` + "\n"},
}

var topicHandles = []handleKind{
	{path: ".", flags: syscall.O_DIRECTORY},
	{path: "config", copied: true},
	{path: "config", flags: os.O_WRONLY, line: "retention.ms=1234\n"},
}

// use writes, reads or lists, and returns what it was shown.
func (kind handleKind) use(file *os.File) (string, error) {
	if kind.line != "" {
		_, err := file.WriteString(kind.line)
		return "", errors.Join(err, file.Close())
	}
	if kind.flags&syscall.O_DIRECTORY != 0 {
		names, err := file.Readdirnames(-1)
		return strings.Join(names, " "), err
	}
	text, err := io.ReadAll(file)
	return string(text), err
}

var restarts = map[string]func(*Site){
	"no restart": func(*Site) {},
	"a crash":    (*Site).KillWorker,
	"a reload":   (*Site).Reload,
	"both":       (*Site).Restart,
}

func TestHandlesOfWhatWasRemovedGoStaleAlone(t *testing.T) {
	const makeAgain = `; setpriv ` + Stranger + ` bash -euc 'umask 077; mkdir -p t/0; printf "hidden\thidden\n" >> t/0/log.kv; echo 1 > t/0/cursors/hidden'`
	all := slices.Concat(partitionHandles, topicHandles)
	fates := []struct {
		name, script string
		kinds        []handleKind
	}{
		{"topic removed", `rmdir t/0 t`, all},
		{"topic made again", `rmdir t/0 t` + makeAgain, all},
		{"partition made again", `rmdir t/0` + makeAgain, partitionHandles},
	}
	for _, fate := range fates {
		for name, restart := range restarts {
			t.Run(fate.name+", "+name, func(t *testing.T) { testRemoval(t, fate.script, fate.kinds, restart) })
		}
	}
}

func testRemoval(t *testing.T, removal string, kinds []handleKind, restart func(*Site)) {
	s := OpenToOthers(t)
	s.Sh(`cd "$MNT"; printf 'small\tv\nlarge\t%020000d\n' 0 >> t/0/log.kv; mkdir -p other/0; chown -R 1001:2000 t; chmod 1777 . t`)
	bystander := Open(t, s.Mnt+"/other/0/log", Appending)
	Write(t, bystander, "by")
	files := make([]*os.File, len(kinds))
	for i, kind := range kinds {
		files[i] = Open(t, s.Mnt+"/t/"+kind.path, kind.flags)
	}
	s.Sh(`cd "$MNT"; echo delete-before end > t/0/ctl; ` + removal)
	const describe = `cd "$MNT"; test ! -e t || { stat -c '%n %u:%g %a' t t/config t/0 t/0/log t/0/cursors; cat t/config t/0/log t/0/cursors/*; }`
	before := s.Sh(describe)
	restart(s)

	for i, kind := range kinds {
		what := fmt.Sprintf("%s with flags %#o", kind.path, kind.flags)
		// Some of these are refused, and some do nothing. What counts is that the new owner's rights stay.
		_ = files[i].Chmod(0o777)
		_ = files[i].Chown(1001, 2000)
		shown, err := kind.use(files[i])
		if strings.Contains(shown, "hidden") {
			t.Errorf("%s shows what another user has made since: %.80q", what, shown)
		}
		// The kernel itself lists a removed directory as missing, and the rights of a new partition refuse a writer.
		isStale := errors.Is(err, syscall.ESTALE) || errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.EACCES)
		if !isStale && !(kind.copied && err == nil) {
			t.Errorf("%s gave %v, and shows %.80q", what, err, shown)
		}
	}
	WantText(t, "what was made again", s.Sh(describe), before)
	Write(t, bystander, "stander\n")
	WantFile(t, s.Mnt+"/other/0/log", "bystander\n")
}

func TestTopicWriterReachesANewPartitionOnlyIfItsRightsAllow(t *testing.T) {
	for name, restart := range restarts {
		t.Run(name, func(t *testing.T) {
			s := OpenToOthers(t)
			s.Sh(`cd "$MNT"; mkdir -m 1777 same other narrowed; setpriv ` + LogOwner + ` mkdir same/0 other/0 narrowed/0`)
			files := map[string]*os.File{}
			for _, path := range []string{"same/log", "same/log.kv", "other/log", "other/log.kv", "narrowed/log", "narrowed/log.kv"} {
				files[path] = Open(t, s.Mnt+"/"+path, Appending)
			}
			s.Sh(`cd "$MNT"; rmdir same/0 other/0; setpriv ` + LogOwner + ` mkdir same/0; setpriv ` + Stranger + ` mkdir other/0; chown 1003 narrowed/0/log`)
			restart(s)

			for path, file := range files {
				_, err := file.WriteString("\tline\n")
				if strings.HasPrefix(path, "other/") {
					WantErrno(t, path, err, syscall.EACCES)
				} else {
					Check(t, err)
				}
			}
			s.WantOutput(`cd "$MNT"; cat same/0/end other/0/end narrowed/0/end`, "2\n0\n2\n")
		})
	}
}

func TestNameOfWhatWasRemovedOpensNothingNew(t *testing.T) {
	s := OpenToOthers(t)
	var names []*os.File
	for _, path := range []string{"log", "log.kv", "@start.follow", "latest", "0/log", "0/ctl"} {
		names = append(names, Open(t, s.Mnt+"/t/"+path, unix.O_PATH))
	}
	s.Sh(`cd "$MNT"; echo delete-before end > t/0/ctl; rmdir t/0 t; mkdir -p t/0; echo new >> t/0/log`)
	for _, name := range names {
		flags := polling
		if strings.HasSuffix(name.Name(), "ctl") {
			flags = os.O_WRONLY
		}
		file, err := os.OpenFile(fmt.Sprint("/proc/self/fd/", name.Fd()), flags, 0)
		WantErrno(t, name.Name(), err, syscall.ESTALE)
		if err == nil {
			Check(t, file.Close())
		}
	}
}
