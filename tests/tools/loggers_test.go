package tools

import (
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func TestWriterThatSeeksToTheEndAppends(t *testing.T) {
	s := Mounted(t)
	log := s.Path("log")
	AppendTo(t, log, "one\n")
	file := Open(t, log, os.O_RDWR)
	_, err := file.WriteString("at the start\n")
	WantErrno(t, "a write at 0", err, syscall.EPERM)
	_, err = file.WriteAt([]byte("x\n"), 3)
	WantErrno(t, "a write before the end", err, syscall.EPERM)

	AppendTo(t, log, "two\n")
	end, err := file.Seek(0, io.SeekEnd)
	Check(t, err)
	Write(t, file, "thr")
	s.Sh(`echo other >> "$P/log"; echo delete-before 1 > "$P/ctl"`)
	s.KillWorker()
	Write(t, file, "ee\n")
	for _, position := range []int64{0, end, end + 5, end + 7, 1 << 30} {
		_, err = file.WriteAt([]byte("x\n"), position)
		WantErrno(t, "a write that does not follow the last", err, syscall.EPERM)
	}
	Write(t, file, "four\n")
	WantFile(t, log, "two\nother\nthree\nfour\n")
	s.WantFailure(`echo x | dd of="$P/log" conv=notrunc`, 1, "not permitted")
}

func TestPartitionBelongsToWhoeverMadeIt(t *testing.T) {
	t.Parallel()
	s := OpenToOthers(t)
	s.Sh(`chown 1001 "$MNT/t"; chmod 1777 "$MNT"`)
	s.WantAllowed(LogOwner, `mkdir ../1; cd ../1; echo x >> log; touch cursors/c`,
		`umask 027; mkdir -p "$MNT/own/0"; cd "$MNT/own"; echo retention.ms=1d > config; printf 'k\tv\n' >> log.kv; echo roll > 0/ctl; cat 0/segments/*`)
	s.WantDenied(Stranger, `echo x >> ../1/log`, `cat "$MNT/own/0/log"`)
	s.WantOutput(`cd "$MNT"; stat -c '%u:%g %a' t/1 t/1/log own own/config own/0/log own/0/segments`,
		"1001:1001 755\n1001:1001 644\n1001:1001 750\n1001:1001 640\n1001:1001 640\n1001:1001 750\n")
}

// log4jJars returns Log4j's class path.
func log4jJars(t *testing.T) string {
	t.Helper()
	testenv.JavaTool(t, "javac")
	const jars = "/usr/share/java/log4j-api.jar:/usr/share/java/log4j-core.jar"
	if _, err := os.Stat(strings.Split(jars, ":")[1]); err != nil {
		testenv.Missing(t, "this test needs Log4j: %v", err)
	}
	return jars
}

func TestLog4jRandomAccessFileAppends(t *testing.T) {
	jars := log4jJars(t)
	t.Parallel()
	s := Mounted(t)
	s.WantOutput(`echo before >> "$P/log"
		echo "<Configuration><Appenders><RandomAccessFile name='a' fileName='$P/log'><PatternLayout pattern='%m%n'/></RandomAccessFile></Appenders>
			<Loggers><Root level='info'><AppenderRef ref='a'/></Root></Loggers></Configuration>" > log4j2.xml
		echo 'class A { public static void main(String[] x) { var l = org.apache.logging.log4j.LogManager.getLogger(); l.info("one"); l.info("two"); } }' > A.java
		java -cp `+jars+`:. A.java; cat "$P/log"`, "before\none\ntwo\n")
}

func TestJavaUtilLoggingRecipe(t *testing.T) {
	testenv.JavaTool(t, "javac")
	t.Parallel()
	s := Mounted(t)
	recipe := strings.NewReplacer("app/0", "t/0", "/var/log", s.Dir, "/etc", s.Dir).Replace(s.Recipe("Java", 1)[0])
	s.WantOutput(`mkdir app; echo before >> "$P/log"; (`+recipe+`)
		echo 'class A { public static void main(String[] x) { java.util.logging.Logger.getGlobal().info("paid"); } }' > A.java
		for i in 1 2; do java -Djava.util.logging.config.file=logging.properties A.java; done; grep -o 'before\|paid' "$P/log"`, "before\npaid\npaid\n")
}

func TestStandardErrorRecipe(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.Sh(`printf '#!/bin/sh\necho one > /dev/stderr; echo two >&2; echo out; exit 3\n' > job; chmod +x job`)
	s.WantFailure(`./job 2>> "$P/log"; cat "$P/log"`, 3, "")
	s.Sh(`echo delete-before end > "$P/ctl"`)
	recipe := strings.NewReplacer("app/0", "t/0", "./job", s.Dir+"/job").Replace(s.Recipe("A script that writes to /dev/stderr", 1)[0])
	WantText(t, "the job's output", s.WantFailure(recipe, 3, ""), "out\n")
	WantFile(t, s.Path("log"), "one\ntwo\n")
}
