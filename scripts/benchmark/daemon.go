package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// daemon is a topicfs mount and its store.
type daemon struct {
	process
	lab              *lab
	mountpoint, data string
	flags            []string
}

func (l *lab) newDaemon(flags ...string) *daemon {
	d := &daemon{lab: l, flags: flags, mountpoint: l.mkdir("mount"), data: l.mkdir("data")}
	d.start()
	return d
}

func (d *daemon) start() {
	d.process = d.lab.start("mounted:", d.lab.binary, append([]string{"mount", "--foreground", "--data", d.data, d.mountpoint}, d.flags...)...)
}

// worker returns the process that serves the files.
func (d *daemon) worker() int {
	var about struct{ Worker int }
	check(json.Unmarshal(must(os.ReadFile(filepath.Join(d.mountpoint, ".daemon"))), &about))
	return about.Worker
}

func (d *daemon) processes() []int { return []int{d.pid, d.worker()} }

func anonymousMemoryOf(pid int) float64 {
	return procBytes(fmt.Sprintf("/proc/%d/status", pid), "RssAnon")
}

// anonymousMemory counts both processes, and the memory that they share.
func (d *daemon) anonymousMemory() (bytes float64) {
	for _, pid := range d.processes() {
		bytes += anonymousMemoryOf(pid) + procBytes(fmt.Sprintf("/proc/%d/status", pid), "RssShmem")
	}
	return bytes
}

// partition is a partition's directory in a mount.
type partition string

func (d *daemon) partition(topic string, number int) partition {
	dir := filepath.Join(d.mountpoint, topic, fmt.Sprint(number))
	check(os.MkdirAll(dir, 0o700))
	return partition(dir)
}

// newTopic makes a topic with the given settings, and returns its one partition.
func (d *daemon) newTopic(settings ...string) partition {
	p := d.partition(d.lab.name("topic"), 0)
	appendTo(p.file("../config"), []byte(strings.Join(settings, "\n")+"\n"))
	return p
}

// load is newTopic with a file's lines in it, on the disk.
func (d *daemon) load(path string, settings ...string) partition {
	p := d.newTopic(settings...)
	d.lab.cat(path, p.log())
	p.sync()
	return p
}

func (d *daemon) segments(p partition) []string {
	return must(filepath.Glob(filepath.Join(d.data, filepath.Base(p.file(".."))+"-0", "*.log")))
}

func (p partition) file(name string) string { return filepath.Join(string(p), name) }
func (p partition) log() string             { return p.file("log") }
func (p partition) command(line string)     { appendTo(p.file("ctl"), []byte(line+"\n")) }

// discard deletes the records. That frees the disk, and leaves the daemon nothing to sync while a rival is
// being measured.
func (p partition) discard() { p.command("delete-before end") }

func (p partition) sync() {
	fd := open(p.log(), syscall.O_RDONLY)
	defer closeFile(fd)
	retry("sync", p.log(), func() (int, error) { return 0, syscall.Fsync(fd) })
}
