package keeper

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"topicfs/internal/sys/handover"
)

// The tests run their own program as a small daemon that has no mount. A socket to the test stands
// in for the FUSE device, and the worker carries out the commands that come through it.

const (
	// daemonVariable makes the program a keeper. It holds the directory of the daemon's lock.
	daemonVariable = "KEEPER_TEST_DAEMON"
	// failureVariable names the step that is to fail: check, open or mount.
	failureVariable = "KEEPER_TEST_FAILURE"
	testSocket      = 3
)

func TestMain(m *testing.M) {
	config := new(testConfig)
	switch {
	case IsWorker():
		link := Connect(config, config)
		link.Exit(config.work(link))
	case os.Getenv(HelperVariable) != "":
		return
	case IsReloaded():
		k, err := Inherit(config)
		if err == nil {
			fmt.Println("resumed")
			err = k.Resume(config)
		}
		exit(err)
	case os.Getenv(daemonVariable) != "":
		config.Dir = os.Getenv(daemonVariable)
		k, err := New(config, "nowhere")
		if err == nil {
			err = k.Run(config)
		}
		exit(err)
	}
	m.Run()
}

func exit(err error) {
	fmt.Println("result:", err)
	os.Exit(0)
}

func failAt(step string) error {
	if os.Getenv(failureVariable) == step {
		return errors.New("cannot " + step)
	}
	return nil
}

// testConfig is also the daemon's Host and its Work.
type testConfig struct {
	Dir     string `cbor:"dir,omitempty"`
	Setting string `cbor:"setting,omitempty"`
}

func (*testConfig) Log() (io.Writer, *slog.Logger) { return os.Stdout, slog.New(slog.DiscardHandler) }

func (*testConfig) Mount() (int, error) { return testSocket, failAt("mount") }
func (*testConfig) Check(bool) error    { return failAt("check") }
func (*testConfig) Abort()              {}

func (*testConfig) Ready() error {
	_, err := fmt.Println("ready")
	return err
}

func (*testConfig) Detach() error {
	_, err := fmt.Println("detached")
	return err
}

func (c *testConfig) Amend(change string, listener int) (Amendment, error) {
	if change == "bad" {
		return Amendment{}, errors.New("that is no setting")
	}
	old := c.Setting
	c.Setting = change
	return Amendment{Listener: listener, End: func(isKept bool) {
		if !isKept {
			c.Setting = old
		}
	}}, nil
}

// commandKey holds the command that is under way, which a worker leaves to the next if it retires.
var commandKey = handover.Key{Kind: handover.Request}

func (c *testConfig) work(link *Link) error {
	if _, err := link.Disk().Lock(c.Dir + "/lock"); err != nil {
		return err
	}
	if err := failAt("open"); err != nil {
		return err
	}
	if !link.Opened() {
		fmt.Println("closed the store")
		return nil
	}
	link.Restored()
	link.Serving(func() {})
	go c.serve(link)
	<-link.Stopping()
	if err := link.Detach(); err != nil {
		return err
	}
	return errors.New("stopped")
}

func (c *testConfig) serve(link *Link) {
	device := link.Device().Device
	for buffer := make([]byte, 100); ; {
		if link.Stash().Get(commandKey) == nil {
			size, _ := unix.Read(device, buffer)
			if size <= 0 {
				return
			}
			link.Stash().Apply(handover.PutBytes(commandKey, buffer[:size]))
		}
		answer := c.run(link, string(link.Stash().Get(commandKey)))
		link.Stash().Apply(handover.Delete(commandKey))
		_, _ = unix.Write(device, []byte(answer))
	}
}

func (c *testConfig) run(link *Link, command string) string {
	name, argument, _ := strings.Cut(command, " ")
	switch name {
	case "pid":
		return fmt.Sprint(os.Getpid())
	case "reload": // The argument is the request's id, and then any change.
		var request uint64
		var change string
		_, _ = fmt.Sscan(argument, &request, &change)
		return fmt.Sprint(link.Reload(request, change))
	case "notify":
		link.Device().Forward([]byte(argument))
		return argument
	}
	return fmt.Sprintf("first=%t restarts=%d death=%v setting=%q", link.First(), link.Restarts(), link.Death(), c.Setting)
}
