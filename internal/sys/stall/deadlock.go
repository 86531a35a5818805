package stall

import (
	"regexp"
	"runtime/pprof"
	"strings"
)

// Deadlock looks for a goroutine that waits for a mutex which nobody will unlock.
//
// Go does not record who holds a mutex. But a holder that is only slow is at work at every instant,
// or waits for a goroutine that is. So there is a deadlock if, at one instant, someone waits for a
// mutex and nobody works. That does not hold for a program that keeps a mutex locked while it waits
// for the network.
//
// The zero value is ready for use.
type Deadlock struct {
	looks map[string]int // says in how many looks in a row each goroutine has waited for a mutex, by its id
}

// looksToBeSure allows for a holder that waits for a short timer.
const looksToBeSure = 3

var (
	heading = regexp.MustCompile(`^goroutine (\d+) .*?\[([^,\]]+)`)
	// These are system calls that wait for something to do.
	idleCall = regexp.MustCompile(`(?m)^(os/signal\.signal_recv|.*/unix\.(EpollWait|Recvmsg))\(`)
)

// Look reports whether there is a deadlock, going by this look and those just before it. It pauses
// all goroutines for a moment, so it is for when something has already taken long.
func (d *Deadlock) Look() bool {
	var dump strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&dump, 2) // Writing to a Builder cannot fail.
	stacks := strings.Split(dump.String(), "\n\n")
	return d.judge(stacks[1:]) // The first is the caller's own.
}

// Forget begins the count of looks afresh.
func (d *Deadlock) Forget() { d.looks = nil }

func (d *Deadlock) judge(stacks []string) bool {
	looks := map[string]int{}
	someoneIsStuck := false
	someoneWorks := false
	for _, stack := range stacks {
		match := heading.FindStringSubmatch(stack)
		if match == nil {
			continue
		}
		id, state := match[1], match[2]
		switch state {
		case "sync.Mutex.Lock", "sync.RWMutex.Lock", "sync.RWMutex.RLock":
			looks[id] = d.looks[id] + 1
			someoneIsStuck = someoneIsStuck || looks[id] >= looksToBeSure
		case "chan receive", "chan send", "select", "IO wait", "sync.Cond.Wait", "sync.WaitGroup.Wait", "coroutine":
		case "syscall":
			someoneWorks = someoneWorks || !idleCall.MatchString(stack)
		default:
			someoneWorks = true
		}
	}
	d.looks = looks
	return someoneIsStuck && !someoneWorks
}
