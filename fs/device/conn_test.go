package device

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"topicfs/fs/device/devicetest"
	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/handover/handovertest"
)

// worker is a connection whose handler is the test. The handler passes each WRITE, READ and RELEASE
// to handle, and answers a WRITE with its size.
type worker struct {
	fuse.RawFileSystem
	*Conn
	t      *testing.T
	kernel *devicetest.Kernel
	stash  *handovertest.Memory
	handle func(*Request)
}

func (w *worker) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	w.handle(w.Request(in.Unique))
	return uint32(len(data)), fuse.OK
}

func (w *worker) Read(_ <-chan struct{}, in *fuse.ReadIn, _ []byte) (fuse.ReadResult, fuse.Status) {
	r := w.Request(in.Unique)
	if r.Err() != nil {
		return nil, fuse.EINTR
	}
	w.handle(r)
	return nil, fuse.OK
}

func (w *worker) Release(_ <-chan struct{}, in *fuse.ReleaseIn) { w.handle(w.Request(in.Unique)) }

// Poll returns the poller in place of events, so that a test can see it.
func (*worker) Poll(_, poller uint64) (uint32, fuse.Status) { return uint32(poller), fuse.OK }

func (*worker) Refuse(*fuse.InHeader) fuse.Status { return fuse.EPERM }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// openWorker returns a worker that does not serve yet. It gets a copy of what the last worker's
// intake and stash hold now, so whatever that one does later is lost, as if it had died.
func openWorker(t *testing.T, kernel *devicetest.Kernel, last *worker, afterCrash bool) *worker {
	t.Helper()
	intake, err := NewIntake()
	check(t, err)
	defer unix.Close(intake)
	var left handovertest.Contents
	if last != nil {
		last.draining.Lock()
		defer last.draining.Unlock()
		left = last.stash.Contents()
		for slot := range slots {
			_, err := unix.Pwrite(intake, last.intake.bytes(slot)[:4*smallMessage], int64(slot*slotSize))
			check(t, err)
		}
	}
	w := &worker{RawFileSystem: fuse.NewDefaultRawFileSystem(), t: t, kernel: kernel, stash: handovertest.Open(left)}
	w.Conn, err = Open(Options{Device: kernel.Device, Intake: intake, Stash: w.stash, AfterCrash: afterCrash}, slog.New(slog.DiscardHandler))
	check(t, err)
	return w
}

func (w *worker) serve(handle func(*Request)) *worker {
	w.handle = handle
	w.Serve(w)
	return w
}

func firstWorker(t *testing.T, handle func(*Request)) *worker {
	kernel := devicetest.New(t)
	kernel.SendInit()
	return openWorker(t, kernel, nil, false).serve(handle)
}

func (w *worker) crash(handle func(*Request)) *worker {
	return openWorker(w.t, w.kernel.Next(), w, true).serve(handle)
}

func (w *worker) reload(handle func(*Request)) *worker {
	return openWorker(w.t, w.kernel.Next(), w, false).serve(handle)
}

func (w *worker) sendWrite(size int) uint64 {
	return w.kernel.Send(devicetest.Write, 2, fuse.WriteIn{Size: uint32(size)}, strings.Repeat("x", size))
}

func (w *worker) sendRead() uint64 {
	return w.kernel.Send(devicetest.Read, 2, fuse.ReadIn{Size: 8192}, "")
}

func (w *worker) sendRelease() uint64 {
	return w.kernel.Send(devicetest.Release, 2, fuse.ReleaseIn{}, "")
}

func (w *worker) wantWritten(id uint64, size int) {
	w.t.Helper()
	if got := devicetest.Body[fuse.WriteOut](w.t, w.kernel.Await(id)).Size; int(got) != size {
		w.t.Errorf("write %d took %d bytes, want %d", id, got, size)
	}
}

func (w *worker) wantReply(id uint64, errno syscall.Errno, body string) {
	w.t.Helper()
	if got := w.kernel.Await(id); got.Errno() != errno || string(got.Body) != body {
		w.t.Errorf("request %d got %.40q and errno %d, want %.40q and errno %d", id, got.Body, got.Errno(), body, errno)
	}
}

func succeed(*Request) {}

// hang returns a handler that passes each request to seen, and then never returns.
func hang(seen chan<- *Request) func(*Request) {
	return func(r *Request) {
		r.Yield()
		seen <- r
		select {}
	}
}

// awaitParked returns once the handler that has seen r has returned, and r is parked.
func (w *worker) awaitParked(r *Request) {
	for parked := false; !parked; {
		w.kernel.Call(devicetest.StatFs, 1, fuse.InHeader{}, "")
		w.mu.Lock()
		parked = r.parked
		w.mu.Unlock()
	}
}

func TestLaterWorkersKnowTheAgreedSizeOfWrite(t *testing.T) {
	first := firstWorker(t, succeed)
	for _, w := range []*worker{first, first.crash(succeed)} {
		if w.MaxWrite() != maxRequest || !w.MayBeCut(maxRequest-100) || w.MayBeCut(maxRequest/4) {
			t.Errorf("writes have up to %d bytes, or the wrong ones count as cut", w.MaxWrite())
		}
	}
}

// There are more requests than slots, and of both sizes, so some lie in the intake and some in the stash.
func TestNextWorkerAnswersEveryUnansweredRequest(t *testing.T) {
	seen := make(chan *Request)
	w := firstWorker(t, hang(seen))
	sizes := map[uint64]int{}
	for i := range 3 * slots {
		size := 1 + i + i%2*smallMessage
		sizes[w.sendWrite(size)] = size
		<-seen
	}
	next := w.crash(succeed)
	for id, size := range sizes {
		if !next.IsOrphan(id) {
			t.Errorf("write %d is no orphan", id)
		}
		next.wantWritten(id, size)
	}
	fresh := next.sendWrite(1)
	if next.IsOrphan(fresh) {
		t.Error("a new request is an orphan")
	}
}

func TestRequestThatTheKernelNoLongerAwaitsIsNotRepeated(t *testing.T) {
	seen := make(chan *Request)
	w := firstWorker(t, hang(seen))
	for range 2 * smallSlots {
		w.sendWrite(1)
		<-seen
	}
	kernel := w.kernel.Next()
	kernel.RefuseReplies()
	next := openWorker(t, kernel, w, true)
	if len(next.orphans) > 0 || len(next.stash.Keys(handover.Request)) > 0 {
		t.Errorf("there are %d orphans, and the stash has %v", len(next.orphans), next.stash.Keys(handover.Request))
	}
}

func TestWriteThatKeepsKillingWorkersIsRefused(t *testing.T) {
	seen := make(chan *Request, 1)
	w := firstWorker(t, hang(seen))
	id := w.sendWrite(1)
	<-seen
	for crashes := 1; crashes <= fatalCrashes; crashes++ {
		w = w.reload(hang(seen)) // A reload does not count against the request.
		<-seen
		w = w.crash(hang(seen))
		if r := <-seen; r.Fatal() != (crashes == fatalCrashes) {
			t.Fatalf("after %d crashes, Fatal is %t", crashes, r.Fatal())
		}
	}
	w.crash(succeed).wantReply(id, syscall.EPERM, "")
}

func TestParkedReadIsNotBlamedForCrashes(t *testing.T) {
	seen := make(chan *Request, 1)
	park := func(r *Request) {
		r.Park()
		seen <- r
	}
	w := firstWorker(t, park)
	id := w.sendRead()
	w.awaitParked(<-seen)
	for range 2 * fatalCrashes {
		w = w.crash(park)
		w.awaitParked(<-seen)
	}
	w.crash(func(r *Request) { r.Send(&Payload{Bytes: []byte("late")}) }).wantReply(id, 0, "late")
}

func TestRetryThatComesBeforeTheRequestIsParkedIsNotLost(t *testing.T) {
	calls := 0
	w := firstWorker(t, func(r *Request) {
		calls++
		if calls == 1 {
			r.Park()
			r.Retry()
		} else {
			r.Send(&Payload{Bytes: []byte("again")})
		}
	})
	w.wantReply(w.sendRead(), 0, "again")
}

func TestSignalEndsAParkedRead(t *testing.T) {
	w := firstWorker(t, (*Request).Park)
	id := w.sendRead()
	w.kernel.Send(devicetest.Interrupt, 0, fuse.InterruptIn{Unique: id}, "")
	w.wantReply(id, syscall.EINTR, "")
}

func TestUnmountCancelsWhatIsUnderWay(t *testing.T) {
	seen := make(chan *Request)
	w := firstWorker(t, hang(seen))
	w.sendWrite(1)
	r := <-seen
	w.kernel.Unmount()
	<-w.Ended()
	<-r.Done()
}

func TestHandlerHearsOfWaitingReleasesBeforeOtherRequests(t *testing.T) {
	kernel := devicetest.New(t)
	kernel.SendInit()
	w := openWorker(t, kernel, nil, false)
	write := w.sendWrite(1)
	want := []uint64{w.sendRelease(), w.sendRelease(), write}
	seen := make(chan uint64, len(want))
	w.serve(func(r *Request) { seen <- r.id })
	if got := []uint64{<-seen, <-seen, <-seen}; !slices.Equal(got, want) {
		t.Errorf("the handler got %v, want %v", got, want)
	}
}

func TestWorkOfAnAnsweredReleaseGoesToTheNextWorker(t *testing.T) {
	w := firstWorker(t, func(r *Request) { r.AfterReply(func() { select {} }, true) })
	id := w.sendRelease()
	w.wantReply(id, 0, "")
	kernel := w.kernel.Next()
	kernel.RefuseReplies()
	done := make(chan uint64, 1)
	openWorker(t, kernel, w, true).serve(func(r *Request) { r.AfterReply(func() { done <- r.id }, true) })
	if got := <-done; got != id {
		t.Errorf("the work was of request %d, want %d", got, id)
	}
}

func TestPayloadInAFileIsSentWithOrWithoutAFreePipe(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, []byte("0123456789"), 0o600))
	file, err := os.Open(path)
	check(t, err)
	defer file.Close()
	fd := int(file.Fd())
	payloads := make(chan *Payload, 1)
	w := firstWorker(t, func(r *Request) { r.Send(<-payloads) })
	try := func(p Payload, errno syscall.Errno, want string) {
		t.Helper()
		done := make(chan struct{})
		p.Done = func() { close(done) }
		payloads <- &p
		w.wantReply(w.sendRead(), errno, want)
		<-done
	}
	for _, exhausted := range []bool{false, true} {
		pipe, err := w.NewPipe()
		check(t, err)
		for _, position := range []int64{8, 0} {
			_, err := pipe.Load(fd, position, 2)
			check(t, err)
		}
		for err = nil; exhausted && err == nil; {
			_, err = w.NewPipe()
		}
		try(Payload{Size: 3, InFile: true, Fd: fd, Position: 4}, 0, "456")
		try(Payload{Size: 3, InFile: true, Fd: fd, Position: 9}, syscall.EIO, "")
		try(Payload{Size: 4, Pipe: pipe}, 0, "8901")
	}
}

func TestPollerIsPassedOnOnlyIfTheKernelWantsToBeWoken(t *testing.T) {
	w := firstWorker(t, succeed)
	for flags, want := range map[uint32]uint32{0: 0, fuse.FUSE_POLL_SCHEDULE_NOTIFY: 7} {
		reply := w.kernel.Call(devicetest.Poll, 2, pollIn{Poller: 7, Flags: flags}, "")
		if got := devicetest.Body[uint32](t, reply); got != want {
			t.Errorf("with the flags %d the handler got the poller %d, want %d", flags, got, want)
		}
	}
}
