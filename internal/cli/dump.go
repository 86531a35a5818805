package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/engine/view"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

const outputBufferSize = 256 << 10

func dumpFormats() []string { return append([]string{format.Text.Name}, format.Suffixes()...) }

func dumpCommand() *cli.Command {
	return &cli.Command{
		Name:      "dump",
		Usage:     "print a partition, a segment or an index, with no mount",
		ArgsUsage: "PATH",
		UsageText: "topicfs dump [flags] PATH",
		Description: `Without --format it prints a line for each batch, or for each entry of an index.
It changes nothing. It goes on past damage, names what it skipped, and exits 1.
A POINT is as in an @ name: 1234, start, end, -100 or ts=TIME.

topicfs dump data/orders-0
topicfs dump data/orders-0 --format jsonl --from ts=-1h --to +10`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "format", Usage: "print the records as `F`: " + strings.Join(dumpFormats(), ", ")},
			&cli.StringFlag{Name: "from", Usage: "start at `POINT`", DefaultText: "start"},
			&cli.StringFlag{Name: "to", Usage: "stop before `POINT`, or after +N offsets", DefaultText: "end"},
			readUncommittedFlag(),
		},
		Action: runDump,
	}
}

// dump is one run of the command.
type dump struct {
	path            string
	format          *format.Format // nil to describe batches
	span            name.Name
	readUncommitted bool

	stdout    io.Writer
	out       *bufio.Writer
	progress  *progress
	partition *partition.Partition
	wanted    record.Range
	skipped   map[string]bool
}

func runDump(c *cli.Context) error {
	d, err := readDumpRequest(c)
	if err != nil {
		return err
	}
	signal.Ignore(syscall.SIGPIPE) // so that write and sendfile end alike
	columns, entries, err := segment.ReadIndex(d.path)
	switch {
	case errors.Is(err, syscall.ENOTSUP):
		err = d.printLog(c.Context)
	case c.NumFlags() > 0:
		return usagef(c, "%s is an index, which is printed whole and takes no flags", d.path)
	default:
		d.printIndex(columns, entries)
	}
	d.progress.clear()
	if flushErr := d.out.Flush(); err == nil {
		err = writeError(flushErr)
	}
	if err != nil && !errors.Is(err, syscall.EPIPE) {
		return explainMissing(d.path, err)
	}
	if len(d.skipped) > 0 {
		return exitStatus(1)
	}
	return nil
}

func readDumpRequest(c *cli.Context) (*dump, error) {
	path, err := pathArgument(c)
	if err != nil {
		return nil, err
	}
	d := &dump{
		path: path, span: name.Name{From: name.Point{Kind: name.Start}},
		readUncommitted: c.Bool("read-uncommitted") || !c.IsSet("format"),
		stdout:          c.App.Writer, out: bufio.NewWriterSize(c.App.Writer, outputBufferSize),
		progress: newProgress(c.App.ErrWriter, "dumping"), skipped: map[string]bool{},
	}
	if isTerminal(d.stdout) { // the bar would be mixed with the records
		d.progress.wanted = false
	}
	if c.IsSet("format") {
		if !slices.Contains(dumpFormats(), c.String("format")) {
			return nil, usagef(c, "--format %q is not one of %s", c.String("format"), strings.Join(dumpFormats(), ", "))
		}
		d.format = format.Public(c.String("format"))
	}
	now := time.Now()
	if c.IsSet("from") {
		if d.span.From, err = name.ParsePoint(c.String("from"), now); err != nil {
			return nil, usagef(c, "--from: %v", err)
		}
	}
	if c.IsSet("to") {
		to, err := name.ParseTo(d.span.From, c.String("from"), c.String("to"), now)
		if err != nil {
			return nil, usagef(c, "--to: %v", err)
		}
		d.span.To = &to
	}
	return d, nil
}

func (d *dump) printIndex(columns []string, entries [][]int64) {
	for _, entry := range entries {
		fields := make([]string, len(columns))
		for i, column := range columns {
			fields[i] = column + "=" + strconv.FormatInt(entry[i], 10)
		}
		fmt.Fprintln(d.out, strings.Join(fields, " "))
	}
}

// skip reports something that the output leaves out. It prints each problem only once.
func (d *dump) skip(problem error) {
	if !d.skipped[problem.Error()] {
		d.skipped[problem.Error()] = true
		_ = d.out.Flush() // keeps the order on a terminal; the next write repeats any error
		d.progress.print(problem)
	}
}

// sortReport takes the engine's reports. Only one of lost records fails the dump.
func (d *dump) sortReport(_ string, problem error) {
	switch {
	case errors.Is(problem, partition.ErrRecordsLost):
		d.skip(problem)
	case errors.As(problem, new(*segment.DamageError)): // it counts only if the range has it, and is met then
	default:
		d.progress.print(fmt.Errorf("note: %w", problem))
	}
}

// rest returns what is wanted from an offset on.
func (d *dump) rest(from int64) record.Range {
	rest := d.wanted
	rest.From = from
	return rest
}

// pastDamage finds the first batch after from that follows damage. met says that the
// damage is at from itself; otherwise it is somewhere after it.
func (d *dump) pastDamage(ctx context.Context, from int64, met bool) (next int64, found bool) {
	for b, err := range d.partition.Batches(ctx, record.Offsets(from, d.wanted.To)) {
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

func (d *dump) printLog(ctx context.Context) error {
	p, done, err := partition.Inspect(ctx, d.path, partition.Options{
		ReadUncommitted: d.readUncommitted,
		Report:          d.sortReport,
	})
	if err != nil {
		return err
	}
	defer done()
	d.partition = p
	if d.wanted, err = d.span.Range(ctx, p, time.Now()); err != nil {
		return err
	}
	inRange, err := view.NewRecordReader(p, d.wanted)
	if err != nil {
		return err
	}
	inRange.Close()
	switch d.format {
	case nil:
		return d.describeBatches(ctx)
	case format.Batches:
		return d.sendBatches(ctx)
	default:
		return d.printRecords(ctx)
	}
}

func (d *dump) showProgress(offset int64) {
	d.progress.set(offset-d.wanted.From, min(d.wanted.To, d.partition.End())-d.wanted.From)
}

func (d *dump) describeBatches(ctx context.Context) error {
	if d.wanted.From == d.wanted.To {
		return nil
	}
	for b, err := range d.partition.Batches(ctx, d.wanted) {
		if errors.Is(err, syscall.EIO) {
			d.skip(err)
			continue
		} else if err != nil {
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
func (d *dump) printRecords(ctx context.Context) error {
	for from, more := d.wanted.From, true; more; {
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
func (d *dump) printRun(ctx context.Context, from int64) (stop int64, damage, err error) {
	const recordsPerUpdate = 256
	reader, err := view.NewRecordReader(d.partition, d.rest(from))
	if errors.Is(err, syscall.ERANGE) { // the damage reached into an open transaction
		return 0, nil, nil
	} else if err != nil {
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
		line = d.format.Render(line[:0], record)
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
