package daemon

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"topicfs/internal/sys/failpoint"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/stall"
)

// patience returns how long a command waits for an answer. It leaves the keeper time to replace a worker that has hung.
func patience() time.Duration {
	if failpoint.IsSet(failpoint.Impatient) {
		return 3 * time.Second
	}
	return 25 * time.Second
}

// WhileAnswering runs work, which uses the mount that path is in. The work may take as long as it
// needs, but is abandoned once the mount has stopped answering. The caller must then exit.
func WhileAnswering(path string, work func() error) error {
	// The work may change the working directory. filepath.Abs would stat it, which can hang too.
	if dir, err := syscall.Getwd(); err == nil && !filepath.IsAbs(path) {
		path = dir + "/" + path
	}
	done := make(chan error, 1)
	go func() { done <- work() }()

	// Most work is over before the first question, which could keep the mount busy at an unmount.
	pause := patience() / 5
	ask := time.After(pause)
	answered := make(chan struct{}, 1)
	var giveUp <-chan time.Time
	for {
		select {
		case err := <-done:
			return err
		case <-ask:
			giveUp = time.After(patience())
			go func() {
				_ = askMount(path) // An error is an answer too.
				answered <- struct{}{}
			}()
		case <-answered:
			giveUp = nil
			ask = time.After(pause)
		case <-giveUp:
			return fault.New(syscall.ETIMEDOUT, "%s has not answered for %v; %s", fault.Printable(path), patience(), explainSilence(path))
		}
	}
}

// explainSilence says why the mount that path is in does not answer. It reads only /proc.
func explainSilence(path string) string {
	for _, worker := range processes() {
		args := strings.Split(procFile(worker, "cmdline"), "\x00")
		if len(args) < 3 || args[1] != "--worker" || !within(args[2], filepath.Clean(path)) {
			continue
		}
		var keeper int
		_, parent, _ := strings.Cut(procFile(worker, "status"), "\nPPid:")
		_, _ = fmt.Sscan(parent, &keeper)
		switch {
		case stall.Of(keeper) == stall.Stopped:
			return stoppedKeeper(keeper)
		case stall.Of(worker) != stall.Unknown:
			return fmt.Sprintf("the worker, process %d, %s; see dmesg and the daemon's log", worker, stall.Of(worker))
		}
	}
	return "see the daemon's log"
}

func stoppedKeeper(pid int) string {
	return fmt.Sprintf("the daemon has been stopped by a signal, so run kill -CONT %d", pid)
}

// AwaitAnswer returns an error if path is in a mount that has stopped answering.
func AwaitAnswer(path string) error {
	return WhileAnswering(path, func() error {
		_ = askMount(path) // An error is an answer too.
		return nil
	})
}
