package tools

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func TestPythonsTracebackIsOneRecord(t *testing.T) {
	testenv.Tool(t, "python3")
	t.Parallel()
	s := Mounted(t)
	s.Sh(s.Recipe("Python", 1)[0])
	setup := regexp.MustCompile("(?s)```python\n(.*?)```").FindStringSubmatch(ReadFile(t, testenv.Root(t)+"/docs/recipes.md"))[1]
	s.Sh(`python3 -c "$1"`, "import logging\n"+strings.ReplaceAll(setup, "/srv/topics", s.Mnt)+`
logging.getLogger().addHandler(logging.FileHandler("plain"))
logging.getLogger().handlers[1].setFormatter(logging.getLogger().handlers[0].formatter)
logging.info("before")
try:
    raise ValueError("a long cause\n" * 5000)
except ValueError:
    logging.exception("failed")
logging.info("after")`)
	s.WantOutput(`cd "$MNT/app/0"; cmp log "$WORK/plain"; cat end; grep -c 'ERROR failed\|^Traceback\|a long cause$' @1..2`, "3\n5002\n")
}

func TestLog4jsStackTraceIsOneRecord(t *testing.T) {
	jars := log4jJars(t)
	t.Parallel()
	s := Mounted(t)
	s.Sh(s.Recipe("Python", 1)[0])
	s.Sh(`mkdir "$MNT"/app/{1,2}; layout="<PatternLayout pattern='%d %p %m%n'/>"
		echo "<Configuration><Appenders>
			<RandomAccessFile name='a' fileName='$MNT/app/0/log'>$layout</RandomAccessFile>
			<File name='b' fileName='$MNT/app/1/log' bufferSize='262144'>$layout</File>
			<File name='c' fileName='$MNT/app/2/log'>$layout</File>
			<File name='d' fileName='plain'>$layout</File>
			</Appenders><Loggers><Root level='info'>$(printf "<AppenderRef ref='%s'/>" a b c d)</Root></Loggers></Configuration>" > log4j2.xml
		echo 'class A {
			static Exception deep(int n) { return n == 0 ? new Exception("outer", new Error("cause")) : deep(n - 1); }
			public static void main(String[] x) {
				var l = org.apache.logging.log4j.LogManager.getLogger();
				l.error("short", deep(0)); l.error("long", deep(800)); l.info("after");
			} }' > A.java
		java -cp ` + jars + `:. A.java
		for n in 0 1 2; do cmp plain "$MNT/app/$n/log"; done`)
	s.WantOutput(`cd "$MNT/app"; cat 0/end 1/end; grep -c 'ERROR short\|^Caused by' 2/@0..1`, "3\n3\n2\n")
}

func TestEventsStayWholeThroughRestarts(t *testing.T) {
	testenv.Slow(t, "it restarts the worker 16 times")
	t.Parallel()
	s := Mounted(t)
	s.Configure(`multiline.start=^event`)
	file := Open(t, s.Path("log"), os.O_WRONLY|os.O_APPEND)
	const prefix = "event\n one\n two\nevent\n "
	writes := 0
	want := logThroughRestarts(s, prefix, func(n int) {
		Write(t, file, fmt.Sprint(prefix, n, "\n"))
		writes++
	})
	WantFile(t, s.Path("log"), want)
	WantFile(t, s.Path("end"), fmt.Sprintln(2*writes))
}

func TestLargeWriteOfEventsKeepsItsBytes(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.Configure(`multiline.start=^event`)
	event := "event\n" + strings.Repeat("  a frame of the stack\n", 4)
	// The first write is encoded in chunks, and the kernel cuts the second.
	AppendTo(t, s.Path("log"), strings.Repeat(event, 9000))
	WantFile(t, s.Path("end"), "9000\n")
	AppendTo(t, s.Path("log"), strings.Repeat(event, 15000))
	WantFile(t, s.Path("log"), strings.Repeat(event, 24000))
	s.WantOutput(`grep -c '	event$' "$P/log.stamped"`, "24000\n")

	s.WantOutput(`end=$(cat "$P/end"); env printf 'event\n a\nevent\n' >> "$P/log@$end"; echo $(($(cat "$P/end") - end))`, "2\n")
}
