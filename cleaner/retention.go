package cleaner

import (
	"topicfs/engine"
	"topicfs/internal/settings"
)

// retainFrom returns the offset below which retention deletes, or 0. Each rule
// deletes from the oldest segment on, and stops at the first that it keeps.
func retainFrom(segments []engine.Segment, set settings.Settings, now int64) int64 {
	var total, offset int64
	for _, s := range segments {
		total += s.Bytes
	}
	tooLarge := func(s engine.Segment) bool { return set.RetentionBytes >= 0 && total-s.Bytes >= set.RetentionBytes }
	tooOld := func(s engine.Segment) bool { return set.RetentionMs >= 0 && now-s.MaxTime > set.RetentionMs }
	for _, deletes := range []func(engine.Segment) bool{tooLarge, tooOld} {
		for set.Delete && len(segments) > 0 && !segments[0].Unstable && (segments[0].Bytes == 0 && len(segments) > 1 || deletes(segments[0])) {
			total, offset, segments = total-segments[0].Bytes, segments[0].End, segments[1:]
		}
	}
	return offset
}

func hasRetention(set settings.Settings) bool {
	return set.Delete && (set.RetentionMs >= 0 || set.RetentionBytes >= 0)
}
