package datadir

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"topicfs/internal/sys/vfs"
	"topicfs/internal/sys/vfs/crashfs"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// diskWith returns a disk with the given files under /data. "NAME=TEXT" gives a file its content.
func diskWith(t *testing.T, files ...string) *crashfs.Disk {
	t.Helper()
	disk := crashfs.New(func() time.Time { return time.Unix(1e9, 0) })
	check(t, MakeDir(disk, "/data"))
	for _, file := range files {
		name, text, _ := strings.Cut(file, "=")
		path := filepath.Join("/data", name)
		check(t, MakeDir(disk, filepath.Dir(path)))
		check(t, vfs.WriteFile(disk, path, []byte(text)))
	}
	return disk
}

func wantNames(t *testing.T, disk vfs.FS, dir string, want ...string) {
	t.Helper()
	entries, err := disk.ReadDir(dir)
	check(t, err)
	var names []string
	for _, e := range entries {
		names = append(names, e.Name())
	}
	if !slices.Equal(names, want) {
		t.Errorf("%s has %q, want %q", dir, names, want)
	}
}

func TestPartitionDirHasOnlyOneSpelling(t *testing.T) {
	for _, name := range []string{"orders-0", "a-1-12", "a.b_c--2147483647"} {
		if topic, number, ok := ParsePartitionDirName(name); !ok || PartitionDirName(topic, number) != name {
			t.Errorf("%q gives %q, %d, %v", name, topic, number, ok)
		}
	}
	for _, name := range []string{"orders", "orders-", "-0", ".a-0", "a b-0", "a-01", "a-+1", "a-2147483648", RemovedDir, strings.Repeat("a", 250) + "-0"} {
		if _, _, ok := ParsePartitionDirName(name); ok {
			t.Errorf("%q passes for a partition", name)
		}
	}
}

func TestAliasedFileNeverPassesForALiveOne(t *testing.T) {
	for alias, want := range map[int64]string{0: ".log", 3: ".3.log.deleted"} {
		name := FileName(42, alias, LogSuffix)
		if base, suffix, ok := ParseSegmentName(name); name != "00000000000000000042"+want || !ok || base != 42 || suffix != want {
			t.Errorf("%q gives %d, %q, %v", name, base, suffix, ok)
		}
	}
	for _, name := range []string{"42.log", SegmentName(42), "99999999999999999999.log", "-0000000000000000042.log"} {
		if _, _, ok := ParseSegmentName(name); ok {
			t.Errorf("%q passes for a segment's file", name)
		}
	}
}

func TestEnvelopeIsLostIfAnyByteChanges(t *testing.T) {
	sound := Envelope(map[string]int{"a": 1}, 32)
	var got map[string]int
	check(t, ReadEnvelope(diskWith(t, "f="+string(sound)), "/data/f", &got))
	if len(sound) != 32 || got["a"] != 1 {
		t.Fatalf("%q gives %v", sound, got)
	}
	for i := range sound {
		flipped := bytes.Clone(sound)
		flipped[i] ^= 1
		for _, garbled := range [][]byte{flipped, sound[:i]} {
			if err := ReadEnvelope(diskWith(t, "f="+string(garbled)), "/data/f", &got); !IsLost(err) {
				t.Errorf("%q gives %v", garbled, err)
			}
		}
	}
	failing := diskWith(t, "f="+string(sound))
	failing.Before = func(crashfs.Call) error { return syscall.EIO }
	if err := ReadEnvelope(failing, "/data/f", &got); err == nil || IsLost(err) {
		t.Errorf("a read that may succeed later gives %v", err)
	}
}

func TestTopicFileKeepsOwnersAndModes(t *testing.T) {
	var all AccessTable
	for _, path := range []string{"10/log", "1/log", "config", "1", "10"} {
		all = all.With(all.GroupOf(path).Set(path, Access{UID: new(uint32(7))}))
	}
	all = all.With(all.GroupOf("10").Set("10", Access{Mode: new(uint32(0o750))}))
	saved := TopicFile{Settings: map[string]string{"flush.ms": "0"}, Access: all.With(AccessChange{Under: "1"}), Origin: "o"}
	var got TopicFile
	check(t, ReadEnvelope(diskWith(t, "f="+string(saved.Envelope())), "/data/f", &got))
	if !reflect.DeepEqual(got, saved) {
		t.Errorf("saved %s, and read %s", saved.Envelope(), got.Envelope())
	}
	if both := got.Access.Get("10"); len(got.Access) != 2 || len(got.Access["10"]) != 2 || got.Access.Get("1/log").UID != nil || *both.UID != 7 || *both.Mode != 0o750 {
		t.Errorf("the file is %s", got.Envelope())
	}
	if all.Get("1/log").UID == nil {
		t.Error("removing a partition changed the table that others may share")
	}
}

func TestWhoseDirectoryItIs(t *testing.T) {
	const ours = VersionFile + "=" + Version
	for _, c := range []struct {
		files        []string
		ours, broker bool
		err          error
	}{
		{files: nil},
		{files: []string{"notes-1", "lost+found/x"}},
		{files: []string{ours, "t-0/x"}, ours: true},
		{files: []string{ours, RecoveryCheckpoint}, broker: true},
		{files: []string{BrokerIdentityFile, "other/x"}, broker: true},
		{files: []string{"t-0/x"}, broker: true},
		{files: []string{VersionFile + "=3\n"}, err: syscall.EINVAL},
		{files: []string{FileName(0, 0, LogSuffix)}, err: ErrPartitionDir},
		{files: []string{"photos/x"}, err: ErrOtherContent},
	} {
		disk := diskWith(t, c.files...)
		ours, err := IsOurs(disk, "/data")
		broker := false
		if err == nil && !ours {
			broker, err = BelongsToBroker(disk, "/data")
		}
		if ours != c.ours || broker != c.broker || !errors.Is(err, c.err) {
			t.Errorf("%q: ours %v, a broker's %v, %v", c.files, ours, broker, err)
		}
	}
}

func TestForgettingPartitionsKeepsRecordsAndCursors(t *testing.T) {
	log := FileName(0, 0, LogSuffix)
	disk := diskWith(t, BrokerIdentityFile, "__cluster_metadata-0/"+StateFile,
		"t-0/"+log, "t-0/"+CursorsFile, "t-0/"+StateFile, "t-0/"+KeysPrefix+"1", "t-0/"+FileName(0, 0, SummarySuffix))
	check(t, ForgetPartitions(disk, "/data"))
	wantNames(t, disk, "/data/t-0", log, CursorsFile)
	wantNames(t, disk, "/data/__cluster_metadata-0", StateFile)
}

func TestKafkasCheckpoints(t *testing.T) {
	offsets, err := ReadCheckpoint(diskWith(t, "f=0\n2\norders 0 5\na-b 1 7\n"), "/data/f")
	if want := map[string]int64{"orders-0": 5, "a-b-1": 7}; err != nil || !maps.Equal(offsets, want) {
		t.Errorf("got %v (%v), want %v", offsets, err, want)
	}
	for _, disk := range []vfs.FS{diskWith(t), diskWith(t, "f")} {
		if offsets, err := ReadCheckpoint(disk, "/data/f"); err != nil || len(offsets) > 0 {
			t.Errorf("a missing or empty file gives %v (%v)", offsets, err)
		}
	}
	for _, text := range []string{"1\n1\nt 0 5\n", "0\n2\nt 0 5\n", "0\n1\nt 0 x\n", "0\n1\nt 0"} {
		if offsets, err := ReadCheckpoint(diskWith(t, "f="+text), "/data/f"); err == nil {
			t.Errorf("%q gives %v", text, offsets)
		}
	}
}

func TestProducerStateGivesOnlyOpenTransactions(t *testing.T) {
	be := binary.BigEndian
	body := be.AppendUint32(nil, 2)
	for id, first := range []int64{-1, 12} {
		body = be.AppendUint16(be.AppendUint64(body, uint64(id)), 3)
		body = be.AppendUint64(append(body, make([]byte, 28)...), uint64(first))
	}
	file := slices.Concat([]byte{0, 1}, be.AppendUint32(nil, crc32.Checksum(body, castagnoli)), body)
	open, sound := ReadProducerState(diskWith(t, "f="+string(file)), "/data/f")
	if !sound || !maps.Equal(open, map[int64]OpenTransaction{1: {First: 12, Epoch: 3}}) {
		t.Errorf("got %v, %v", open, sound)
	}
	file[len(file)-1]++
	if _, sound := ReadProducerState(diskWith(t, "f="+string(file)), "/data/f"); sound {
		t.Error("a damaged file passes for sound")
	}
}

func TestMakeDirFinishesTheSyncOfAnEarlierCall(t *testing.T) {
	disk := diskWith(t)
	check(t, disk.Mkdir("/data/a"))
	check(t, MakeDir(disk, "/data/a/b/c"))
	wantNames(t, disk.PowerCut(rand.New(rand.NewPCG(1, 2)), 0), "/data/a/b", "c")
}

func TestReserveLetsSettingsChangeOnAFullDisk(t *testing.T) {
	disk := diskWith(t)
	reserve := NewReserve(disk, "/data")
	check(t, reserve.Require())
	// The disk is full. Removing the reserve frees enough for a small file, but not for the reserve again.
	freed := false
	disk.Before = func(call crashfs.Call) error {
		isReserve := filepath.Base(call.Path) == ReserveFile
		freed = freed || isReserve && call.Op == crashfs.Remove
		if call.Op == crashfs.Write && (isReserve || !freed) {
			return syscall.ENOSPC
		}
		return nil
	}
	check(t, reserve.Replace(disk, "/data", DefaultsFile, []byte("new")))
	if got, err := vfs.ReadFile(disk, "/data/"+DefaultsFile); err != nil || string(got) != "new" {
		t.Errorf("the file has %q (%v)", got, err)
	}
	if err := reserve.Require(); !errors.Is(err, ErrDiskFull) {
		t.Errorf("an append could take the reserve's space: %v", err)
	}
	disk.Before = nil
	check(t, reserve.Require())
	if info, err := disk.Stat("/data/" + ReserveFile); err != nil || info.Size() != ReserveSize {
		t.Errorf("the reserve was not made whole: %v, %v", info, err)
	}
}

func TestEpochsAndTopicIDsAreInKafkasFormat(t *testing.T) {
	const epochs = "0\n2\n0 0\n4 17\n"
	starts, err := ReadEpochs(diskWith(t, "f="+epochs), "/data/f")
	if err != nil || !slices.Equal(starts, []EpochStart{{0, 0}, {4, 17}}) || string(FormatEpochs(starts)) != epochs {
		t.Errorf("got %v (%v)", starts, err)
	}
	for _, text := range []string{"0", "1\n0\n", "0\n2\n0 0\n", "0\n2\n4 0\n4 1\n", "0\n2\n0 5\n1 4\n", "0\n1\n-1 0\n", "0\n1\n0 x\n"} {
		if starts, err := ReadEpochs(diskWith(t, "f="+text), "/data/f"); !errors.Is(err, ErrGarbledEpochs) {
			t.Errorf("%q gives %v (%v)", text, starts, err)
		}
	}

	const metadata = "version: 0\ntopic_id: 3Jk9wzcBRUKgJ8Xbp2cjzw"
	id, found, err := ReadTopicID(diskWith(t, "f="+metadata), "/data/f")
	if err != nil || !found || string(FormatTopicID(id)) != metadata {
		t.Errorf("got %v, %v (%v)", id, found, err)
	}
	for _, text := range []string{"", metadata[:30], metadata + "AA", "version: 1" + metadata[10:], string(FormatTopicID(TopicID{}))} {
		if id, found, err := ReadTopicID(diskWith(t, "f="+text), "/data/f"); found || err != nil {
			t.Errorf("%q gives %v (%v)", text, id, err)
		}
	}
}
