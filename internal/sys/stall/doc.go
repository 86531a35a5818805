// Package stall finds out why a process is not getting on, so that one that waits for a slow disk is
// not mistaken for one that has hung. [Of] looks at another process, and [Deadlock] at this one.
package stall
