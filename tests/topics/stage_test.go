package topics

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// staged makes a site with the topics out and dead, which have no partition. Its scripts have `stage`, which consumes t.
func staged(t *testing.T) *Site {
	s := Mounted(t)
	s.Sh(`mkdir "$MNT"/{out,dead} bin; printf '#!/bin/sh\nexec topicfs consume --cursor c "$MNT/t" "$@"\n' > bin/stage; chmod +x bin/stage`)
	s.Env[0] = "PATH=" + s.Dir + "/bin:" + strings.TrimPrefix(s.Env[0], "PATH=")
	s.Env = append(s.Env, "OUT="+s.Mnt+"/out", "DEAD="+s.Mnt+"/dead")
	return s
}

func awaitFile(s *Site, name string) {
	Await(s.T, name, func() bool {
		_, err := os.Stat(s.Dir + "/" + name)
		return err == nil
	})
}

func TestStageStoresOutputWithItsCursor(t *testing.T) {
	t.Parallel()
	s := staged(t)
	s.Sh(`seq 3 >> "$P/log"`)
	s.WantFailure(`stage --to "$OUT/log" -- sh -c 'cat; printf frag; exit 3'`, 1, "stays at 0")
	s.WantFailure(`stage --to "$OUT/log" -- grep none`, 1, "exit status 1")
	s.WantFailure(`stage --to "$OUT/log" --ok-exit 1 -- cat`, 1, "exit status 0")
	s.WantOutput(`stage --to "$OUT/log" --ok-exit 0,1 -- grep none; cat "$P/cursors/c"; ls "$OUT"`, "3\nconfig\n")
	s.WantOutput(`echo 4 >> "$P/log"; stage --to "$OUT/log" -- sh -c 'cat; echo again > /dev/stdout; (sleep 0.05; printf late) &'
		echo 5 >> "$P/log"; stage --to "$OUT/0/log"; cat "$OUT/log"`, "4\nagain\nlate\n5\n")
	s.WantOutput(`echo 6 >> "$P/log"; stage --ok-exit 0,1 -- grep none; cat "$P/cursors/c" "$MNT/.errors"`, "6\n")
}

func TestStageWritesEachFormatAndKeepsAPartitionInOrder(t *testing.T) {
	t.Parallel()
	s := staged(t)
	s.Sh(`mkdir "$MNT/t/1" "$OUT"/{0..2} "$DEAD"/{0..2}`)
	s.WantOutput(`for i in 1 2 3; do echo a$i >> "$P/log"; echo b$i >> "$MNT/t/1/log"; stage --to "$OUT/log" -- cat; done
		cat "$OUT/0/log"; echo; cat "$OUT/1/log"`, "a1\na2\na3\n\nb1\nb2\nb3\n")
	s.WantOutput(`echo delete-before end > "$OUT/ctl"; seq 20 | sed 's/.*/k&\tv/' | tee -a "$P/log.kv" >> "$DEAD/log.kv"
		stage --format kv --to "$OUT/log.kv" -- cat; for p in 0 1 2; do cmp "$OUT/$p/log.kv" "$DEAD/$p/log.kv"; done`, "")
	for name, filter := range map[string]string{
		"no last newline": `cat`,
		"CRLF and a BOM":  `printf '\357\273\277'; sed 's/$/\r/'; printf '\n\r\n'`,
		"UTF-16":          `iconv -f UTF-8 -t UTF-16`,
	} {
		got := s.Sh(`echo delete-before end > "$OUT/ctl"; echo x >> "$P/log"
			stage --to "$OUT/1/log.jsonl" -- sh -c 'cat > /dev/null; printf "%s\n%s" "$0" "$0" | { '"$1"'; }' '{"key":"k","value":"é"}'
			cat "$OUT/1/log.kv"`, filter)
		WantText(t, name, got, "k\té\nk\té\n")
	}
}

func TestStageStoresNothingOfOutputThatIsRefused(t *testing.T) {
	t.Parallel()
	s := staged(t)
	s.Sh(`printf 'k\tv\n' >> "$P/log"; echo max.message.bytes=1000 > "$OUT/config"`)
	s.WantFailure(`stage --to "$OUT/log.kv" -- sh -c 'cat; echo bare'`, 1, `line 2: "bare" has no TAB`)
	s.WantFailure(`stage --to "$OUT/log.kv" -- sh -c 'cat; printf unended'`, 1, `line 2: "unended" has no TAB`)
	s.WantFailure(`stage --to "$OUT/log.jsonl" -- cat`, 1, "line 1")
	s.WantFailure(`stage --to "$OUT/log" -- sh -c 'cat; printf %02000d 1'`, 1, "max.message.bytes")
	s.WantOutput(`echo plain >> "$OUT/log"; cat "$OUT/log" "$P/cursors/c"`, "plain\n0\n")
}

func TestStageRefusesWrongUsageBeforeAnyRun(t *testing.T) {
	t.Parallel()
	s := staged(t)
	other := Mounted(t)
	s.Sh(`echo x >> "$P/log"; touch log; ln -s "$P/log" link`)
	for flags, cause := range map[string]string{
		`--to "$MNT/t/log"`:                      "part of the input",
		`--to link`:                              "part of the input",
		`--dead-letter t`:                        "part of the input",
		`--to ` + other.Path("log"):              "another mount",
		`--to "$OUT"`:                            "takes the log",
		`--to ""`:                                "takes the log",
		`--to "$OUT/log.batches"`:                "takes the log",
		`--to "$MNT/log"`:                        "not in one topic",
		`--ok-exit 0,`:                           "from 0 to 255",
		`--ok-exit 256`:                          "from 0 to 255",
		`--retries -1`:                           "at least 0",
		`--dead-letter "$DEAD" --format batches`: "cannot be cut",
	} {
		s.WantFailure(`stage `+flags+` -- touch ran`, 2, cause)
	}
	s.WantFailure(`stage --dead-letter "$DEAD"`, 2, "give one after --")
	s.WantFailure(`stage --to log -- touch ran`, 1, "no topicfs mount")
	s.WantFailure(`stage --dead-letter missing -- touch ran`, 1, "mkdir")
	s.WantFailure(`TMPDIR=/missing stage --to "$OUT/log" -- touch ran`, 1, "TMPDIR")
	s.WantOutput(`test ! -e ran; ls "$P/cursors"`, "")
}

func TestStageJoinsLinesWhereverItsWritesEnd(t *testing.T) {
	testenv.Slow(t, "it moves many records")
	t.Parallel()
	s := staged(t)
	s.WantOutput(`echo 'multiline.start=^E' > "$OUT/config"; echo x >> "$P/log"
		stage --to "$OUT/log" -- awk '{ for (i = 0; i < 3000; i++) { print "E" i; for (j = 0; j < 10; j++) printf " %099d\n", j } }'
		wc -l < "$OUT/log.jsonl"; grep -c '"value":"E' "$OUT/log.jsonl"; wc -l < "$OUT/log"`, "3000\n3000\n33000\n")
}

func TestSlowStageHoldsNoReaderBackAndLeavesNothingWhenKilled(t *testing.T) {
	t.Parallel()
	s := staged(t)
	s.Sh(`echo in >> "$P/log"; mkdir spool`)
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		stage := s.Command(`TMPDIR=spool exec stage --follow --to "$OUT/log" -- sh -c 'trap "exit 0" TERM; cat; printf frag; touch started; while sleep 0.02; do :; done'`)
		Check(t, stage.Start())
		awaitFile(s, "started")
		s.WantOutput(`rm started; echo plain >> "$OUT/log"; tail -n 1 "$OUT/log"`, "plain\n")
		Check(t, stage.Process.Signal(signal))
		if err := stage.Wait(); (err == nil) != (signal == syscall.SIGTERM) {
			t.Errorf("after %v: %v", signal, err)
		}
	}
	s.WantOutput(`ls -A spool; cat "$OUT/log" "$P/cursors/c"`, "plain\nplain\n0\n")
}

func TestStageGoesOnFromACursorThatIsMovedOrOvertaken(t *testing.T) {
	t.Parallel()
	s := staged(t)
	s.WantOutput(`seq 4 >> "$P/log"
		stage --to "$OUT/log" -- sh -c 'cat; test $TOPICFS_FROM != 0 || echo 2 > "$P/cursors/c"'; cat "$OUT/log"`, "3\n4\n")
	s.Sh(`seq 5 7 >> "$P/log"; echo delete-before 6 > "$P/ctl"`)
	s.WantFailure(`stage --to "$OUT/log" -- cat`, 1, "offsets 4 to 5 were deleted")
	s.WantOutput(`stage --on-gap start --to "$OUT/log" -- cat; cat "$OUT/log"`, "3\n4\n7\n")
}

func TestStageStopsIfItsCursorIsRemovedAndMadeAgain(t *testing.T) {
	t.Parallel()
	s := staged(t)
	const replacesOnce = `cat; echo >> runs; test $(wc -l < runs) != 1 || { rm "$P/cursors/c"; echo 2 > "$P/cursors/c"; }; test $(wc -l < runs) -lt 5`
	s.WantFailure(`seq 4 >> "$P/log"; stage --to "$OUT/log" -- sh -c '`+replacesOnce+`'`, 1, "was removed")
	s.WantOutput(`wc -l < runs; stage --to "$OUT/log"; cat "$OUT/log"`, "1\n3\n4\n")
}

// Ctrl-C reaches the command and consume at once, and the command may be the quicker.
func TestSignalToTheWholeJobDropsTheRun(t *testing.T) {
	testenv.Slow(t, "it makes many runs, to lose a race")
	t.Parallel()
	s := staged(t)
	s.WantOutput(`seq 2 >> "$P/log"
		for i in $(seq 100); do
			setsid -w stage --to "$OUT/log" -- sh -c 'trap "exit 0" INT; sed 2d; sleep 0.02; kill -INT 0' 2>> said || true
			setsid -w stage --ok-exit 0,1 -- sh -c 'trap "exit 1" TERM; sed d; sleep 0.02; kill -TERM 0' 2>> said || true
		done
		cat "$P/cursors/c"; ls "$OUT"; grep -c 'stays at 0' said || true`, "0\nconfig\n200\n")
}

func TestCommandWithoutItsInterpreterIsExplained(t *testing.T) {
	t.Parallel()
	s := staged(t)
	s.Sh(`echo a >> "$P/log"; printf '#!/bin/sh\r\ncat\r\n' > crlf; echo cat > bare; chmod +x crlf bare`)
	s.WantFailure(`stage -- ./crlf`, 1, "the interpreter that it names")
	s.WantFailure(`stage -- ./bare`, 1, "#!/bin/sh")
}

func TestStageOutlastsCompactionOfItsInput(t *testing.T) {
	testenv.Slow(t, "it moves many records")
	t.Parallel()
	s := staged(t)
	s.Configure("cleanup.policy=compact", "file.delete.delay.ms=0", "min.cleanable.dirty.ratio=0")
	s.WantOutput(`seq -f %0499g 30000 | sed 's/^/k\t/' >> "$P/log.kv"
		stage --to "$OUT/log" -- sh -c 'mkdir once 2> /dev/null && printf "roll\nclean\n" > "$P/ctl"; cat'
		sed 's/^0*//' "$OUT/log"`, "30000\n")
}

func TestStageCutsARunWhoseOutputDoesNotFit(t *testing.T) {
	testenv.Slow(t, "it moves many records")
	NeedRoot(t)
	s := staged(t)
	s.Sh(`mkdir spool; mount -t tmpfs -o size=256k spool spool; seq -f %099g 30000 >> "$P/log"`)
	defer s.Sh(`umount spool`)
	s.WantOutput(`TMPDIR=spool stage --to "$OUT/log" -- cat; cmp "$P/log" "$OUT/log"`, "")
	s.WantFailure(`echo x >> "$P/log"; TMPDIR=spool stage --to "$OUT/log" --dead-letter dead -- yes`, 1, "no room to hold the output in spool")
}

func TestStageRefusesOutputPastTheLimit(t *testing.T) {
	testenv.Slow(t, "it writes 4 GiB")
	s := staged(t)
	s.WantFailure(`echo x >> "$P/log"; stage --to "$OUT/log" -- yes`, 1, "larger than 4 GiB")
}

func TestStageNeedsOnlyItsOwnRights(t *testing.T) {
	s := OpenToOthers(t)
	s.Sh(`cp "$(command -v topicfs)" topicfs; mkdir -p "$MNT"/{out,shut}/0; chmod 600 "$MNT/shut/0/log"; chmod 622 "$MNT/out/0/log"; chown 1001 "$P/cursors"`)
	const stage = `"$WORK/topicfs" consume --cursor c . --to `
	s.WantDenied(LogOwner, stage+`"$MNT/shut/log" -- cat`, stage+`"$MNT/out/log" --dead-letter shut -- cat`,
		`exec 3> cursors/transaction=c; echo begin x >&3; echo no >> "$MNT/shut/0/log+x"`,
		`exec 3> cursors/transaction=c; echo begin x >&3; echo no >> "$MNT/shut/log+x.kv"`)
	s.WantDenied(Stranger, `echo begin x > cursors/transaction=c`, stage+`"$MNT/out/log" -- cat`)
	s.WantAllowed(LogOwner, stage+`"$MNT/out/log" -- cat`)

	commands := Open(t, s.Path("cursors/transaction=c"), os.O_WRONLY)
	Write(t, commands, "begin mine\n")
	s.WantFailure(`setpriv `+Stranger+` bash -c 'echo no >> "$MNT/out/log+mine"'`, 1, "canceled")
	Write(t, commands, "commit 1 1\n")
	s.WantOutput(`cat "$MNT/out/log"`, "secret\n")
}

func TestTransactionFilesFromAShell(t *testing.T) {
	t.Parallel()
	s := staged(t)
	s.Sh(`seq 3 >> "$P/log"; touch "$P/cursors/c"`)
	const begin = `exec 3> "$P/cursors/transaction=c"; echo begin x >&3; `
	s.WantOutput(begin+`printf a >> "$OUT/log+x"; printf 'k\tb' >> "$DEAD/log+x.kv"; cat "$OUT/log"; echo commit 0 1 >&3
		cat "$OUT/log" "$DEAD/log" "$P/cursors/c"`, "a\nb\n1\n")
	s.WantFailure(begin+`echo no >> "$OUT/log+x"; echo commit 0 2 >&3`, 1, "File exists")
	s.WantFailure(begin+`echo no >> "$OUT/log+x"; echo bad >> "$OUT/log+x.kv" || echo commit 1 2 >&3`, 1, "Invalid argument")
	s.WantFailure(begin+`exec 4>> "$OUT/log+x"; echo no >> "$DEAD/log+x"; echo no >&4 || echo commit 1 2 >&3`, 1, "Invalid argument")
	s.WantFailure(begin+`echo no >> "$OUT/log+x"; echo abort >&3; echo commit 1 2 >&3`, 1, "canceled")
	s.WantFailure(begin+`echo no > "$OUT/log+x"`, 1, "not permitted")
	s.Sh(begin + `echo no >> "$OUT/log+x"; echo after >> "$OUT/log"`)
	Await(t, "the last close to abort", func() bool { return strings.HasSuffix(ReadFile(t, s.Mnt+"/out/log"), "after\n") })
	s.WantOutput(`cat "$OUT/log" "$DEAD/log" "$P/cursors/c"`, "a\nafter\nb\n1\n")
}
