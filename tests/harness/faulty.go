package harness

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"topicfs/internal/testenv"
)

// faults are edits that make a program which the product's own source cannot. It has the version
// "faulty", and takes the kernel for one before 6.18. A write of "panic" or "lethal" kills its worker
// after the records are stored, and a look-up of "panic" does too. $FAULT can make it worse, and holdSyncs slower.
var faults = []struct{ file, old, new string }{
	{"internal/cli/cli.go", "var version string", `var version = "faulty"`},
	{"fs/device/protocol.go", "return c.write(notice(fuse.NOTIFY_PRUNE, body)) == nil", "return body == nil"},
	{"fs/tree/handle_append.go", "	h.replaced = len(", `	if string(w.Data) == "panic\n" { panic("planted") }
	if string(w.Data) == "lethal\n" { _ = syscall.Kill(syscall.Getpid(), syscall.SIGKILL); select {} }
	h.replaced = len(`},
	{"engine/segment_append.go", "	if err := f.Sync(); err != nil {", `	if syncs, err := s.home.disk.OpenFile(s.home.dataDir+"/../syncs", 1); err == nil { // it is open for writing
		info, _ := s.home.disk.Stat(s.home.dataDir + "/../syncs")
		_, _ = syncs.WriteAt([]byte("\n"), info.Size())
		for _ = syncs.Close(); err == nil; time.Sleep(time.Millisecond) { _, err = s.home.disk.Stat(s.home.dataDir + "/../hold") }
	}
	if err := f.Sync(); err != nil {`},
	{"fs/raw.go", "	e, attr, errno := r.tree.Lookup(", `	if name == "panic" { panic("planted") }
	e, attr, errno := r.tree.Lookup(`},
	{"internal/daemon/keeper/state.go", "version != stash.Version", `(version != stash.Version || os.Getenv("FAULT") == "version")`},
	{"internal/daemon/worker.go", "	if !w.link.Opened() {", `	if os.Getenv("FAULT") == "start" { return errors.New("a planted failure") }
	if !w.link.Opened() {`},
}

var faulty struct {
	sync.Once
	err error
}

func FaultyBinary(t testing.TB) string {
	t.Helper()
	root, dir := testenv.Root(t), filepath.Join(BinDir, "faulty")
	faulty.Do(func() {
		Check(t, os.Mkdir(dir, 0o755))
		replace := map[string]string{}
		for i, fault := range faults {
			source := ReadFile(t, filepath.Join(root, fault.file))
			if strings.Count(source, fault.old) != 1 {
				faulty.err = fmt.Errorf("%s does not have %q once", fault.file, fault.old)
				return
			}
			replace[filepath.Join(root, fault.file)] = fmt.Sprintf("%s/%d.go", dir, i)
			Check(t, os.WriteFile(fmt.Sprintf("%s/%d.go", dir, i), []byte(strings.Replace(source, fault.old, fault.new, 1)), 0o644))
		}
		overlay, err := json.Marshal(map[string]any{"Replace": replace})
		Check(t, err)
		Check(t, os.WriteFile(dir+"/overlay.json", overlay, 0o644))
		command := exec.Command("go", "build", "-C", root, "-buildvcs=false", fmt.Sprint("-race=", testenv.Race), "-overlay", dir+"/overlay.json", "-o", dir+"/topicfs", ".")
		if output, err := command.CombinedOutput(); err != nil {
			faulty.err = fmt.Errorf("go build: %w\n%s", err, output)
		}
	})
	Check(t, faulty.err)
	return dir + "/topicfs"
}

// Installed makes a site whose daemon runs from the link $WORK/bin/topicfs, and mounts it.
func Installed(t *testing.T, program string) *Site {
	t.Helper()
	s := NewSite(t)
	s.Sh(`mkdir bin; ln -s "$1" bin/topicfs`, program)
	env := s.Env
	s.Env = append(s.Env, "PATH="+s.Dir+"/bin:"+os.Getenv("PATH"))
	s.Mount()
	s.Env = env
	Check(t, os.MkdirAll(s.Partition, 0o777))
	return s
}
