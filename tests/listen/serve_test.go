package listen

import (
	"bufio"
	"errors"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

const serveData = `topicfs serve --data "$DATA" --listen 0 `

// server is a running `topicfs serve`.
type server struct {
	Endpoint
	site    *Site
	command *exec.Cmd
}

// startServer runs a script that becomes `topicfs serve`. It returns once that has printed its address, which the
// site's scripts get as $BROKERS. The log is in serve.log.
func startServer(s *Site, script string, args ...string) server {
	testenv.Tool(s.T, "kcat")
	command := s.Command("exec 2> serve.log; "+script, args...)
	stdout, err := command.StdoutPipe()
	Check(s.T, err)
	Check(s.T, command.Start())
	s.T.Cleanup(func() {
		_, _ = command.Process.Kill(), command.Wait()
		s.CheckLog(ReadFile(s.T, s.Dir+"/serve.log"))
	})
	line, err := bufio.NewReader(stdout).ReadString('\n')
	Check(s.T, err)
	address := strings.TrimSpace(line)
	s.Env = append(s.Env, "BROKERS="+address, "T=t")
	return server{Endpoint{Brokers: address}, s, command}
}

// stop wants the exit status 0.
func (s server) stop(signal syscall.Signal) {
	s.site.T.Helper()
	Check(s.site.T, s.command.Process.Signal(signal))
	Check(s.site.T, s.command.Wait())
}

func (s server) clusterID() string {
	metadata, err := s.Admin(s.site.T).BrokerMetadata(Patiently(s.site.T))
	Check(s.site.T, err)
	return metadata.Cluster
}

func TestServeNeedsNeitherFUSENorPrivileges(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	testenv.Tool(t, "setpriv")
	s := NewSite(t)
	s.Data = s.Dir + "/home/data"
	s.Env = append(s.Env, "DATA="+s.Data)
	// It is also the first process of its namespace, as in a container.
	served := startServer(s, `exec unshare --mount --pid --kill-child bash -euc "$1"`, InNamespace+`rm /dev/fuse; hide_fusermount
		as_user 'topicfs mount $MNT --listen 0' 2> refusal || true
		exec setpriv --reuid 65534 --regid 65534 --clear-groups --no-new-privs --pdeathsig KILL `+serveData)
	s.WantOutput(`grep -c 'use .topicfs serve' refusal; grep -o 'pid=1 ' serve.log; stat -c '%u %a' $DATA`, "1\npid=1 \n65534 700\n")
	s.WantOutput(`setpriv --reuid 65534 --regid 65534 --clear-groups `+KcatWritesT+`<<< paid; `+KcatReadsT, "paid\n")
	s.WantOutput(`setpriv `+Stranger+` bash -c 'exec 3<> /dev/tcp/${BROKERS/://}; cat <&3'`, "")
	Await(t, "the refusal", func() bool { return strings.Contains(ReadFile(t, s.Dir+"/serve.log"), "it belongs to user 1003") })

	pid := ChildrenOf(served.command.Process.Pid)[0]
	if children := ChildrenOf(pid); len(children) > 0 {
		t.Errorf("serve has started the processes %v", children)
	}
	Check(t, syscall.Kill(pid, syscall.SIGTERM))
	Check(t, served.command.Wait())
}

func TestServedDirectoryIsDumpedMeanwhileAndMountedAfterwards(t *testing.T) {
	t.Parallel()
	s := NewSite(t)
	manager, err := net.ListenPacket("unixgram", "@"+s.Dir[max(0, len(s.Dir)-90):])
	Check(t, err)
	defer manager.Close()
	served := startServer(s, `NOTIFY_SOCKET=$1 exec `+serveData+`--set retention.ms=30d --log-format json`, manager.LocalAddr().String())
	Check(t, manager.SetReadDeadline(time.Now().Add(Patience)))
	notice := make([]byte, 100)
	n, _, err := manager.ReadFrom(notice)
	Check(t, err)
	WantText(t, "the notice", string(notice[:n]), "READY=1")

	s.WantOutput(KcatWritesT+`<<< paid; topicfs dump --format raw $DATA/t-0`, "paid")
	Check(t, commitOffset(t, served.Admin(t), "t", 0, 1))
	s.WantFailure(serveData, 1, "in use by another topicfs")
	s.WantFailure(`topicfs verify --repair $DATA`, 1, "stop `topicfs serve`")
	if testenv.Long() { // A mount waits two seconds for the lock.
		s.WantFailure(`topicfs mount $MNT --data $DATA`, 1, "in use by another topicfs")
	}
	id := served.clusterID()
	served.stop(syscall.SIGINT)
	s.WantOutput(`grep -o '"msg":"[a-z]*"' serve.log | xargs; grep -ac '"open": *false' $DATA/topicfs.served`, "msg:serving msg:stopping\n1\n")

	s.Mount("--listen", "0")
	s.WantOutput(`cat $P/log $P/cursors/g; grep -c '^retention.ms=2592000000' $MNT/t/config`, "paid\n1\n1\n")
	WantText(t, "the mount's cluster id", server{Endpoint: s.FindListener(), site: s}.clusterID(), id)
	s.WantFailure(serveData, 1, "in use by another topicfs")
}

func TestServeCleansAndAdvisesWithoutAMount(t *testing.T) {
	t.Parallel()
	s := NewSite(t)
	served := startServer(s, `exec `+serveData+`--check-interval 20ms --max-bytes 4MiB --set cleanup.policy=compact,delete `+
		`--set segment.bytes=1KiB --set retention.bytes=2KiB --set max.message.bytes=8MiB`)
	s.Sh(`seq -f %g:value 200 | ` + KcatWritesT + `-K: -X batch.num.messages=10`)
	Await(t, "retention", func() bool {
		_, err := os.Stat(s.Data + "/t-0/00000000000000000000.log")
		return errors.Is(err, os.ErrNotExist)
	})
	s.WantFailure(KcatWritesT+`<<< keyless`, 1, "failed to validate record")
	s.WantFailure(`printf 'k:%05000000d\n' 0 | `+KcatWritesT+`-K: -X message.max.bytes=8000000 -X retries=0`, 1, "Delivery failed")
	served.stop(syscall.SIGTERM)
	s.WantOutput(`grep -o 'has no key\|another --max-bytes\|log\.kv\|reload\|\.errors' serve.log | uniq`, "has no key\nanother --max-bytes\n")

	const everything = `find $DATA -printf '%p %s %T@\n'`
	before := s.Sh(everything)
	served = startServer(s, `exec `+serveData+`--read-only`)
	s.WantOutput(KcatReadsT+`-o -1 -K:`, "200:value\n")
	s.WantFailure(KcatWritesT+`-K: <<< k:v`, 1, "authorization failed")
	served.stop(syscall.SIGTERM)
	s.WantOutput(everything, before)
}

func TestServeRefusesBadFlags(t *testing.T) {
	t.Parallel()
	s := NewSite(t)
	for flags, cause := range map[string]string{
		"--listen 0":                         "needs --data",
		"--data d":                           "needs --listen",
		"--data= --listen 0":                 "needs a directory",
		"d --listen 0":                       "takes only flags",
		"--data d --listen 0.0.0.0:0":        "--listen-open-to-all",
		"--data d --listen 0 --max-bytes 1K": "at least 4MiB",
		"--data d --listen 0 --read-only --set flush.ms=0": "cannot go with --read-only",
		"--data d --listen 0 --allow-other":                "allow-other",
	} {
		s.WantFailure(`topicfs serve `+flags, 2, cause)
	}
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	Check(t, err)
	defer taken.Close()
	s.WantFailure(`topicfs serve --data d --listen `+taken.Addr().String(), 1, "already in use")
	s.WantFailure(`topicfs serve --data d --listen 0 --read-only`, 1, "needs a data directory that exists")
	s.WantOutput(`ls`, "")
}

// The umask of serve must play no part, since it is not that of the mounts.
func TestPartitionMadeUnderServeHasItsSiblingsRights(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	for _, umask := range []string{"000", "077"} {
		s := Mounted(t, "--allow-other")
		s.Sh(`cd $MNT; mkdir -p {given,owned,private,mixed}/1 mixed/2; chown -R :2000 mixed/2
			chown -R 1001:2000 given/1 owned/1; chmod 750 given/1; chmod 640 given/1/log; chmod 700 private/1; chmod 600 private/1/log`)
		s.Unmount()
		served := startServer(s, `umask $1; exec `+serveData, umask)
		s.Sh(`for T in given owned private mixed; do ` + KcatWritesT + `<<< secret; done`)
		served.stop(syscall.SIGTERM)
		s.Mount("--allow-other")
		const rights = `cd $MNT; stat -c '%u:%g %a' {given,owned,private}/$1/{,log,cursors}`
		WantText(t, "the new partitions under the umask "+umask, s.Sh(rights, "0"), s.Sh(rights, "1"))
		s.WantOutput(`stat -c '%u:%g %a' $MNT/mixed/0/log`, "0:0 600\n")
	}
}

func TestListenerDoesNotStartUnlessItCanTellUsersApart(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	testenv.Tool(t, "strace")
	for wrapper, cause := range map[string]string{
		`unshare --map-user 65534 --map-group 65534 `: "every user from outside it as user 65534",
		// Only the question to sock_diag uses this call, and a kernel without the module answers with this error.
		`strace -f -o /dev/null -e trace=sendto -e inject=sendto:error=ENOENT `: "modprobe tcp_diag",
	} {
		s := NewSite(t)
		s.WantFailure(wrapper+serveData, 1, cause)
		s.WantFailure(wrapper+`topicfs mount $MNT --data $DATA --listen 0`, 1, cause)
		s.WantOutput(`ls`, "mnt\n")
	}
	s := NewSite(t)
	served := startServer(s, `exec unshare --map-user 65534 --map-group 65534 `+serveData+`--listen-open-to-all`)
	s.WantOutput(KcatWritesT+`<<< public; `+KcatReadsT, "public\n")
	served.stop(syscall.SIGTERM)
}

func TestRecipeForTestsThatNeedABroker(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "kcat")
	s := NewSite(t)
	Check(t, os.WriteFile(s.Dir+"/run-tests", []byte("#!/bin/sh\necho $KAFKA_BROKERS > address; echo paid | kcat -P -b $KAFKA_BROKERS -t orders\n"), 0o755))
	s.Env = append(s.Env, "TMPDIR="+s.Dir)
	if output := s.Sh(s.DocBlocks("serve.md", "A broker for tests", 1)[0]); !strings.Contains(output, `"value":"paid"`) {
		t.Errorf("the recipe printed %q", output)
	}
	s.WantOutput(`ls`, "address\nrun-tests\n")
	s.WantFailure(`address=$(< address); : < /dev/tcp/${address/://}`, 1, "refused")
}
