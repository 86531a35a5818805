package main

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

func (l *lab) buildEngineTests() string {
	path := l.path("engine.test")
	l.run("go", "test", "-C", l.source, "-c", "-o", path, "./engine")
	return path
}

// engineMetric runs the engine's Go benchmarks with these names, and returns a metric of each.
func (l *lab) engineMetric(names, metric string) (figures []float64) {
	var output strings.Builder
	cmd := exec.CommandContext(l.ctx, l.engineTests(), "-test.run=^$", "-test.bench=^Benchmark("+names+")$",
		fmt.Sprintf("-test.benchtime=%dms", l.scaled(200)))
	cmd.Env = append(cmd.Environ(), "TMPDIR="+l.dir)
	cmd.Stdout = &output
	l.finish(cmd)
	for _, match := range regexp.MustCompile(`(\S+) `+metric).FindAllStringSubmatch(output.String(), -1) {
		figures = append(figures, must(strconv.ParseFloat(match[1], 64)))
	}
	if len(figures) == 0 {
		failf("no benchmark %s reports %s", names, metric)
	}
	return figures
}

func engineRate(name string) func(*lab) contenders {
	return func(l *lab) contenders {
		return contenders{topicfs: func() float64 { return l.engineMetric(name, "records/s")[0] }}
	}
}

func engineAllocations(l *lab) contenders {
	return contenders{topicfs: func() float64 {
		return slices.Max(l.engineMetric("AppendLines|Append|Reader|View", "allocs/record"))
	}}
}
