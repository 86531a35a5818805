package crash

import (
	"bytes"
	"context"
	"errors"
	"io"
	"testing"

	"topicfs/engine"
	"topicfs/engine/merge"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/handover/handovertest"
)

// openFile is a file of the topic events that a user has open. It is a plain value.
type openFile struct {
	name string
	want []record.Record
	// wantBytes takes the place of want in a file of batches.
	wantBytes []byte
	// restore opens it again in a later process.
	restore func(*engine.Topic) (reopened, error)
}

// reopened is an open file in the process that has restored it.
type reopened struct {
	read  func() ([]byte, error)
	close func()
}

// openWithStash opens the store as the daemon does.
func (w *world) openWithStash() {
	w.memory = handovertest.Open(w.left)
	w.open()
}

func (w *world) closeStash() {
	w.memory, w.left, w.files = nil, nil, nil
}

// withOpenFiles runs do while a user has one file of each kind open.
func (w *world) withOpenFiles(do func()) {
	w.withTopic("events", func(t *engine.Topic) error {
		c, err := w.contentsOf(t)
		if err != nil {
			return err
		}
		var files []openFile
		for _, open := range []func(topicContents) (openFile, func(), error){openView, openStream, openMerge, openTable, openBatches} {
			file, closeFile, err := open(c)
			if err != nil {
				return err
			}
			defer closeFile()
			files = append(files, file)
		}
		w.files = files
		do()
		w.files = nil
		return nil
	})
}

// fromSecondRecord is a period that leaves out some of events/0, if its dates are out of order.
func fromSecondRecord(c topicContents) record.Period {
	return record.Period{Since: c.records[0][1].Timestamp, Until: record.AllTime.Until}
}

func reopenedFile(file sizer, reader readerAt) reopened {
	return reopened{read: func() ([]byte, error) { return readWhole(file, reader) }, close: reader.Close}
}

func openView(c topicContents) (openFile, func(), error) {
	p, period := c.partitions[0], fromSecondRecord(c)
	shown, err := view.New(context.Background(), p, "kv", record.Range{From: p.Start(), To: p.End(), Period: period})
	if err != nil {
		return openFile{}, nil, err
	}
	reader, err := shown.Open()
	if err != nil {
		return openFile{}, nil, err
	}
	restore := restorerOf(shown.Saved())
	return openFile{name: "a view", want: dated(c.records[0], period), restore: restore}, reader.Close, nil
}

func openBatches(c topicContents) (openFile, func(), error) {
	p := c.partitions[0]
	shown, err := view.New(context.Background(), p, "batches", record.Offsets(p.Start(), p.End()))
	if err != nil {
		return openFile{}, nil, err
	}
	reader, err := shown.Open()
	if err != nil {
		return openFile{}, nil, err
	}
	stored, err := readWhole(shown, reader)
	if err != nil {
		reader.Close()
		return openFile{}, nil, err
	}
	return openFile{name: "a file of batches", wantBytes: stored, restore: restorerOf(shown.Saved())}, reader.Close, nil
}

func restorerOf(saved view.Saved) func(*engine.Topic) (reopened, error) {
	return func(t *engine.Topic) (reopened, error) {
		p, err := t.Partition(context.Background(), 0)
		if err != nil {
			return reopened{}, err
		}
		shown, err := view.Restore(p, saved)
		if err != nil {
			return reopened{}, err
		}
		reader, err := shown.Open()
		return reopenedFile(shown, reader), err
	}
}

const streamName = "a stream"

// openStream stops in the middle of the first record.
func openStream(c topicContents) (openFile, func(), error) {
	p := c.partitions[0]
	stream, err := view.NewStream(p, "kv", record.Offsets(p.Start(), p.End()))
	if err != nil {
		return openFile{}, nil, err
	}
	head := make([]byte, 5)
	if _, err := stream.Read(context.Background(), head); err != nil {
		stream.Close()
		return openFile{}, nil, err
	}
	saved := stream.Saved()
	restore := func(t *engine.Topic) (reopened, error) {
		p, err := t.Partition(context.Background(), 0)
		if err != nil {
			return reopened{}, err
		}
		stream, err := view.RestoreStream(p, saved)
		return reopened{read: func() ([]byte, error) { return readRest(stream, head) }, close: stream.Close}, err
	}
	return openFile{name: streamName, want: c.records[0], restore: restore}, stream.Close, nil
}

func readRest(stream *view.Stream, head []byte) ([]byte, error) {
	text, buf := append([]byte(nil), head...), make([]byte, 1000)
	for {
		n, err := stream.Read(context.Background(), buf)
		text = append(text, buf[:n]...)
		if errors.Is(err, io.EOF) {
			return text, nil
		} else if err != nil || n == 0 {
			return text, err
		}
	}
}

func reopenComposite(file view.Composite, err error) (reopened, error) {
	if err != nil {
		return reopened{}, err
	}
	reader, err := file.Open()
	if err != nil {
		return reopened{}, err
	}
	return reopenedFile(file, reader), nil
}

func openMerge(c topicContents) (openFile, func(), error) {
	period := fromSecondRecord(c)
	merged, reader, err := c.openMerge(period)
	if err != nil {
		return openFile{}, nil, err
	}
	restore := func(t *engine.Topic) (reopened, error) {
		return reopenComposite(merge.Restore(t, merged.Name(), nil))
	}
	return openFile{name: "a merge", want: c.merged(period), restore: restore}, reader.Close, nil
}

func openTable(c topicContents) (openFile, func(), error) {
	table, reader, err := c.topic.OpenTable(context.Background(), "kv", c.partitions)
	if err != nil {
		return openFile{}, nil, err
	}
	_, live := c.latest()
	restore := func(t *engine.Topic) (reopened, error) { return reopenComposite(t.RestoreTable(table.Name())) }
	return openFile{name: "a table", want: live, restore: restore}, reader.Close, nil
}

// restoreFiles does what the next worker does, and requires that each file has the bytes that it had.
// Then the user closes them.
func (w *world) restoreFiles() {
	w.log(events).unchecked = true
	w.openWithStash()
	w.withTopic("events", func(t *engine.Topic) error {
		var restored []reopened
		for _, file := range w.files {
			again, err := file.restore(t)
			if w.ok(err) {
				defer again.close()
				restored = append(restored, again)
			}
		}
		w.memory.Resumed()
		if len(restored) == len(w.files) {
			w.readRestored(restored)
		}
		w.files = nil
		return nil
	})
}

func (w *world) readRestored(restored []reopened) {
	for i, file := range w.files {
		text, err := restored[i].read()
		// If a failing disk has lost the replaced segments, a stream goes on at the next survivor, and the others fail.
		maySkip := w.failing && file.name == streamName
		switch {
		case !w.ok(err) || maySkip:
		case file.wantBytes == nil:
			w.wantLines(file.name+" that was restored", text, file.want)
		case !bytes.Equal(text, file.wantBytes):
			w.breaks("%s that was restored has other bytes", file.name)
		}
	}
}

// checkOpenFiles restores them in a world of its own, so that this one goes on as after a new mount.
func (w *world) checkOpenFiles() {
	if w.files == nil {
		return
	}
	next := w.killed(0)
	next.restoreFiles()
	next.close()
	if err := next.verdict(); err != nil {
		w.breaks("in the next worker: %w", err)
	}
	w.files, w.left = nil, nil
}

// A moment comes just before a call, and so after all that went into the stash since the call before.
// This tries the other order too: the disk has changed, and the stash has yet to hear of it.
func TestKillBeforeTheStashHearsOfAChange(t *testing.T) {
	for _, name := range []string{"cleaning under open files", "packing under open files"} {
		killBeforeTheStashHears(t, name)
	}
}

func killBeforeTheStashHears(t *testing.T, scenario string) {
	moments, err := named(scenario).steps(*firstSeed, nil)
	if err != nil {
		t.Fatal(err)
	}
	runs := 0
	for i, after := range moments[1:] {
		before := moments[i]
		haveSameFiles := before.files != nil && after.files != nil && &before.files[0] == &after.files[0]
		if !haveSameFiles {
			continue
		}
		runs++
		w := after.killed(0)
		w.left = before.left
		w.checkOpenFiles()
		if err := w.verdict(); err != nil {
			t.Fatalf("after %s: %v", before.before, err)
		}
	}
	if runs == 0 {
		t.Fatal("nothing was tried")
	}
}
