package main

import (
	"fmt"
	"maps"
	"math"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

type row struct {
	name    string
	unit    unit
	once    bool // take one sample with no warm-up, as suits a figure such as memory
	quick   bool // it is one of the rows of -quick
	prepare func(*lab) contenders
	targets []target
}

// contenders each do one round, check what it did, and return its figure.
type contenders map[string]func() float64

type unit struct {
	name string
	size float64 // in records a second, seconds, bytes or cores
}

var (
	perSecond = unit{"M records/s", 1e6}
	thousands = unit{"k records/s", 1e3}
	micros    = unit{"µs", 1e-6}
	millis    = unit{"ms", 1e-3}
	mebibytes = unit{"MiB", 1 << 20}
	ofACore   = unit{"% of a core", 0.01}
	bytesEach = unit{"B a line", 1}
)

// target bounds the ratio of topicfs to a rival or, with no rival, its own figure.
type target struct {
	rival   string
	bound   float64
	isFloor bool
}

func atLeast(ratio float64, rival string) target { return target{rival, ratio, true} }
func atMost(ratio float64, rival string) target  { return target{rival, ratio, false} }
func ceiling(figure float64) target              { return target{bound: figure} }

func (t target) judge(value float64) (sign, verdict string) {
	sign, met := "≤", value <= t.bound
	if t.isFloor {
		sign, met = "≥", value >= t.bound
	}
	if met {
		return sign, "met"
	}
	return sign, "**missed**"
}

// against returns the same work with another checkout as the only rival. The two then take
// turns in one run, which is the only way to see a small change on a noisy machine.
func (r row) against(other *lab) row {
	prepare := r.prepare
	r.targets = nil
	r.prepare = func(l *lab) contenders {
		return contenders{topicfs: prepare(l)[topicfs], otherCheckout: prepare(other)[topicfs]}
	}
	return r
}

// measure returns each contender's samples, in the row's unit.
func (r row) measure(l *lab) map[string][]float64 {
	field := r.prepare(l)
	order := slices.Sorted(maps.Keys(field))
	samples := map[string][]float64{}
	if r.once {
		for _, name := range order {
			samples[name] = []float64{field[name]() / r.unit.size}
		}
		return samples
	}
	for round := range l.rounds + 1 {
		for _, name := range order {
			l.checkInterrupt()
			figure := field[name]()
			if round > 0 {
				samples[name] = append(samples[name], figure/r.unit.size)
			}
		}
		order = append(order[1:], order[0]) // Rotate, so that no contender always goes first.
	}
	kcat, tools := samples[kafkaWithKcat], samples[kafkaWithTools]
	if kcat != nil { // Kafka is credited with its faster client.
		samples[kafkaName] = kcat
		if median(tools) > median(kcat) {
			samples[kafkaName] = tools
		}
	}
	return samples
}

func quantile(samples []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	at := q * float64(len(sorted)-1)
	low := sorted[int(at)]
	high := sorted[int(math.Ceil(at))]
	return low + (high-low)*(at-math.Floor(at))
}

func median(samples []float64) float64 { return quantile(samples, 0.5) }

func digits(v float64) string {
	if v >= 100 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}

func (u unit) show(samples []float64) string {
	text := digits(median(samples)) + " " + u.name
	if len(samples) > 1 {
		text += fmt.Sprintf(" (%s–%s)", digits(slices.Min(samples)), digits(slices.Max(samples)))
	}
	return text
}

func printCells(cells ...string) { fmt.Println("|", strings.Join(cells, " | "), "|") }

// printRow prints a line for each target, then one for each rival that has none.
func printRow(r row, samples map[string][]float64) {
	name := r.name
	own := r.unit.show(samples[topicfs])
	line := func(rival, goal, verdict string) {
		beside, ratio := "", ""
		if rival != "" {
			beside = rival + ": " + r.unit.show(samples[rival])
			ratio = digits(median(samples[topicfs])/median(samples[rival])) + "×"
		}
		printCells(name, own, beside, ratio, goal, verdict)
		name, own = "", ""
	}
	for _, t := range r.targets {
		value := median(samples[topicfs])
		suffix := " " + r.unit.name
		if t.rival != "" && samples[t.rival] == nil {
			continue
		}
		if t.rival != "" {
			value = value / median(samples[t.rival])
			suffix = "×"
		}
		sign, verdict := t.judge(value)
		line(t.rival, sign+" "+digits(t.bound)+suffix, verdict)
	}
	for _, rival := range slices.Sorted(maps.Keys(samples)) {
		if rival != topicfs && !slices.ContainsFunc(r.targets, func(t target) bool { return t.rival == rival }) {
			line(rival, "", "")
		}
	}
	if name != "" {
		line("", "", "")
	}
}

func printHeader(l *lab) {
	var system unix.Utsname
	check(unix.Uname(&system))
	disk := strings.TrimSpace(l.run("findmnt", "--noheadings", "--first-only", "--output", "FSTYPE", "--target", l.dir))
	fmt.Printf("%d cores of %s, %.0f GiB, Linux %s, %s, %s. Scale %g; median (least–most) of %d rounds.\n\n",
		runtime.NumCPU(), procField("/proc/cpuinfo", "model name"), procBytes("/proc/meminfo", "MemTotal")/(1<<30),
		unix.ByteSliceToString(system.Release[:]), disk, runtime.Version(), l.scale, l.rounds)
	printCells("Work", "topicfs", "Beside", "Ratio", "Target", "Result")
	fmt.Println("|---|---|---|---|---|---|")
}

func procField(path, key string) string {
	match := regexp.MustCompile(`(?m)^` + key + `\s*:\s*(.*)$`).FindSubmatch(must(os.ReadFile(path)))
	if match == nil {
		return "unknown " + key
	}
	return string(match[1])
}

func procBytes(path, key string) float64 {
	return 1024 * must(strconv.ParseFloat(strings.TrimSuffix(procField(path, key), " kB"), 64))
}
