package tree_test

import (
	"bytes"
	"syscall"
	"testing"

	"topicfs/fs/tree/treetest"
	"topicfs/internal/sys/handover"
)

func TestFileWhoseSavedStateIsUnreadableGoesStaleAlone(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		config, log := f.Open("t/config", treetest.Overwrite), f.Open("t/0/log", treetest.AppendOnly)
		f.OK(f.Write(config, "retention.ms=123456"))
		f.OK(f.Write(log, "by"))
		key := config.Key(handover.FileState)
		saved := f.Options.Handover.Get(key)
		f.Options.Handover.Apply(handover.PutBytes(key, saved[:bytes.Index(saved, []byte("123456"))]))

		f.Restart()
		f.Gives(f.Write(f.Tree.OpenFile(config.ID), "\n"), syscall.ESTALE)
		f.OK(f.Write(f.Tree.OpenFile(log.ID), "stander\n"))
		f.Holds("t/0/log", "bystander\n")
	})
}

func TestFileOfAKindThatThisReleaseLacksGoesStale(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		file := f.Open("t/0/end", syscall.O_RDONLY)
		key := handover.Key{Kind: handover.Entry, ID: file.Entry().ID}
		saved := bytes.Replace(f.Options.Handover.Get(key), []byte("text"), []byte("next"), 1)
		f.Options.Handover.Apply(handover.PutBytes(key, saved))

		f.Restart()
		_, errno := f.ReadUntil(f.Context(), f.Tree.OpenFile(file.ID))
		f.Gives(errno, syscall.ESTALE)
	})
}
