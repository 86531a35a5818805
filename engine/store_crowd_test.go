package engine_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	. "topicfs/engine/enginetest"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/vfs"
)

func setOwners(r *Rig, from, to int) {
	for number := from; number < to; number++ {
		Must(r.T, r.Store.SetAccess(fmt.Sprint("events/", number, "/log"), datadir.Access{UID: new(uint32(number))}))
	}
}

func wantOwners(r *Rig, count int) {
	for number := range count {
		WantEqual(r.T, "an owner", *r.Store.Access(fmt.Sprint("events/", number, "/log")).UID, uint32(number))
	}
}

func TestOwnersAreAddedToALargeTopicFileUntilACleanStop(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	read := func(name string) string { return string(r.ReadFile(filepath.Join(r.Dir, name))) }
	setOwners(r, 0, 10)
	WantEqual(t, "the version with few owners", read(datadir.VersionFile), datadir.Version)

	setOwners(r, 10, 500)
	before := read("events.topic")
	setOwners(r, 500, 501)
	added, isAdded := strings.CutPrefix(read("events.topic"), before)
	if !isAdded || len(added) > 100 {
		t.Fatalf("one change has written %d bytes", len(added))
	}
	WantEqual(t, "the version", read(datadir.VersionFile), datadir.VersionUntidy)

	r.NowAndAfterRestarts(func() { wantOwners(r, 501) })
	WantEqual(t, "the version after a clean stop", read(datadir.VersionFile), datadir.Version)
	Must(t, datadir.ReadEnvelope(vfs.OS{}, filepath.Join(r.Dir, "events.topic"), new(datadir.TopicFile)))
}

func TestDamageAmongAddedOwnersIsNotPassedOver(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	setOwners(r, 0, 500)
	r.Kill()
	WantEqual(t, "damage", r.Problems(), "")
	r.EditFile(filepath.Join(r.Dir, "events.topic"), func(data []byte) []byte {
		return []byte(strings.Replace(string(data), `"uid":498`, `"uid":499`, 1))
	})
	if !strings.Contains(r.Problems(), "events.topic") {
		t.Error("verify has not found it")
	}
	r.Start()
	r.WantReport("settings are lost")
	WantEqual(t, "the topic's mode", *r.Store.Access("events").Mode, uint32(syscall.S_IRWXU))
}

func TestManyStartsShareAWriteOfTheCheckpoint(t *testing.T) {
	t.Parallel()
	const partitions = 260
	r := NewRig(t, nil)
	wantListed := func(count int) {
		t.Helper()
		starts, err := datadir.ReadCheckpoint(vfs.OS{}, filepath.Join(r.Dir, datadir.StartCheckpoint))
		Must(t, err)
		WantEqual(t, "the starts in the checkpoint", len(starts), count)
	}
	cut := func(number int) {
		p := r.AddPartition(r.Topic, number)
		r.AppendTo(p, "k=a k=b")
		Must(t, p.DeleteBefore(1))
	}
	for number := 1; number <= partitions; number++ {
		cut(number)
	}
	wantListed(256)
	r.Clock.Advance(time.Second)
	wantListed(partitions)
	cut(partitions + 1)
	r.Kill()
	r.Start()
	wantListed(partitions + 1)
	cut(partitions + 2)
	Must(t, r.Topic.LoadedPartition(partitions+2).DeleteBefore(2))
	Must(t, r.Topic.LoadedPartition(partitions+1).DeleteBefore(2))
	Must(t, r.Topic.RemovePartition(partitions+1))
	wantListed(partitions)
	cut(partitions + 3)
	r.Stop()
	wantListed(partitions + 1)
}
