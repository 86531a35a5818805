package driver

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	. "topicfs/tests/harness"
)

// Driver is a client's running program.
type Driver struct {
	t         testing.TB
	process   *os.Process
	commands  io.Writer
	pipe      *os.File
	answers   *bufio.Reader
	consumed  []string // what polls have brought since the last WantConsumed
	mayRepeat bool
	ignored   []string // records that polls drop
}

// Start runs the client against a broker, until the test ends.
func (c Client) Start(t testing.TB, b *Broker) *Driver {
	t.Helper()
	OtherPeoplesPrograms(t)
	command := b.Command(`exec "$@"`, slices.Concat(c.command(t), []string{b.Brokers}, c.settings)...)
	commands, err := command.StdinPipe()
	Check(t, err)
	answers, output, err := os.Pipe()
	Check(t, err)
	defer output.Close()
	t.Cleanup(func() { _ = answers.Close() })
	command.Stdout = output
	RunBeside(t, c.Name, command)
	return &Driver{t: t, process: command.Process, commands: commands, pipe: answers, answers: bufio.NewReader(answers)}
}

// Do gives a command, which must succeed, and returns the words of the answer.
func (d *Driver) Do(command string, words ...string) []string {
	d.t.Helper()
	line := strings.Join(append([]string{command}, words...), " ")
	if _, err := fmt.Fprintln(d.commands, line); err != nil {
		d.t.Fatalf("the client ended before %.100q: %v", line, err)
	}
	Check(d.t, d.pipe.SetReadDeadline(time.Now().Add(Patience)))
	answer, err := d.answers.ReadString('\n')
	answer, ok := strings.CutPrefix(answer, "ok")
	if err != nil || !ok {
		d.t.Fatalf("the client failed at %.100q: %v %s", line, err, answer)
	}
	return strings.Fields(answer)
}

// PollUntil keeps the consumer going until done returns true. Some clients commit or rejoin only while they poll.
func (d *Driver) PollUntil(what string, done func() bool) {
	d.t.Helper()
	Await(d.t, what, func() bool {
		for _, record := range d.Do("poll") {
			if slices.Contains(d.ignored, record) {
				continue
			}
			d.consumed = append(d.consumed, record)
			if d.mayRepeat {
				d.ignored = append(d.ignored, record)
			}
		}
		return done()
	})
}

// WantConsumed checks that these are the records which the consumer has got since the last check: each
// once, and each partition's in order.
func (d *Driver) WantConsumed(want []string) {
	d.t.Helper()
	want = byPartition(want)
	defer func() {
		got := byPartition(d.consumed)
		d.consumed = nil
		if !slices.Equal(got, want) {
			d.t.Fatalf("the consumer got %d records, want %d, each once and in order\nmissing: %.40q\n    got: %.40q", len(got), len(want), Without(want, got), got)
		}
	}()
	d.PollUntil("the consumer's records", func() bool {
		return len(d.consumed) >= len(want)
	})
}

// byPartition brings each partition's records together, and keeps their order.
func byPartition(records []string) []string {
	return slices.SortedStableFunc(slices.Values(records), func(a, b string) int {
		return slices.Compare(strings.Split(a, "/")[:2], strings.Split(b, "/")[:2])
	})
}

// AllowRepeats has later polls drop a record that an earlier one of them has brought.
func (d *Driver) AllowRepeats() { d.mayRepeat = true }

// Pause stops the program, so that it sees nothing of what the broker goes through until Resume.
func (d *Driver) Pause()  { Check(d.t, d.process.Signal(syscall.SIGSTOP)) }
func (d *Driver) Resume() { Check(d.t, d.process.Signal(syscall.SIGCONT)) }

// In returns the same program, whose failures now go to a subtest.
func (d *Driver) In(t testing.TB) *Driver {
	inner := *d
	inner.t = t
	return &inner
}
