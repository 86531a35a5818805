package harness

import (
	"os"
	"regexp"
	"strings"

	"topicfs/internal/testenv"
)

// WantOutput checks that a script succeeds and prints exactly what is wanted.
func (s *Site) WantOutput(script, want string) {
	s.T.Helper()
	WantText(s.T, script, s.Sh("set -o pipefail; "+script), want)
}

// WantFailure checks that a script exits with the status and mentions the cause. It returns what was printed.
func (s *Site) WantFailure(script string, status int, cause string) string {
	s.T.Helper()
	command := s.Command(script)
	output, _ := command.CombinedOutput()
	if got := command.ProcessState.ExitCode(); got != status || !strings.Contains(string(output), cause) {
		s.T.Errorf("%s gave status %d and %q, want %d and %q", script, got, output, status, cause)
	}
	return string(output)
}

// Follow runs a script until the test ends. The function that it returns waits until the script
// has printed as much as is wanted, and then compares the two.
func (s *Site) Follow(script string) (awaitOutput func(want string)) {
	output, err := os.CreateTemp(s.Dir, "followed")
	Check(s.T, err)
	defer output.Close()
	command := s.Command("exec " + script)
	command.Stdout = output
	Check(s.T, command.Start())
	s.T.Cleanup(func() { _, _ = command.Process.Kill(), command.Wait() })
	return func(want string) {
		s.T.Helper()
		Await(s.T, script, func() bool { return len(ReadFile(s.T, output.Name())) >= len(want) })
		WantText(s.T, script, ReadFile(s.T, output.Name()), want)
	}
}

// Recipe returns the shell blocks under a heading of docs/recipes.md, with the site's mount in place of /srv/topics.
func (s *Site) Recipe(heading string, count int) []string {
	s.T.Helper()
	blocks := s.DocBlocks("recipes.md", heading, count)
	for i, block := range blocks {
		blocks[i] = "cd $MNT\n" + strings.ReplaceAll(block, "/srv/topics", s.Mnt)
	}
	return blocks
}

// DocBlocks returns the shell blocks under a heading of a page in docs. There must be count of them.
func (s *Site) DocBlocks(page, heading string, count int) (blocks []string) {
	s.T.Helper()
	_, section, _ := strings.Cut(ReadFile(s.T, testenv.Root(s.T)+"/docs/"+page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, match[1])
	}
	if len(blocks) != count {
		s.T.Fatalf("%q in %s has %d shell blocks, want %d", heading, page, len(blocks), count)
	}
	return blocks
}

// InNamespace is the start of a script for `unshare -m`. It makes a /dev of its own, so that the rest
// can change FUSE's device and helper without touching the machine's.
const InNamespace = `
chmod 755 "$WORK" "$WORK/.."
mkdir home; chown 65534:65534 home
mount -t tmpfs -o mode=755 dev /dev
mknod -m 666 /dev/null c 1 3
mknod -m 666 /dev/fuse c 10 229
export MNT=$HOME/mnt
as_user() { setpriv --reuid 65534 --regid 65534 --clear-groups bash -euc "$1"; }
hide_fusermount() {
	for path in $(type -ap fusermount3 fusermount); do mount --bind /dev/null "$path"; done
}
trap 'umount -l "$MNT" 2> /dev/null || true' EXIT
`
