package tools

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func TestCompactedTableKeepsBinaryKeysAndValues(t *testing.T) {
	testenv.Tool(t, "jq")
	s := Mounted(t)
	blocks := s.Recipe("A compacted table", 2)
	fill, read := blocks[0], blocks[1]
	s.Sh(fill)
	_, promised, _ := strings.Cut(read, "\n# ")
	s.WantOutput(read, promised)

	AppendTo(t, s.Mnt+"/users/log.kv", "photo\told\nphoto\t\xff\nempty\t\n"+
		"\xfe\tbinary\n/g==\tlookalike\n\xfd\tdeleted\n\xfd\t\\N\n")
	const table = `{"key":"/g==","value":"lookalike"}
{"key":"alice","value":"Rome"}
{"key":"empty","value":""}
{"key":"photo","value_base64":"/w=="}
{"key_base64":"/g==","value":"binary"}
`
	s.WantOutput("{ "+read+"} | sort", table)
	s.Sh(`for p in $MNT/users/[01]; do printf 'roll\nclean\n' > $p/ctl; done`)
	s.WantOutput("{ "+read+"} | sort", table)
}

func TestCopyOnAnotherMachineHasTheSettingsAndTheRecords(t *testing.T) {
	t.Parallel()
	a, b := Mounted(t), Mounted(t)
	// The other machine is a second mount, at which this ssh aims each path.
	script := `copy=$1; ssh() { shift; bash -c "${*//$MNT/$copy}"; }; ` + a.Recipe("A copy on another machine", 1)[0]
	a.Sh(`cd $MNT; mkdir -p orders/0; echo retention.ms=-1 > orders/config
		echo '{"key":"old","value":"1","timestamp":1000}' >> orders/0/log.jsonl`)
	for _, next := range []string{`echo cleanup.policy=compact > config; printf 'new\t2\n' >> log.kv`, `:`, `:`} {
		a.Sh(script, b.Mnt)
		b.Sh(`echo clean > $MNT/orders/0/ctl`)
		for _, name := range []string{"/orders/config", "/orders/0/log.jsonl"} {
			WantFile(t, b.Mnt+name, ReadFile(t, a.Mnt+name))
		}
		a.Sh(`cd $MNT/orders; ` + next)
	}
	WantFile(t, b.Mnt+"/orders/0/log.kv", "old\t1\nnew\t2\n")
}

// sharedSite is a mount that other users can reach.
func sharedSite(t *testing.T, tool string) *Site {
	t.Helper()
	NeedRoot(t)
	testenv.Tool(t, tool)
	s := Mounted(t, "--allow-other")
	s.Sh(`chmod 755 "$WORK" "$WORK/.."`)
	return s
}

// startService runs a script that execs a server, until the test ends.
func startService(s *Site, script string) *os.Process {
	s.T.Helper()
	var output strings.Builder
	server := s.Command(script)
	server.Stdout, server.Stderr = &output, &output
	Check(s.T, server.Start())
	s.T.Cleanup(func() {
		_ = server.Process.Signal(syscall.SIGTERM) // Wait says if it had ended
		if err := server.Wait(); err != nil || s.T.Failed() {
			s.T.Errorf("the server ended with %v:\n%s", err, &output)
		}
	})
	return server.Process
}

func awaitLog(s *Site, want string) {
	s.T.Helper()
	Await(s.T, fmt.Sprintf("%q in the log", want), func() bool { return ReadFile(s.T, s.Path("log")) == want })
}

// logThroughRestarts has a program log numbered lines while the worker is killed and reloaded. It
// returns what the log must have gained, given each line's prefix.
func logThroughRestarts(s *Site, prefix string, log func(n int)) (want string) {
	s.T.Helper()
	restarts := s.Command(`for i in {1..8}; do
		killed=$(grep -oP '"worker":\K\d+' "$MNT/.daemon"); kill -9 $killed
		while grep -q ":$killed," "$MNT/.daemon"; do :; done
		topicfs reload "$MNT"
	done`)
	done := make(chan error, 1)
	go func() { done <- restarts.Run() }()
	for n := 0; len(done) == 0; n++ {
		log(n)
		want += fmt.Sprint(prefix, n, "\n")
	}
	Check(s.T, <-done)
	return want
}

const nginxConfig = `
user www-data;
daemon off;
pid nginx.pid;
error_log error.log notice;
events {}
http {
	client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
	log_format short $uri;
	access_log %s short;
	server { listen %s; return 204; }
}`

func TestNginxLogsAcrossAReopenAndRestarts(t *testing.T) {
	t.Parallel()
	s := sharedSite(t, "nginx")
	free, err := net.Listen("tcp", "127.0.0.1:0")
	Check(t, err)
	Check(t, free.Close())
	Check(t, os.WriteFile(s.Dir+"/nginx.conf", fmt.Appendf(nil, nginxConfig, s.Path("log"), free.Addr()), 0o644))
	nginx := startService(s, `exec nginx -p "$WORK" -c nginx.conf -e error.log`)

	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: Patience}
	get := func(path string) bool {
		response, err := client.Get("http://" + free.Addr().String() + path)
		if err != nil {
			return false
		}
		defer response.Body.Close()
		_, err = io.Copy(io.Discard, response.Body)
		return err == nil
	}
	Await(t, "nginx", func() bool { return get("/before") })
	awaitLog(s, "/before\n")

	Check(t, nginx.Signal(syscall.SIGUSR1))
	Await(t, "the master's and the worker's reopen", func() bool {
		return strings.Count(ReadFile(t, s.Dir+"/error.log"), ": reopening logs") == 2
	})
	Await(t, "nginx", func() bool { return get("/after") })
	awaitLog(s, "/before\n/after\n"+logThroughRestarts(s, "/", func(n int) { get(fmt.Sprint("/", n)) }))
	if got := s.Sh(`stat -c %U "$P/log"; grep -E '\[(error|crit|alert|emerg)\]' error.log || true`); got != "www-data\n" {
		t.Errorf("the log's owner, and nginx's complaints: %q", got)
	}
}

const rsyslogConfig = `
global(processInternalMessages="on")
module(load="imuxsock" SysSock.Use="off")
input(type="imuxsock" Socket="%s/run/socket")
template(name="short" type="string" string="%%syslogtag%%%%msg%%\n")
if $programname == "shop" then action(type="omfile" file="%s" template="short")
`

func TestRsyslogLogsAsItsOwnUser(t *testing.T) {
	t.Parallel()
	s := sharedSite(t, "rsyslogd")
	Check(t, os.WriteFile(s.Dir+"/rsyslog.conf", fmt.Appendf(nil, rsyslogConfig, s.Dir, s.Path("log")), 0o644))
	s.Sh(`mkdir run; chown 65534 run "$P/log"; chmod 640 "$P/log"`)
	rsyslog := startService(s, `exec setpriv --reuid 65534 --regid 65534 --clear-groups rsyslogd -n -f "$WORK/rsyslog.conf" -i "$WORK/run/pid"`)
	Await(t, "rsyslog", func() bool { _, err := os.Stat(s.Dir + "/run/pid"); return err == nil })
	Await(t, "its socket", func() bool { _, err := os.Stat(s.Dir + "/run/socket"); return err == nil })

	s.Sh(`logger --socket run/socket --tag shop before`)
	awaitLog(s, "shop: before\n")
	Check(t, rsyslog.Signal(syscall.SIGHUP))
	s.Sh(`logger --socket run/socket --tag shop after`)
	awaitLog(s, "shop: before\nshop: after\n"+logThroughRestarts(s, "shop: ", func(n int) { s.Sh(`logger --socket run/socket --tag shop $1`, fmt.Sprint(n)) }))
}

func TestPythonLogsAcrossRestarts(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "python3")
	s := Mounted(t)
	python := s.Command(`exec python3 -uc "$1" "$P/log"`, `
import logging, sys
logging.basicConfig(filename=sys.argv[1], level=logging.INFO)
for line in sys.stdin:
    logging.info("%s", line.strip())
    print()`)
	lines, err := python.StdinPipe()
	Check(t, err)
	logged, err := python.StdoutPipe()
	Check(t, err)
	Check(t, python.Start())
	log := func(n int) {
		fmt.Fprintln(lines, n)
		_, err := logged.Read(make([]byte, 1))
		Check(t, err)
	}
	log(-1)
	want := "INFO:root:-1\n" + logThroughRestarts(s, "INFO:root:", log)
	Check(t, lines.Close())
	Check(t, python.Wait())
	WantFile(t, s.Path("log"), want)
}

func TestPythonLogsButCannotRotate(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "python3")
	s := Mounted(t)
	got := s.Sh(`python3 -c "$1" "$P/log" 2> errors; cat "$P/log"; grep -o -m1 PermissionError errors`, `
import logging, logging.handlers, sys
logging.basicConfig(handlers=[logging.FileHandler(sys.argv[1])], level=logging.INFO)
logging.info("paid %d", 42)
rotating = logging.handlers.RotatingFileHandler(sys.argv[1], maxBytes=1, backupCount=1)
logging.basicConfig(handlers=[rotating], force=True)
logging.warning("lost")`)
	if want := "INFO:root:paid 42\nPermissionError\n"; got != want {
		t.Errorf("printed %q, want %q", got, want)
	}
}

// The inner namespace is the container, and the outer one its host.
func TestContainerSeesARemount(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	got := NewSite(t).Sh(`unshare -m bash -euc "$1" bash "$2"`, `
mkdir srv parent direct; mkfifo turn done
mount --bind srv srv; mount --make-shared srv
trap 'topicfs unmount --force srv/topics' EXIT
topicfs mount srv/topics --data data > /dev/null
mkdir -p srv/topics/t/0
unshare -m --propagation slave bash -euc "$1" &
read < done
topicfs unmount srv/topics
topicfs mount srv/topics --data data > /dev/null
echo > turn
wait $!
cat srv/topics/t/0/log`, `
mount --rbind srv parent; mount --make-rslave parent
mount --bind srv/topics direct
echo before >> parent/topics/t/0/log
echo > done; read < turn
echo after >> parent/topics/t/0/log
cat direct/t/0/log 2>&1 | grep -o 'not connected'`)
	if want := "not connected\nbefore\nafter\n"; got != want {
		t.Errorf("printed %q, want %q", got, want)
	}
}
