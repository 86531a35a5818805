package tests

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/testenv"
)

// These tests are the recipes in docs/recipes.md.

// recipe returns the shell blocks under a heading, with the site's mount for /srv/topics.
func (s *site) recipe(heading string, count int) []string {
	s.t.Helper()
	blocks := s.docBlocks("recipes.md", heading, count)
	for i, block := range blocks {
		blocks[i] = "cd $MNT\n" + strings.ReplaceAll(block, "/srv/topics", s.mnt)
	}
	return blocks
}

func (s *site) docBlocks(page, heading string, count int) (blocks []string) {
	s.t.Helper()
	_, section, _ := strings.Cut(readFile(s.t, testenv.Root(s.t)+"/docs/"+page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, match[1])
	}
	if len(blocks) != count {
		s.t.Fatalf("%q in %s has %d shell blocks, want %d", heading, page, len(blocks), count)
	}
	return blocks
}

func TestCompactedTableKeepsBinaryKeysAndValues(t *testing.T) {
	testenv.Tool(t, "jq")
	s := mounted(t)
	blocks := s.recipe("A compacted table", 2)
	fill, read := blocks[0], blocks[1]
	s.sh(fill)
	_, promised, _ := strings.Cut(read, "\n# ")
	s.wantOutput(read, promised)

	appendTo(t, s.mnt+"/users/log.kv", "photo\told\nphoto\t\xff\nempty\t\n"+
		"\xfe\tbinary\n/g==\tlookalike\n\xfd\tdeleted\n\xfd\t\\N\n")
	const table = `{"key":"/g==","value":"lookalike"}
{"key":"alice","value":"Rome"}
{"key":"empty","value":""}
{"key":"photo","value_base64":"/w=="}
{"key_base64":"/g==","value":"binary"}
`
	s.wantOutput("{ "+read+"} | sort", table)
	s.sh(`for p in $MNT/users/[01]; do printf 'roll\nclean\n' > $p/ctl; done`)
	s.wantOutput("{ "+read+"} | sort", table)
}

func TestCopyOnAnotherMachineHasTheSettingsAndTheRecords(t *testing.T) {
	t.Parallel()
	a, b := mounted(t), mounted(t)
	// The other machine is a second mount, at which this ssh aims each path.
	script := `copy=$1; ssh() { shift; bash -c "${*//$MNT/$copy}"; }; ` + a.recipe("A copy on another machine", 1)[0]
	a.sh(`cd $MNT; mkdir -p orders/0; echo retention.ms=-1 > orders/config
		echo '{"key":"old","value":"1","timestamp":1000}' >> orders/0/log.jsonl`)
	for _, next := range []string{`echo cleanup.policy=compact > config; printf 'new\t2\n' >> log.kv`, `:`, `:`} {
		a.sh(script, b.mnt)
		b.sh(`echo clean > $MNT/orders/0/ctl`)
		for _, name := range []string{"/orders/config", "/orders/0/log.jsonl"} {
			wantFile(t, b.mnt+name, readFile(t, a.mnt+name))
		}
		a.sh(`cd $MNT/orders; ` + next)
	}
	wantFile(t, b.mnt+"/orders/0/log.kv", "old\t1\nnew\t2\n")
}

// sharedSite is a mount that other users can reach.
func sharedSite(t *testing.T, tool string) *site {
	t.Helper()
	needRoot(t)
	testenv.Tool(t, tool)
	s := mounted(t, "--allow-other")
	s.sh(`chmod 755 "$WORK" "$WORK/.."`)
	return s
}

// startService runs a script that execs a server, until the test ends.
func (s *site) startService(script string) *os.Process {
	s.t.Helper()
	var output strings.Builder
	server := s.command(script)
	server.Stdout, server.Stderr = &output, &output
	check(s.t, server.Start())
	s.t.Cleanup(func() {
		_ = server.Process.Signal(syscall.SIGTERM) // Wait says if it had ended
		if err := server.Wait(); err != nil || s.t.Failed() {
			s.t.Errorf("the server ended with %v:\n%s", err, &output)
		}
	})
	return server.Process
}

func (s *site) awaitLog(want string) {
	s.t.Helper()
	await(s.t, fmt.Sprintf("%q in the log", want), func() bool { return readFile(s.t, s.path("log")) == want })
}

// logThroughRestarts has a program log numbered lines while the worker is killed and reloaded. It
// returns what the log must have gained, given each line's prefix.
func (s *site) logThroughRestarts(prefix string, log func(n int)) (want string) {
	s.t.Helper()
	restarts := s.command(`for i in {1..8}; do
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
	check(s.t, <-done)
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
	check(t, err)
	check(t, free.Close())
	check(t, os.WriteFile(s.dir+"/nginx.conf", fmt.Appendf(nil, nginxConfig, s.path("log"), free.Addr()), 0o644))
	nginx := s.startService(`exec nginx -p "$WORK" -c nginx.conf -e error.log`)

	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}
	get := func(path string) bool {
		response, err := client.Get("http://" + free.Addr().String() + path)
		if err != nil {
			return false
		}
		defer response.Body.Close()
		_, err = io.Copy(io.Discard, response.Body)
		return err == nil
	}
	await(t, "nginx", func() bool { return get("/before") })
	s.awaitLog("/before\n")

	check(t, nginx.Signal(syscall.SIGUSR1))
	await(t, "the master's and the worker's reopen", func() bool {
		return strings.Count(readFile(t, s.dir+"/error.log"), ": reopening logs") == 2
	})
	await(t, "nginx", func() bool { return get("/after") })
	s.awaitLog("/before\n/after\n" + s.logThroughRestarts("/", func(n int) { get(fmt.Sprint("/", n)) }))
	if got := s.sh(`stat -c %U "$P/log"; grep -E '\[(error|crit|alert|emerg)\]' error.log || true`); got != "www-data\n" {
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
	check(t, os.WriteFile(s.dir+"/rsyslog.conf", fmt.Appendf(nil, rsyslogConfig, s.dir, s.path("log")), 0o644))
	s.sh(`mkdir run; chown 65534 run "$P/log"; chmod 640 "$P/log"`)
	rsyslog := s.startService(`exec setpriv --reuid 65534 --regid 65534 --clear-groups rsyslogd -n -f "$WORK/rsyslog.conf" -i "$WORK/run/pid"`)
	await(t, "rsyslog", func() bool { _, err := os.Stat(s.dir + "/run/pid"); return err == nil })
	await(t, "its socket", func() bool { _, err := os.Stat(s.dir + "/run/socket"); return err == nil })

	s.sh(`logger --socket run/socket --tag shop before`)
	s.awaitLog("shop: before\n")
	check(t, rsyslog.Signal(syscall.SIGHUP))
	s.sh(`logger --socket run/socket --tag shop after`)
	s.awaitLog("shop: before\nshop: after\n" + s.logThroughRestarts("shop: ", func(n int) { s.sh(`logger --socket run/socket --tag shop $1`, fmt.Sprint(n)) }))
}

func TestPythonLogsAcrossRestarts(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "python3")
	s := mounted(t)
	python := s.command(`exec python3 -uc "$1" "$P/log"`, `
import logging, sys
logging.basicConfig(filename=sys.argv[1], level=logging.INFO)
for line in sys.stdin:
    logging.info("%s", line.strip())
    print()`)
	lines, err := python.StdinPipe()
	check(t, err)
	logged, err := python.StdoutPipe()
	check(t, err)
	check(t, python.Start())
	log := func(n int) {
		fmt.Fprintln(lines, n)
		_, err := logged.Read(make([]byte, 1))
		check(t, err)
	}
	log(-1)
	want := "INFO:root:-1\n" + s.logThroughRestarts("INFO:root:", log)
	check(t, lines.Close())
	check(t, python.Wait())
	wantFile(t, s.path("log"), want)
}

func TestPythonLogsButCannotRotate(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "python3")
	s := mounted(t)
	got := s.sh(`python3 -c "$1" "$P/log" 2> errors; cat "$P/log"; grep -o -m1 PermissionError errors`, `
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
	needRoot(t)
	got := newSite(t).sh(`unshare -m bash -euc "$1" bash "$2"`, `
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
