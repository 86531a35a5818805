package crashfs

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"topicfs/internal/sys/vfs"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func sectors(letters string) (data []byte) {
	for _, letter := range letters {
		data = append(data, strings.Repeat(string(letter), sectorSize)...)
	}
	return data
}

// describe gives each file's name, and a letter for each of its sectors.
func describe(t *testing.T, d *Disk) string {
	entries, err := d.ReadDir("/")
	must(t, err)
	var files []string
	for _, e := range entries {
		data, err := vfs.ReadFile(d, "/"+e.Name())
		must(t, err)
		files = append(files, fmt.Sprintf("%s=%s", e.Name(), slices.Compact(data)))
	}
	return strings.ReplaceAll(strings.Join(files, " "), "\x00", "0")
}

func wantOutcomes(t *testing.T, d *Disk, want ...string) {
	t.Helper()
	seen, random := map[string]bool{}, rand.New(rand.NewPCG(1, 2))
	for range 200 {
		seen[describe(t, d.PowerCut(random, 0.5))] = true
	}
	if got := slices.Sorted(maps.Keys(seen)); !slices.Equal(got, want) {
		t.Fatalf("power cuts leave %q, want %q", got, want)
	}
}

// withFile returns a disk whose synced file f holds the sectors a and b.
func withFile(t *testing.T) (*Disk, vfs.File) {
	d := New(time.Now)
	must(t, vfs.WriteFile(d, "/f", sectors("ab")), d.SyncDir("/"))
	f, err := d.OpenFile("/f", os.O_RDWR)
	must(t, err)
	return d, f
}

func TestUnsyncedSectorsAreLostInAnyOrder(t *testing.T) {
	d, f := withFile(t)
	_, err := f.WriteAt(sectors("XY"), sectorSize)
	must(t, err)
	wantOutcomes(t, d.Clone(), "f=aX", "f=aX0", "f=aXY", "f=ab", "f=ab0", "f=abY")
	must(t, f.Sync())
	wantOutcomes(t, d, "f=aXY")
}

func TestUnsyncedNamesAreLostInAnyOrder(t *testing.T) {
	d, _ := withFile(t)
	must(t, vfs.WriteFile(d, "/g", sectors("c")), d.Rename("/f", "/h"))
	wantOutcomes(t, d, "f=ab", "f=ab g=c", "g=c h=ab", "h=ab")
	must(t, d.SyncDir("/"), d.Rename("/g", "/h"))
	wantOutcomes(t, d, "g=c h=ab", "h=c")
}

func TestASecondSyncDoesNotMakeUpForAFailedOne(t *testing.T) {
	d, f := withFile(t)
	_, err := f.WriteAt(sectors("X"), 0)
	d.Before = func(Call) error { return syscall.EIO }
	if err := f.Sync(); !errors.Is(err, syscall.EIO) {
		t.Fatalf("the sync gives %v", err)
	}
	d.Before = nil
	must(t, err, f.Sync())
	wantOutcomes(t, d, "f=ab")
	cached := describe(t, d)
	vfs.DropCleanPages(f, 0)
	if stored := describe(t, d); cached != "f=Xb" || stored != "f=ab" {
		t.Fatalf("reads show %s, and then %s", cached, stored)
	}
}

func TestHandlesAreCounted(t *testing.T) {
	d, f := withFile(t)
	m, err := f.Map(1)
	must(t, err)
	before := d.Handles()
	if must(t, f.Close(), m.Close()); before != 2 || d.Handles() != 0 {
		t.Fatalf("%d handles, and %d once closed", before, d.Handles())
	}
}
