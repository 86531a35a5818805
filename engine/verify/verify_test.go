package verify_test

import (
	"path/filepath"
	"strings"
	"testing"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/internal/data/datadir"
)

func TestVerifierFindsEachKindOfGarbledFile(t *testing.T) {
	t.Parallel()
	garbleEach := func(t *testing.T, b BrokerRig, paths []string) {
		seen := map[string]bool{}
		for _, path := range paths {
			kind := strings.TrimLeft(filepath.Base(path), "0123456789")
			sound := b.ReadFile(path)
			if seen[kind] || len(sound) == 0 {
				continue
			}
			seen[kind] = true
			at := 7 // in the first entry
			if kind == datadir.LogSuffix {
				at = len(sound) / 2
			} else if strings.HasSuffix(kind, "checkpoint") {
				at = len(sound) - 2 // a digit
			}
			b.EditFile(path, func(data []byte) []byte {
				data[at] ^= 0x55
				return data
			})
			if found := b.Problems(); !strings.Contains(found, path) {
				t.Errorf("%s was garbled, and the verifier found %q", path, found)
			}
			b.EditFile(path, func([]byte) []byte { return sound })
		}
	}
	EachGoldenCase(t, func(t *testing.T, b BrokerRig) {
		checkpoints, err := filepath.Glob(b.Dir + "/*-checkpoint")
		Must(t, err)
		garbleEach(t, b, append(b.Glob("0*"), checkpoints...))
		b.Reopen(engine.Options{Adopt: true, Defaults: Config{"index.interval.bytes": "512"}})
		b.WantRecords(b.WithLaterCommits(b.Committed()), 1000)
		b.Stop()
		garbleEach(t, b, append(b.Glob("0*"), b.Partition.Dir().PathOf(datadir.StateFile), filepath.Join(b.Dir, datadir.DefaultsFile), filepath.Join(b.Dir, b.Topic.Name()+datadir.TopicSuffix)))
	})
}
