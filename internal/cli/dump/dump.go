// Package dump prints a partition, a segment or an index straight from a data directory. It needs no mount
// and no lock, and changes nothing. At damage it reports what it must leave out, and goes on from the next
// sound batch.
package dump

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"syscall"
	"time"

	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/engine/view"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

const outputBufferSize = 256 << 10

// ErrIndex means that the path is an index, and Options.OnlyLogs is set.
var ErrIndex = errors.New("the file is an index")

// Options say what to print of a log.
type Options struct {
	// Format is how to print the records. If it is nil, each batch gets a line that describes it.
	Format          *format.Format
	Range           name.Name
	ReadUncommitted bool
	// OnlyLogs refuses an index, to which none of these options would apply.
	OnlyLogs bool
	// Report is told of what is left out, and of problems that lose no record.
	Report func(error)
	// Progress, unless it is nil, is told how much of the work is done.
	Progress func(done, total int64)
}

// printer is the state of one call of Print.
type printer struct {
	Options
	stdout  io.Writer
	out     *bufio.Writer // buffers stdout
	log     *partition.Partition
	wanted  record.Range
	skipped map[string]bool // the problems that have been reported
}

// Print writes the content of path to stdout. complete is false if damage made it leave something out.
func Print(ctx context.Context, stdout io.Writer, path string, opts Options) (complete bool, err error) {
	d := &printer{Options: opts, stdout: stdout, out: bufio.NewWriterSize(stdout, outputBufferSize), skipped: map[string]bool{}}
	columns, entries, err := segment.ReadIndex(path)
	switch {
	case errors.Is(err, syscall.ENOTSUP): // The file is no index.
		err = d.printLog(ctx, path)
	case opts.OnlyLogs:
		return false, ErrIndex
	default:
		d.printIndex(columns, entries)
	}
	flushErr := d.out.Flush()
	if err == nil {
		err = writeError(flushErr)
	}
	return len(d.skipped) == 0, err
}

func (d *printer) printIndex(columns []string, entries [][]int64) {
	for _, entry := range entries {
		fields := make([]string, len(columns))
		for i, column := range columns {
			fields[i] = column + "=" + strconv.FormatInt(entry[i], 10)
		}
		fmt.Fprintln(d.out, strings.Join(fields, " "))
	}
}

// skip reports something that the output leaves out. It prints each problem only once.
func (d *printer) skip(problem error) {
	if !d.skipped[problem.Error()] {
		d.skipped[problem.Error()] = true
		_ = d.out.Flush() // This keeps the order on a terminal. The next write repeats any error.
		d.Report(problem)
	}
}

// takeReport passes the engine's reports on. Only a report of lost records makes the output incomplete.
func (d *printer) takeReport(_ string, problem error) {
	switch {
	case errors.Is(problem, partition.ErrRecordsLost):
		d.skip(problem)
	case errors.As(problem, new(*segment.DamageError)):
		// Damage matters only inside the range, and there the reading meets it and reports it.
	default:
		d.Report(fmt.Errorf("note: %w", problem))
	}
}

// rest returns the part of the wanted range that starts at an offset.
func (d *printer) rest(from int64) record.Range {
	rest := d.wanted
	rest.From = from
	return rest
}

// pastDamage finds the first batch after from that follows damage. met says that the
// damage is at from itself; otherwise it is somewhere after it.
func (d *printer) pastDamage(ctx context.Context, from int64, met bool) (next int64, found bool) {
	for b, err := range d.log.Batches(ctx, record.Offsets(from, d.wanted.To)) {
		switch {
		case b.Size == 0:
			met = true
			d.skip(err)
		case met && b.FirstOffset > from:
			return b.FirstOffset, true
		case met:
			d.skip(fmt.Errorf("offsets %d to %d are skipped", from, b.LastOffset))
		}
	}
	return 0, false
}

func (d *printer) printLog(ctx context.Context, path string) error {
	p, done, err := partition.Inspect(ctx, path, partition.Options{
		ReadUncommitted: d.ReadUncommitted || d.Format == nil,
		Report:          d.takeReport,
	})
	if err != nil {
		return err
	}
	defer done()
	d.log = p
	d.wanted, err = d.Range.Range(ctx, p, time.Now())
	if err != nil {
		return err
	}
	// Opening a reader checks that the range lies inside the log.
	inRange, err := view.NewRecordReader(p, d.wanted)
	if err != nil {
		return err
	}
	inRange.Close()
	switch d.Format {
	case nil:
		return d.describeBatches(ctx)
	case format.Batches:
		return d.sendBatches(ctx)
	default:
		return d.printRecords(ctx)
	}
}

func (d *printer) showProgress(offset int64) {
	if d.Progress != nil {
		d.Progress(offset-d.wanted.From, min(d.wanted.To, d.log.End())-d.wanted.From)
	}
}

func (d *printer) describeBatches(ctx context.Context) error {
	if d.wanted.From == d.wanted.To {
		return nil
	}
	for b, err := range d.log.Batches(ctx, d.wanted) {
		if errors.Is(err, syscall.EIO) {
			d.skip(err)
			continue
		}
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintf(d.out, "first=%d last=%d records=%d segment=%d position=%d size=%d magic=%d codec=%s max_timestamp=%d producer=%d transactional=%t control=%t\n",
			b.FirstOffset, b.LastOffset, b.Records, b.Segment, b.Position, b.Size, b.Magic, b.Codec, b.MaxTimestamp, b.ProducerID, b.Transactional, b.Control); err != nil {
			return writeError(err)
		}
		d.showProgress(b.LastOffset)
	}
	return nil
}

// printRecords prints the range in a line format. It uses a Reader, since
// a Stream cannot say where damage stopped it.
func (d *printer) printRecords(ctx context.Context) error {
	from, more := d.wanted.From, true
	for more {
		stop, damage, err := d.printRun(ctx, from)
		if damage == nil {
			return err
		}
		d.skip(damage)
		from, more = d.pastDamage(ctx, stop, true)
	}
	return nil
}

// printRun prints records up to the end, or up to damage at the offset stop.
func (d *printer) printRun(ctx context.Context, from int64) (stop int64, damage, err error) {
	const recordsPerUpdate = 256
	reader, err := view.NewRecordReader(d.log, d.rest(from))
	if errors.Is(err, syscall.ERANGE) { // The damage ends inside an open transaction, whose records are hidden.
		return 0, nil, nil
	}
	if err != nil {
		return 0, nil, err
	}
	defer reader.Close()
	var line []byte
	for n := 0; ; n++ {
		record, err := reader.Next(ctx)
		switch {
		case errors.Is(err, io.EOF):
			return 0, nil, nil
		case errors.Is(err, syscall.EIO):
			return reader.Offset(), err, nil
		case err != nil:
			return 0, nil, err
		}
		line = d.Format.Render(line[:0], record)
		if _, err := d.out.Write(line); err != nil {
			return 0, nil, writeError(err)
		}
		if n%recordsPerUpdate == 0 {
			d.showProgress(record.Offset)
		}
	}
}

func writeError(err error) error {
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		return err
	}
	return fault.New(errno, "cannot write to standard output: %v; the output is incomplete", errno)
}
