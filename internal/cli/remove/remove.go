// Package remove is the work of `topicfs rm`. It uses only the files of a mount, so the mount's rights apply.
//
// It checks every path and counts the records before it removes anything. Records go only with their
// directory: a target's ctl is told allow-rmdir, and rmdir does the rest. Without consent ctl is told nothing, so
// rmdir refuses a partition that has had a record since it was counted.
package remove

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// Options says how to get consent, and where to report.
type Options struct {
	// Force is consent to delete whatever records there are.
	Force bool
	// Ask returns the user's answer to a question. It is nil if there is nobody to ask.
	Ask func(question string) bool
	// Out gets a line for each topic or partition that is removed with records.
	Out io.Writer
}

// Run removes the topics and partitions at paths. It stops at the first failure.
func Run(paths []string, opts Options) error {
	targets, err := findTargets(paths)
	for _, t := range targets {
		defer t.close()
	}
	if err == nil {
		err = prepare(targets, opts)
	}
	if err != nil {
		return fmt.Errorf("nothing was removed: %w", err)
	}
	for i, t := range targets {
		if err := t.remove(opts.Force); err != nil {
			return fmt.Errorf("%w%s", err, describeRest(targets[i+1:]))
		}
		if t.records() > 0 {
			fmt.Fprintf(opts.Out, "removed %s, with %s\n", t.Dir, t.describeRecords())
		}
	}
	return nil
}

func describeRest(rest []*target) string {
	if len(rest) == 0 {
		return ""
	}
	var dirs []string
	for _, t := range rest {
		dirs = append(dirs, t.Dir)
	}
	return "; left as they were: " + strings.Join(dirs, ", ")
}

// findTargets leaves out a path that another names too, or lies in.
func findTargets(paths []string) ([]*target, error) {
	var targets []*target
	for _, path := range paths {
		t, err := findTarget(path)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(targets, func(other *target) bool { return other.includes(t) }) {
			targets = append(slices.DeleteFunc(targets, t.includes), t)
		}
	}
	return targets, nil
}

// prepare counts the targets' records, checks the user's rights and gets consent.
func prepare(targets []*target, opts Options) error {
	var holdings []string
	for _, t := range targets {
		if err := t.prepare(opts.Force); err != nil {
			return err
		}
		if t.records() > 0 {
			holdings = append(holdings, fmt.Sprintf("%s has %s", t.Dir, t.describeRecords()))
		}
	}
	switch {
	case len(holdings) == 0 || opts.Force:
		return nil
	case opts.Ask == nil:
		return fmt.Errorf("%s; to delete records, give --force or run this at a terminal", strings.Join(holdings, "; "))
	case !opts.Ask(strings.Join(holdings, "\n") + "\nDelete them? This cannot be undone."):
		return errors.New("the answer was not yes")
	}
	for _, t := range targets {
		if err := t.checkUnchanged(); err != nil {
			return err
		}
	}
	return nil
}
