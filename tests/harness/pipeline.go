package harness

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Pipeline is a ledger for `topicfs consume --to`: three shell stages, with several processes in each, which
// take numbered lines from one topic to another while they and their daemons are killed.
type Pipeline struct {
	// Sites are mounts of the same topics. Each stage has processes on all of them.
	Sites []*Site
	// Topics are the input and each stage's output. They exist, are empty, and have PipelinePartitions each.
	Topics [4]string
	// Processes is how many each stage has on each site.
	Processes int
	// Remount mounts a site again after its keeper was killed. If it is nil, no keeper is.
	Remount func(*Site)
	// SplitsCommit has the commands append their own output, so that the cursor moves in a second step.
	SplitsCommit bool
	// Faults take the place of the kill in some rounds, which count from 0.
	Faults map[int]func()

	random    *rand.Rand
	consumers []*stageProcess
	written   [PipelinePartitions]int
}

const PipelinePartitions = 3

// A line is "PARTITION NUMBER", to which each stage adds a letter. The second stage goes through keys, and the
// others through plain lines.
var pipelineStages = [3]struct{ log, script string }{
	{"log", `sed 's/$/ a/'`},
	{"log.kv", `awk '{ print $1 "\t" $0 " b" }'`},
	{"log", `sed 's/$/ c/'`},
}

// stageProcess is one `topicfs consume`.
type stageProcess struct {
	site    *Site
	stage   int
	command *exec.Cmd
	exited  chan struct{}
	log     string
	// mayFail means that its command or its mount has been killed.
	mayFail bool
}

// Run feeds the pipeline through some rounds, each with one kill or reload, and then lets it finish. It returns
// an error unless each line has arrived once, and in order with the others of its partition.
func (p *Pipeline) Run(rounds int) error {
	p.random = rand.New(rand.NewPCG(*Seed, 26))
	for _, site := range p.Sites {
		for stage := range len(pipelineStages) * p.Processes {
			p.consumers = append(p.consumers, &stageProcess{site: site, stage: stage % len(pipelineStages)})
		}
	}
	defer p.stopAll()
	for round := range rounds {
		p.startMissing()
		p.feed()
		p.awaitWork()
		if fault := p.Faults[round]; fault != nil {
			fault()
		} else {
			p.disturb()
		}
	}
	Await(p.Sites[0].T, "the pipeline to finish", func() bool {
		p.startMissing()
		return p.isDrained()
	})
	return p.check()
}

func (p *Pipeline) startMissing() {
	for _, c := range p.consumers {
		if c.command != nil && !IsClosed(c.exited) {
			continue
		}
		if c.command != nil && !c.mayFail {
			c.site.T.Fatalf("a process of stage %d ended by itself: %v\n%s", c.stage+1, c.command.ProcessState, ReadFile(c.site.T, c.log))
		}
		p.start(c)
	}
}

func (p *Pipeline) start(c *stageProcess) {
	stage := pipelineStages[c.stage]
	output := filepath.Join(c.site.Mnt, p.Topics[c.stage+1], stage.log)
	args := []string{"--cursor", p.cursor(c.stage), "--follow", "--max", "40", filepath.Join(c.site.Mnt, p.Topics[c.stage])}
	script := stage.script
	if p.SplitsCommit {
		script += " >> " + filepath.Join(filepath.Dir(output), "0", stage.log)
	} else {
		args = append(args, "--to", output)
	}
	log, err := os.CreateTemp(c.site.Dir, "stage")
	Check(c.site.T, err)
	defer log.Close()
	command := c.site.Command(`exec topicfs consume "$@"`, append(args, "--", "bash", "-c", script)...)
	command.Stderr = log
	Check(c.site.T, command.Start())
	exited := make(chan struct{})
	go func() {
		_ = command.Wait()
		close(exited)
	}()
	*c = stageProcess{c.site, c.stage, command, exited, log.Name(), false}
}

// cursor is named after the stage's input, since a cluster's groups are shared by all its topics.
func (p *Pipeline) cursor(stage int) string { return p.Topics[stage] + "-stage" }

func (p *Pipeline) feed() {
	for partition := range PipelinePartitions {
		var lines strings.Builder
		for range 1 + p.random.IntN(45) {
			fmt.Fprintln(&lines, partition, p.written[partition])
			p.written[partition]++
		}
		site := p.Sites[0]
		AppendTo(site.T, fmt.Sprintf("%s/%s/%d/log", site.Mnt, p.Topics[0], partition), lines.String())
	}
}

// awaitWork waits until some stage has stored something, so that the kill comes while the stages are busy.
func (p *Pipeline) awaitWork() {
	stage := p.random.IntN(len(pipelineStages))
	before := p.ends(stage + 1)
	Await(p.Sites[0].T, "a stage to work", func() bool {
		for range 20 { // Await alone would look too seldom to catch a commit that is under way.
			if !slices.Equal(p.ends(stage+1), before) {
				return true
			}
		}
		p.startMissing()
		return p.isDrained()
	})
}

func (p *Pipeline) disturb() {
	c := p.consumers[p.random.IntN(len(p.consumers))]
	switch choice := p.random.IntN(10); {
	case choice < 2:
		p.killCommands()
	case choice < 5:
		c.stop()
	case choice < 7:
		AppendOver(c.site.T, c.site.Mnt+"/.daemon", "reload\n")
		c.site.FindDaemon()
	case choice < 9 || p.Remount == nil:
		c.site.KillWorker()
	default:
		c.site.EndDaemon(syscall.SIGKILL)
		for _, other := range p.consumers {
			if other.site == c.site {
				other.stop()
			}
		}
		p.Remount(c.site)
	}
}

func (p *Pipeline) killCommands() {
	for _, c := range p.consumers {
		if IsClosed(c.exited) { // Its id may be another process's by now.
			continue
		}
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", c.command.Process.Pid))
		for _, path := range threads {
			children, _ := os.ReadFile(path)
			for word := range strings.FieldsSeq(string(children)) {
				pid, _ := strconv.Atoi(word)
				c.mayFail = true
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
	}
}

func (c *stageProcess) stop() {
	if c.command != nil {
		c.mayFail = true
		_ = c.command.Process.Kill()
		<-c.exited
	}
}

func (p *Pipeline) stopAll() {
	for _, c := range p.consumers {
		c.stop()
	}
}

// offsets reads a file in each partition of a topic. A file that cannot be read gives "".
func (p *Pipeline) offsets(topic int, name string) (all []string) {
	for partition := range PipelinePartitions {
		text, _ := os.ReadFile(fmt.Sprintf("%s/%s/%d/%s", p.Sites[0].Mnt, p.Topics[topic], partition, name))
		all = append(all, strings.TrimSpace(string(text)))
	}
	return all
}

func (p *Pipeline) ends(topic int) []string { return p.offsets(topic, "end") }

// isDrained reports whether every line could have arrived, and no stage has any left to read.
func (p *Pipeline) isDrained() bool {
	for stage := range pipelineStages {
		if !slices.Equal(p.offsets(stage, "cursors/"+p.cursor(stage)), p.ends(stage)) {
			return false
		}
	}
	sum := 0
	for _, count := range p.written {
		sum += count
	}
	return strings.Count(strings.Join(p.results(), ""), "\n") >= sum
}

func (p *Pipeline) results() (logs []string) {
	site := p.Sites[0]
	for partition := range PipelinePartitions {
		logs = append(logs, ReadFile(site.T, fmt.Sprintf("%s/%s/%d/log", site.Mnt, p.Topics[3], partition)))
	}
	return logs
}

func (p *Pipeline) check() error {
	var next [PipelinePartitions]int
	for _, log := range p.results() {
		for line := range strings.Lines(log) {
			var source, n int
			_, err := fmt.Sscanf(line, "%d %d a b c\n", &source, &n)
			if err != nil || source < 0 || source >= PipelinePartitions {
				return fmt.Errorf("nobody wrote %q", line)
			}
			if n != next[source] {
				return fmt.Errorf("line %d of partition %d is where %d is due", n, source, next[source])
			}
			next[source]++
		}
	}
	if next != p.written {
		return fmt.Errorf("the partitions' lines number %v, and %v were written", next, p.written)
	}
	return nil
}
