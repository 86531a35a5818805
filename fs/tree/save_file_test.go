package tree

import (
	"bytes"
	"log/slog"
	"syscall"
	"testing"

	"topicfs/internal/daemon/stash"
	"topicfs/internal/monitor"
	"topicfs/internal/sys/handover"
)

func TestFileWhoseSavedStateIsUnreadableGoesStaleAlone(t *testing.T) {
	withTree(t, func(f *front) {
		files, err := stash.NewFiles()
		if err != nil {
			f.Fatal(err)
		}
		kept, err := stash.Open(files)
		if err != nil {
			f.Fatal(err)
		}
		f.tree.stash = kept
		config, log := f.open("t/config", overwrite), f.open("t/0/log", appendOnly)
		f.ok(f.write(config, "retention.ms=123456"))
		f.ok(f.write(log, "by"))
		saved := kept.Get(config.key(handover.File))
		kept.Apply(handover.PutBytes(config.key(handover.File), saved[:bytes.Index(saved, []byte("123456"))]))

		next := New(f.tree.store, Options{Backend: f.tree.backend, Journal: monitor.NewJournal(slog.New(slog.DiscardHandler), handover.Nowhere{}), Logger: slog.New(slog.DiscardHandler), Stash: kept})
		next.Restore(func(uint64) bool { return false }, func(*Entry) {})
		f.gives(f.write(next.OpenFile(config.ID), "\n"), syscall.ESTALE)
		f.ok(f.write(next.OpenFile(log.ID), "stander\n"))
		f.holds("t/0/log", "bystander\n")
	})
}
