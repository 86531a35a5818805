package crash

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"topicfs/internal/sys/vfs"
)

// neededSyncs names, for each place where the product syncs, a scenario that
// breaks without it. A place is its function, numbered if that syncs more than once.
var neededSyncs = map[string]string{
	"datadir.MakeDir 1":                "store creation after a kill",
	"datadir.MakeDir 2":                "store creation",
	"engine.takeDirectory":             "recovery of a new partition",
	"partition.Create":                 "store creation",
	"engine.clearRemoved":              "removal",
	"engine.addToFile":                 "owners in a large topic file",
	"engine.saveMark":                  "a consumer after a clean stop",
	"engine.RemoveTopic":               "removal",
	"segment.SyncLog":                  "synchronous append",
	"segment.Sync":                     "roll and checkpoint",
	"partition.writeState":             "delete-before",
	"segment.Finish":                   "compaction",
	"partition.swap 1":                 "compaction",
	"partition.swap 2":                 "compaction",
	"partition.removeUncommittedSwaps": "recovery of a broker's uncommitted swap",
	"partition.cutAfter":               "recovery of torn segments",
	"segment.CutOff":                   "recovery of a torn tail",
	"partition.syncSetAside":           "torn segments set aside twice",
	"datadir.CopyToFile":               "repair",
	"verify.copySoundBatches":          "repair",
	"partition.load":                   "recovery of a cursor",
	"engine.KeepDropped":               "dropped line",
	"engine.copyStore":                 "snapshot",
	"partition.CopyTo":                 "snapshot",
	"txn.sync":                         "direct transactions",
	"txn.rewrite":                      "direct transactions",
	"txn.withPartition":                "a commit during a removal",
	"index.Sync":                       "roll and checkpoint",
	"vfs.WriteFile":                    "config",
	"vfs.Replace":                      "config",
}

// spareSyncs are those that no scenario needs, and why.
var spareSyncs = map[string]string{
	"partition.swap 3": "if the last rename is lost, the next mount finishes the swap again",
}

// syncSites finds the product's syncs, and gives their names by "file:line".
func syncSites(t *testing.T) map[string]string {
	t.Helper()
	paths := []string{"../../internal/sys/vfs/files.go"}
	for _, dir := range []string{"engine", "engine/*", "index", "cleaner", "internal/data/datadir"} {
		more, _ := filepath.Glob("../../" + dir + "/*.go") // the pattern is sound
		paths = append(paths, slices.DeleteFunc(more, func(path string) bool { return strings.HasSuffix(path, "_test.go") })...)
	}
	sites, files := map[string]string{}, token.NewFileSet()
	for _, path := range paths {
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for _, decl := range file.Decls {
			fn, ok := decl.(*ast.FuncDecl)
			if !ok {
				continue
			}
			calls := slices.DeleteFunc(slices.Collect(ast.Preorder(fn)), func(n ast.Node) bool { return !isSync(n) })
			for i, call := range calls {
				name := file.Name.Name + "." + fn.Name.Name
				if len(calls) > 1 {
					name += fmt.Sprintf(" %d", i+1)
				}
				sites[place(path, files.Position(call.Pos()).Line)] = name
			}
		}
	}
	return sites
}

// isSync relies on open files being called f.
func isSync(n ast.Node) bool {
	selector, ok := n.(*ast.SelectorExpr)
	return ok && (selector.Sel.Name == "SyncDir" || selector.Sel.Name == "Sync" && fmt.Sprint(selector.X) == "f")
}

func place(path string, line int) string {
	return fmt.Sprintf("%s/%s:%d", filepath.Base(filepath.Dir(path)), filepath.Base(path), line)
}

// callingSite returns the name of the sync that is being called.
func callingSite(sites map[string]string) string {
	var callers [12]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if name := sites[place(frame.File, frame.Line)]; name != "" {
			return name
		}
	}
	return ""
}

func TestEverySyncIsAccountedFor(t *testing.T) {
	found := slices.Sorted(maps.Values(syncSites(t)))
	listed := slices.AppendSeq(slices.Collect(maps.Keys(neededSyncs)), maps.Keys(spareSyncs))
	if slices.Sort(listed); !slices.Equal(found, listed) {
		t.Fatalf("the product syncs in\n%q\nbut neededSyncs and spareSyncs list\n%q", found, listed)
	}
}

// syncSites goes by directories and a variable's name, so it can overlook a sync.
func TestEverySyncThatRunsIsFoundInTheSource(t *testing.T) {
	sites := syncSites(t)
	for _, sc := range scenarios {
		_, err := sc.steps(*firstSeed, func() bool {
			if callingSite(sites) == "" && !t.Failed() {
				t.Errorf("%q syncs in an unknown place:\n%s", sc.name, debug.Stack())
			}
			return false
		})
		if err != nil {
			t.Fatalf("%s: %v", sc.name, err)
		}
	}
}

// lossWithout looks for a power cut that breaks a promise, mostly just after a sync that was left out.
func lossWithout(sc scenario, seed uint64, skips func() bool) error {
	moments, err := sc.steps(seed, skips)
	if err != nil {
		return err
	}
	random := rand.New(rand.NewPCG(seed, 0))
	for i, m := range moments {
		if !m.afterSkip {
			continue
		}
		for _, later := range []int{0, 0, 0, random.IntN(4), random.IntN(4), random.IntN(16), random.IntN(16), len(moments)} {
			m := moments[min(i+later, len(moments)-1)]
			w := partialLoss.of(m.world, random.Uint64())
			w.recover()
			w.consume()
			if w.close(); w.verdict() != nil {
				return fmt.Errorf("-seed %d, before %s: %w", seed, m.before, w.verdict())
			}
		}
	}
	return nil
}

// The oracle can fail: it notices the lack of any one needed sync.
func TestLeavingOutASyncIsNoticed(t *testing.T) {
	sites := syncSites(t)
	for site, scenario := range neededSyncs {
		t.Run(site, func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(200) {
				if err := lossWithout(named(scenario), seed, func() bool { return callingSite(sites) == site }); err != nil {
					if t.Log(err); lossWithout(named(scenario), seed, nil) != nil {
						t.Fatal("the scenario fails with all its syncs too")
					}
					return
				}
			}
			t.Fatalf("%q survives without this sync", scenario)
		})
	}
}

// Without its state file, the partition passes for a broker's.
var recoveryOfABrokersZeros = scenario{name: "recovery of a broker's zeros", setup: func(w *world) {
	filled(nil, "a")(w)
	w.close()
	w.ok(w.disk.Remove(partitionDir(events) + "/topicfs.state"))
	w.eachFile(events, ".log", func(path string, data []byte) {
		w.ok(vfs.WriteFile(w.disk, path, append(data, make([]byte, 1000)...)))
	})
}, run: (*world).recover}

func TestSpareSyncsAreNotNeeded(t *testing.T) {
	sites := syncSites(t)
	leftOut := map[string]bool{}
	skips := func() bool {
		site := callingSite(sites)
		leftOut[site] = spareSyncs[site] != ""
		return leftOut[site]
	}
	for _, sc := range []scenario{named("compaction"), named("recovery of a swap"), recoveryOfABrokersZeros} {
		for seed := range max(1, *seeds) {
			if err := lossWithout(sc, seed, skips); err != nil {
				t.Fatalf("%s: %v", sc.name, err)
			}
		}
	}
	for site := range spareSyncs {
		if !leftOut[site] {
			t.Errorf("no scenario here comes to the sync in %s", site)
		}
	}
}
