package cli

import (
	"fmt"
	"io"
	"os"
	"time"

	"topicfs/internal/monitor"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// longRun is how long a command works before it shows a bar.
const longRun = time.Second

// progress is a command's standard error: its messages, and under them a bar
// if that is a terminal and the run is long.
type progress struct {
	stderr io.Writer
	label  string
	wanted bool
	now    func() time.Time
	began  time.Time
	bar    *progressbar.ProgressBar
}

func newProgress(stderr io.Writer, label string) *progress {
	return &progress{stderr: stderr, label: label, wanted: isTerminal(stderr), now: time.Now, began: time.Now()}
}

func isTerminal(w io.Writer) bool {
	terminal := false
	if file, ok := w.(*os.File); ok {
		_ = withDescriptor(file, func(fd int) error {
			terminal = term.IsTerminal(fd)
			return nil
		})
	}
	return terminal
}

// withDescriptor calls use with the descriptor of file. It avoids File.Fd, which
// may switch a shared file to blocking.
func withDescriptor(file *os.File, use func(fd int) error) (err error) {
	conn, err := file.SyscallConn()
	if err != nil {
		return err
	}
	if closed := conn.Control(func(fd uintptr) { err = use(int(fd)) }); closed != nil {
		return closed
	}
	return err
}

func (p *progress) set(done, total int64) {
	const steps = 1000
	if !p.wanted || total <= 0 || p.bar == nil && p.now().Sub(p.began) < longRun {
		return
	}
	// A bar that has reached its end is never drawn again.
	step := min(int64(float64(done)/float64(total)*steps), steps-1)
	if p.bar == nil {
		p.bar = progressbar.NewOptions(steps,
			progressbar.OptionSetWriter(p.stderr),
			progressbar.OptionSetDescription(p.label),
			progressbar.OptionSetWidth(30),
			progressbar.OptionSetPredictTime(false),
			progressbar.OptionSetElapsedTime(false),
			progressbar.OptionThrottle(100*time.Millisecond))
	}
	_ = p.bar.Set64(step)
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}

func (p *progress) print(problem error) {
	p.clear()
	fmt.Fprintf(p.stderr, "topicfs: %s\n", monitor.ErrorText(problem))
}
