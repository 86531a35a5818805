//go:build race

package testenv

// Race says that the race detector is on, under which long loops should be shorter.
const Race = true
