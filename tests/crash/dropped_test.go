package crash

import (
	"slices"

	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/vfs"
)

const droppedFact = "dropped line"

func init() {
	scenarios = append(scenarios, scenario{name: "dropped line", setup: filled(nil, "a"), run: func(w *world) {
		w.open()
		w.drop("broken")
	}})
}

func (w *world) drop(line string) {
	if w.store == nil {
		return
	}
	w.ok(w.change(droppedFact, present, func() error {
		_, _, err := w.store.KeepDropped(0, []byte(line))
		return err
	}))
}

// observeDropped says whether a dropped line's file is there with all its bytes. A file that was not
// promised may come and go.
func (w *world) observeDropped() string {
	if slices.Contains(w.allowed(droppedFact), "") {
		return ""
	}
	entries, _ := w.disk.ReadDir(w.dir) // an error shows as a missing file
	for _, e := range entries {
		if _, _, ok := datadir.ParseDroppedName(e.Name()); ok {
			if data, _ := vfs.ReadFile(w.disk, w.dir+"/"+e.Name()); string(data) == "broken" {
				return present
			}
		}
	}
	return ""
}
