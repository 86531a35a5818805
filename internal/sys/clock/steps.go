package clock

import "slices"

const (
	// smallestStepMs is the least change that counts as a step. Two clocks are never read at the same instant.
	smallestStepMs = 1000
	keptSettings   = 100
)

// Steps records how the wall clock has been set during one boot. Retention subtracts what the clock has
// skipped from a record's age, so setting the clock forward deletes nothing early. It is a plain value, and
// can be saved as JSON.
type Steps struct {
	Boot string `json:"boot"`
	// Offset is the wall time less the uptime, in milliseconds. Only a step changes that.
	Offset  int64     `json:"offset"`
	Earlier []Setting `json:"earlier,omitempty"`
}

// Setting is an offset that the clock once had, and the latest date that it can have shown with it.
type Setting struct {
	Offset int64 `json:"offset"`
	Until  int64 `json:"until"`
}

// Observe compares the wall time, in epoch milliseconds, with the uptime. It returns the steps, with a new
// one if the clock has been set, and reports whether they have changed.
func (s Steps) Observe(now int64, uptime Uptime) (_ Steps, changed bool) {
	up := uptime.SinceBoot.Milliseconds()
	offset := now - up
	if s.Boot != uptime.Boot || s.Offset == 0 {
		return Steps{Boot: uptime.Boot, Offset: offset}, true
	}
	if max(offset-s.Offset, s.Offset-offset) < smallestStepMs {
		return s, false
	}
	earlier := append(slices.Clone(s.Earlier), Setting{Offset: s.Offset, Until: s.Offset + up + smallestStepMs})
	if len(earlier) > keptSettings { // Join the oldest two, in a way that can only make ages shorter.
		earlier[1] = Setting{Offset: min(earlier[0].Offset, earlier[1].Offset), Until: max(earlier[0].Until, earlier[1].Until)}
		earlier = earlier[1:]
	}
	return Steps{Boot: s.Boot, Offset: offset, Earlier: earlier}, true
}

// SkippedSince returns the most milliseconds that the clock can have skipped since it showed a date.
func (s Steps) SkippedSince(date int64) (skipped int64) {
	for _, setting := range s.Earlier {
		if date <= setting.Until {
			skipped = max(skipped, s.Offset-setting.Offset)
		}
	}
	return skipped
}
