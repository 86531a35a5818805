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

// progressBar shows how far a long command has come, if standard error is a terminal. The command's messages
// go through it, so that the bar does not overwrite them.
type progressBar struct {
	stderr io.Writer
	label  string
	wanted bool
	now    func() time.Time
	began  time.Time
	bar    *progressbar.ProgressBar
}

func newProgressBar(stderr io.Writer, label string) *progressBar {
	return &progressBar{stderr: stderr, label: label, wanted: isTerminal(stderr), now: time.Now, began: time.Now()}
}

// isTerminal avoids File.Fd, which may switch a file that other processes share to blocking mode.
func isTerminal(w io.Writer) (terminal bool) {
	file, _ := w.(*os.File)
	if conn, err := file.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { terminal = term.IsTerminal(int(fd)) })
	}
	return terminal
}

func (p *progressBar) set(done, total int64) {
	const steps = 1000
	if !p.wanted || total <= 0 || p.bar == nil && p.now().Sub(p.began) < longRun {
		return
	}
	// Stay short of the end, because the library never draws a finished bar again.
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

func (p *progressBar) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}

func (p *progressBar) print(problem error) {
	p.clear()
	fmt.Fprintf(p.stderr, "topicfs: %s\n", monitor.ErrorText(problem))
}
