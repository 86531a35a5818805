package main

// catStage times `consume --to log -- cat`, which ends with its records on the disk, beside `cat log >> log`, which does not.
func catStage(l *lab) contenders {
	c := l.corpus()
	input := l.loaded()
	rate := func(work func(output partition)) func() float64 {
		return func() float64 {
			output := l.mount().newTopic()
			seconds := timed(func() { work(output) })
			l.wantFile(output.log(), c.data, 1)
			output.discard()
			return float64(c.count) / seconds
		}
	}
	return contenders{
		topicfs: rate(func(output partition) {
			l.run(l.binary, "consume", "--cursor", l.name("stage"), input.file("."), "--to", output.log(), "--", "cat")
		}),
		plainCat: rate(func(output partition) { l.cat(input.log(), output.log()) }),
		syncedCat: rate(func(output partition) {
			l.cat(input.log(), output.log())
			output.sync()
		}),
	}
}
