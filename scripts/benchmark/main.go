// Benchmark measures topicfs beside a null mount, a plain file, Apache Kafka, Redis Streams and
// NATS JetStream. Run it through scripts/bench. To add a row, see rows.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"time"
)

func main() {
	var o options
	flag.StringVar(&o.only, "only", "", "run only the rows whose names match `REGEX`")
	flag.BoolVar(&o.quick, "quick", false, "run only the rows that most users feel, which takes five minutes")
	flag.IntVar(&o.rounds, "rounds", 5, "measure `N` rounds after the warm-up")
	flag.Float64Var(&o.scale, "scale", 1, "multiply every volume by `F`")
	flag.StringVar(&o.parent, "dir", "/var/tmp", "measure on the disk that holds `DIR`")
	flag.StringVar(&o.binary, "topicfs", "", "measure the binary at `PATH` instead of building one")
	flag.StringVar(&o.source, "source", ".", "the checkout is in `DIR`")
	flag.StringVar(&o.against, "against", "", "compare with the checkout in `DIR`, in place of the peers and the targets")
	flag.BoolVar(&o.noPeers, "no-peers", false, "leave out Kafka, Redis and JetStream where a row has other rivals")
	flag.Parse()
	o.noPeers = o.noPeers || o.against != ""

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	err := attempt(func() {
		switch serve := servers[flag.Arg(0)]; {
		case flag.NArg() == 0:
			run(ctx, o)
		case flag.NArg() == 2 && serve != nil:
			serve(ctx, flag.Arg(1))
		default:
			failf("unexpected argument %q; choose rows with -only", flag.Arg(0))
		}
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// servers are what this program runs as its own subprocesses.
var servers = map[string]func(ctx context.Context, dir string){"serve-null": serveNull, "serve-nats": serveNATS, "serve-floor": serveFloor}

type options struct {
	only, parent, binary, source, against string
	rounds                                int
	scale                                 float64
	noPeers, quick                        bool
}

func run(ctx context.Context, o options) {
	if o.rounds < 1 || o.scale <= 0 {
		failf("-rounds and -scale must be above 0")
	}
	only := must(regexp.Compile(o.only))
	chosen := slices.DeleteFunc(rows(), func(r row) bool { return !only.MatchString(r.name) || o.quick && !r.quick })
	if len(chosen) == 0 {
		failf("no row matches %q; scripts/benchmark/rows.go has their names", o.only)
	}
	l := newLab(ctx, o)
	defer l.close()
	l.build()
	if o.against != "" {
		o.source, o.binary = o.against, ""
		other := newLab(ctx, o)
		defer other.close()
		other.build()
		for i, r := range chosen {
			chosen[i] = r.against(other)
		}
	}

	printHeader(l)
	began := time.Now()
	defer func() { fmt.Printf("\nThat took %v.\n", time.Since(began).Round(time.Second)) }()
	var failures error
	for _, r := range chosen {
		err := attempt(func() { printRow(r, r.measure(l)) })
		l.checkInterrupt()
		if err != nil {
			printCells(r.name, "", "", "", "", "**failed**")
			failures = errors.Join(failures, fmt.Errorf("%s: %w", r.name, err))
		}
	}
	check(failures)
}

// failure is the panic that check raises and attempt catches. Any error spoils a measurement, so none is
// handled on the way.
type failure struct{ error }

func attempt(work func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause.error
		default:
			panic(cause)
		}
	}()
	work()
	return nil
}

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func failf(format string, args ...any) { check(fmt.Errorf(format, args...)) }
