package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/urfave/cli/v2"

	"topicfs/engine/verify"
	"topicfs/internal/monitor"
	"topicfs/internal/sys/fault"
)

func verifyCommand() *cli.Command {
	return &cli.Command{
		Name:      "verify",
		Usage:     "check every checksum, offset and index entry",
		ArgsUsage: "PATH",
		UsageText: "topicfs verify [--repair] PATH",
		Description: `PATH is a data directory, a partition's directory or one segment, of topicfs
or of Kafka. It may be in use, and is not changed. Damage gives exit status 1.

With --repair, PATH is a topicfs data directory or a partition's, and is not
mounted. Damaged bytes move to *.damaged files, and the offsets lost are printed.

topicfs verify ~/.local/share/topicfs`,
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "repair", Usage: "first take the damage out, keeping a copy of it", DisableDefaultText: true},
		},
		Action: runVerify,
	}
}

func runVerify(c *cli.Context) error {
	path, err := pathArgument(c)
	if err != nil {
		return err
	}
	if c.Bool("repair") {
		if err := repair(c, path); err != nil {
			return err
		}
	}
	bar := newProgressBar(c.App.ErrWriter, "verifying")
	v := verify.Verifier{Progress: bar.set, Found: func(problem error, isDamage bool) {
		kind := "note"
		if isDamage {
			kind = "damage"
		}
		bar.print(fmt.Errorf("%s: %w", kind, problem))
	}}
	err = v.Verify(c.Context, path)
	bar.clear()
	if err != nil {
		return explainMissing(path, err)
	}
	checked := fmt.Sprintf("%s, %s, %s, %s", count(v.Partitions, "partition"), count(v.Segments, "segment"), count(v.Records, "record"), count(v.Bytes, "byte"))
	if v.Damaged > 0 {
		fmt.Fprintf(c.App.Writer, "damaged: %s in %s\n", count(v.Damaged, "problem"), checked)
		return exitStatus(1)
	}
	_, err = fmt.Fprintf(c.App.Writer, "ok: %s\n", checked)
	return err
}

func repair(c *cli.Context, path string) error {
	if _, err := os.Stat(path); err != nil {
		return explainMissing(path, err)
	}
	v := verify.Verifier{Found: func(done error, _ bool) { fmt.Fprintf(c.App.Writer, "repair: %s\n", monitor.ErrorText(done)) }}
	err := v.Repair(c.Context, path)
	if errors.Is(err, syscall.EBUSY) {
		return fault.New(syscall.EBUSY, "cannot repair %s while it is in use; unmount it first, or stop `topicfs serve`", path)
	}
	return err
}

func count(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func explainMissing(path string, err error) error {
	if missing, ok := errors.AsType[*fs.PathError](err); ok && missing.Path == path && errors.Is(err, fs.ErrNotExist) {
		return fault.New(syscall.ENOENT, "%s does not exist; name something in the directory given to --data, such as DATA/orders-0", path)
	}
	return err
}
