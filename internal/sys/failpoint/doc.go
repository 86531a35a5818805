// Package failpoint lets tests plant faults at named points in the program.
//
// The points work only in a program that is built with `-tags failpoints`. In any other build the
// functions are empty, and the compiler removes the calls.
//
// The variable TOPICFS_FAILPOINTS lists the faults, with semicolons between them. Each has the form
// POINT[/SUBJECT][=ACTION]. Its action runs whenever [Reach] is called with that point, and with
// that subject if the fault has one. The points that are given to [IsSet] take no action.
//
//	panic          panics
//	kill           ends the process with SIGKILL
//	count:FILE     adds a line to FILE, if FILE exists
//	wait:FILE      waits for as long as FILE exists
//	deadlock:FILE  removes FILE and waits for a mutex for ever, if FILE exists
//
// For example, "lookup/x=panic;no-prune" makes each look-up of the name x panic, and makes the
// kernel look like one that has no NOTIFY_PRUNE.
package failpoint
