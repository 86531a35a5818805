// Package monitor tells an operator what a server is doing. It needs no mount, so any front end can use it.
//
//	journal.go     the latest refusals and faults, which a mount shows as .errors
//	advice.go      what a user at a shell can do about an error
//	stats.go       one partition as JSON, which a mount shows as stats
//	about.go       the daemon as JSON, which a mount shows as .daemon
//	metrics.go     the series for Prometheus, which a mount shows as .metrics
//	exposition.go  Prometheus's text format
//
// Scripts and alerts rely on the keys, names and labels here, so a release may only add to them.
package monitor
