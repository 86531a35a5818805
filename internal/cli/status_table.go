package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"topicfs/internal/monitor"
)

func printStatus(out io.Writer, partitions []*partitionStatus, now time.Time) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	var remarks strings.Builder
	fmt.Fprintln(table, "PARTITION\tSTART\tEND\tOLDEST\tNEWEST\tDISK\tLAG")
	for _, p := range partitions {
		name := fmt.Sprintf("%s/%d", p.Topic, p.Partition)
		for _, problem := range p.Problems {
			fmt.Fprintf(&remarks, "%s: %s\n", name, problem)
		}
		for _, open := range p.Transactions {
			fmt.Fprintf(&remarks, "%s: %s\n", name, describeTransaction(open, now))
		}
		if p.unreadable {
			fmt.Fprintf(table, "%s\t?\t?\t?\t?\t?\t?\n", name)
			continue
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%s\t%s\t%s\t%s\n", name, p.Start, p.End,
			roughAge(p.FirstTimestamp, now), roughAge(p.LastTimestamp, now), roughSize(p.DiskBytes), lags(p.Cursors))
	}
	if err := table.Flush(); err != nil || remarks.Len() == 0 {
		return err
	}
	_, err := fmt.Fprint(out, "\n", remarks.String())
	return err
}

func describeTransaction(open monitor.TransactionStats, now time.Time) string {
	if open.Name == nil {
		return fmt.Sprintf("held back at offset %d by a transaction of producer %d, which this mount will not time out", open.First, open.Producer)
	}
	return fmt.Sprintf("held back at offset %d by transaction %q, open for %s", open.First, *open.Name, roughAge(open.Began, now))
}

func lags(cursors []cursorStatus) string {
	var words []string
	for _, c := range cursors {
		if c.Overtaken {
			words = append(words, c.Name+"=overtaken")
		} else {
			words = append(words, fmt.Sprintf("%s=%d", c.Name, c.Lag))
		}
	}
	return cmp.Or(strings.Join(words, " "), "-")
}

func roughAge(timestamp *int64, now time.Time) string {
	if timestamp == nil {
		return "-"
	}
	const minute, hour, day = 60, 60 * 60, 24 * 60 * 60
	switch seconds := max(now.UnixMilli()-*timestamp, 0) / 1000; {
	case seconds < 2*minute:
		return fmt.Sprintf("%ds", seconds)
	case seconds < 2*hour:
		return fmt.Sprintf("%dm", seconds/minute)
	case seconds < 2*day:
		return fmt.Sprintf("%dh", seconds/hour)
	default:
		return fmt.Sprintf("%dd", seconds/day)
	}
}

func roughSize(bytes int64) string {
	text := fmt.Sprintf("%dB", bytes)
	size := float64(bytes)
	for _, prefix := range "KMGTP" {
		size /= 1024
		if size >= 1 {
			text = fmt.Sprintf("%.1f%ciB", size, prefix)
		}
	}
	return text
}
