// Package crash cuts the power to a store, and fails its disk, at every step.
//
// By default it tries a sample of the steps. A long run tries them all, and -seeds does so many
// times over: go test ./tests/crash -seeds 50
package crash

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"topicfs/internal/sys/vfs/crashfs"
	"topicfs/internal/testenv"
)

var (
	seeds     = flag.Uint64("seeds", 0, "run the long form, with this many seeds")
	firstSeed = flag.Uint64("seed", 1, "the first seed")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(-1) // the heap is tiny and each run is all garbage
	debug.SetMemoryLimit(128 << 20)
	goleak.VerifyTestMain(m)
}

// eachSeed runs the test for each scenario and seed.
func eachSeed(t *testing.T, test func(sc scenario, seed uint64) (runs int, err error)) {
	for _, sc := range scenarios {
		t.Run(sc.name, func(t *testing.T) {
			t.Parallel()
			total := 0
			for seed := *firstSeed; seed < *firstSeed+max(1, *seeds); seed++ {
				runs, err := test(sc, seed)
				if total += runs; err != nil {
					t.Fatalf("-seed %d: %v", seed, err)
				}
			}
			if t.Logf("%d runs", total); total == 0 {
				t.Fatal("nothing was tried")
			}
		})
	}
}

// triesEverything says whether to try every step. Under the race detector that takes too long for CI.
func triesEverything() bool {
	return *seeds > 0 || testenv.Long() && !testenv.Race
}

// sampled thins out the quick form, and more so under the race detector.
func sampled(i, oneIn, underRace int) bool {
	if testenv.Race {
		oneIn = underRace
	}
	return triesEverything() || (i+int(*firstSeed))%oneIn == 0
}

// samples is sampled, for a scenario that may ask for a thinner sample.
func (sc scenario) samples(i, oneIn, underRace int) bool {
	thinning := max(1, sc.thinning)
	const thinnest = 101 // A thinner sample could miss every call of a scenario.
	return sampled(i, min(oneIn*thinning, thinnest), min(underRace*thinning, thinnest))
}

func named(name string) scenario {
	return scenarios[slices.IndexFunc(scenarios, func(sc scenario) bool { return sc.name == name })]
}

// start returns the world in which the scenario runs.
func (sc scenario) start(seed uint64, more ...func(*world)) (*world, error) {
	w := newWorld(seed)
	w.readsTopics = sc.readsTopics || triesEverything()
	if sc.setup != nil {
		sc.setup(w)
		for _, setup := range more {
			setup(w)
		}
		if w.close(); w.verdict() != nil {
			return nil, fmt.Errorf("in the setup: %w", w.verdict())
		}
	}
	if w = w.cut(seed, 1); sc.crash != nil {
		return sc.crash(w), w.verdict()
	}
	return w, nil
}

// moment is the world as a kill would leave it just before a call.
type moment struct {
	*world
	before string
	// afterSkip means that the last change was a sync that was left out.
	afterSkip bool
}

// moments runs do, and returns the moment before each change to the disk and the
// one at the end. skips, if set, says which syncs to leave out.
func (w *world) moments(skips func() bool, do func()) (all []moment) {
	var mu sync.Mutex
	skipped := false
	w.disk.Before = func(call crashfs.Call) error {
		if !call.Op.Changes() {
			return nil
		}
		if call.Op == crashfs.Remove {
			if _, err := w.disk.Stat(call.Path); err != nil {
				return nil // it will change nothing
			}
		}
		mu.Lock()
		defer mu.Unlock()
		all = append(all, moment{w.killed(0), fmt.Sprintf("%s %s", call.Op, call.Path), skipped})
		if skipped = (call.Op == crashfs.Sync || call.Op == crashfs.SyncDir) && skips != nil && skips(); skipped {
			return crashfs.ErrSkip
		}
		return nil
	}
	do()
	w.disk.Before = nil
	return append(all, moment{w.killed(0), "the end", skipped})
}

// killedWhen runs do, and returns the first moment that is wanted.
func (w *world) killedWhen(wanted func(moment) bool, do func()) *world {
	moments := w.moments(nil, do)
	if i := slices.IndexFunc(moments, wanted); i >= 0 {
		return moments[i].killed(w.random.Uint64())
	}
	w.breaks("the moment for the kill never came")
	return w
}

func (w *world) killedBefore(call string, do func()) *world {
	return w.killedWhen(func(m moment) bool { return m.before == call }, do)
}

// killedOnceThere waits for events/0 to have such a file.
func (w *world) killedOnceThere(suffix string, do func()) *world {
	return w.killedWhen(func(m moment) (there bool) {
		m.eachFile(events, suffix, func(string, []byte) { there = true })
		return there
	}, do)
}

// steps runs the scenario, and returns each moment at which it could crash.
func (sc scenario) steps(seed uint64, skips func() bool) ([]moment, error) {
	w, err := sc.start(seed)
	if err != nil {
		return nil, err
	}
	moments := w.moments(skips, func() { sc.run(w) })
	if err := w.verdict(); err != nil {
		return nil, fmt.Errorf("with no crash: %w", err)
	}
	return moments, nil
}

type crash struct {
	name string
	of   func(w *world, seed uint64) *world
}

var crashes = []crash{
	{"a kill", (*world).killed},
	{"a total loss", func(w *world, seed uint64) *world { return w.cut(seed, 0) }},
	partialLoss,
}

var partialLoss = crash{"a partial loss", func(w *world, seed uint64) *world {
	return w.cut(seed, []float64{0.3, 0.5, 0.7, 0.9}[rand.NewPCG(seed, 1).Uint64()%4])
}}

// survives recovers and carries on. Then it loses power twice more: at a random
// step of all that, and at its end.
func (w *world) survives() error {
	moments := w.moments(nil, func() { w.recover(); w.carryOn() })
	if err := w.verdict(); err != nil {
		return err
	}
	for i, m := range []moment{moments[len(moments)-1], moments[w.random.IntN(len(moments))]} {
		again := m.cut(w.random.Uint64(), 0.5*float64(i))
		again.recover()
		if again.close(); again.verdict() != nil {
			return fmt.Errorf("and a power cut before %s: %w", m.before, again.verdict())
		}
	}
	return nil
}

func TestPowerLossAtEveryStep(t *testing.T) {
	eachSeed(t, func(sc scenario, seed uint64) (runs int, err error) {
		moments, err := sc.steps(seed, nil)
		for i, m := range moments {
			for way, c := range crashes {
				if !sc.samples(i+way, 3, 7) && i < len(moments)-1 {
					continue
				}
				runs++
				if err := c.of(m.world, seed<<16+uint64(i)).survives(); err != nil {
					return runs, fmt.Errorf("after %s at step %d, before %s: %w", c.name, i, m.before, err)
				}
			}
		}
		return runs, err
	})
}

// These need more luck than the quick form has, so each is tried many times.
func TestPowerLossAfterChosenScenarios(t *testing.T) {
	for _, scenario := range []string{"roll after a short write", "recovery of a deletion", "deletion repeated", "broker's swap removed twice"} {
		t.Run(scenario, func(t *testing.T) {
			t.Parallel()
			moments, err := named(scenario).steps(*firstSeed, nil)
			if err != nil {
				t.Fatal(err)
			}
			for seed := range uint64(60) {
				w := moments[len(moments)-1].cut(seed, 0.5)
				w.recover()
				if w.close(); w.verdict() != nil {
					t.Fatalf("power cut %d: %v", seed, w.verdict())
				}
			}
		})
	}
}
