package tests

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func TestKeysHoldTheLatestValues(t *testing.T) {
	s := mounted(t, "--set", "cleanup.policy=compact", "--set", "segment.bytes=128KiB", "--set", "delete.retention.ms=0")
	s.sh(`mkdir "$MNT"/t/{1,2}`)
	random, table, writes := rand.New(rand.NewPCG(*seed, 4)), map[string]string{}, 0
	const keys = 30_000
	for round := range 24 {
		var lines strings.Builder
		touched := []string{"never"}
		for range []int{1, 50, 3000, 40_000}[random.IntN(4)] {
			key := fmt.Sprint("k", random.IntN(keys))
			if writes++; random.IntN(5) == 0 {
				delete(table, key)
				fmt.Fprintf(&lines, "%s\t\\N\n", key)
			} else {
				table[key] = fmt.Sprint(writes)
				fmt.Fprintf(&lines, "%s\t%d\n", key, writes)
			}
			touched = append(touched[:min(len(touched), 30)], key, fmt.Sprint("k", random.IntN(keys)))
		}
		appendTo(t, s.mnt+"/t/log.kv", lines.String())
		switch round % 6 {
		case 1:
			s.sh(`for p in "$MNT"/t/?; do printf 'roll\nclean\nclean\n' > $p/ctl; done`)
		case 2:
			s.killWorker()
		case 3:
			s.unmount()
			s.sh(`for f in "$DATA"/t-1/topicfs.keys.*; do [ ! -e $f ] || printf damage | dd of=$f bs=1 seek=$(($1 % $(stat -c %s $f))) conv=notrunc status=none; done`, fmt.Sprint(random.IntN(1<<20)))
			s.mount()
		}
		for _, key := range touched {
			value, err := os.ReadFile(s.mnt + "/t/keys/" + key)
			if want, live := table[key]; string(value) != want || live != (err == nil) || err != nil && !os.IsNotExist(err) {
				t.Fatalf("in round %d, %s gives %q and %v, want %q", round, key, value, err, want)
			}
		}
		if round%4 == 3 {
			var want strings.Builder
			for _, key := range slices.Sorted(maps.Keys(table)) {
				fmt.Fprintf(&want, "%s\t%s\n", key, table[key])
			}
			s.wantOutput(`cd "$MNT/t"; sort latest.kv; ls keys | cmp - <(cut -f 1 latest.kv | sort); test $(stat -c %s latest.kv) = $(cat latest.kv | wc -c)`, want.String())
		}
	}
	s.unmount()
	s.env = append(s.env, "XDG_STATE_HOME="+s.dir+"/state")
	s.sh(`ls "$DATA"/t-0/topicfs.keys.*; rm "$DATA"/t-0/topicfs.keys.*; find "$DATA" > before`)
	s.mount("--read-only")
	s.wantOutput(`ls "$MNT/t/keys" | wc -l; find "$DATA" | cmp - before`, fmt.Sprintln(len(table)))
}

func TestKeysAreAnyBytesInAnyPartition(t *testing.T) {
	t.Parallel()
	s := mounted(t, "--set", "retention.ms=-1")
	s.wantOutput(`cd "$MNT/t"; mkdir 1; echo no key >> 0/log; ls "$DATA"/t-0 | grep -c keys || true
		put() { echo "{\"timestamp\":$2,$3}" >> $1/log.jsonl; }
		put 1 2000 '"key":"moved","value":"new"'; put 0 1000 '"key":"moved","value":"old"'
		put 0 2000 '"key":"again","value":"first"'; put 0 1000 '"key":"again","value":"last"'
		put 0 1000 '"key":"gone","value":"v"'; put 1 2000 '"key":"gone","value":null'
		put 0 1 '"key":"a/b 100%\n\u0000é","value":"odd\n"'; put 0 1 '"key":"..","value":""'; put 0 1 '"key":"","value":"empty"'
		put 0 1 '"key_base64":"/w==","value_base64":"AP8="'; put 0 1 "\"key\":\"$(printf %020000d 0)\",\"value\":\"long\""; put 0 1 '"key":"z","value":"z"'
		ls -A keys; cd keys; cat moved again 'a%2Fb 100%25%0A%00é' %2E%2e % %7a; od -An -tx1 %FF; test ! -e gone; wc -l < ../latest.jsonl
		grep -c 'ENAMETOOLONG' "$MNT/.errors"`,
		"0\n%\n%2E%2E\n%FF\na%2Fb 100%25%0A%00é\nagain\nmoved\nz\nnewlastodd\nemptyz 00 ff\n8\n1\n")
	s.wantOutput(`cd "$MNT/t"; echo delete-before end > 1/ctl; cat keys/moved`, "old")
}

func TestOpenTablesKeepTheirBytes(t *testing.T) {
	s := mounted(t, "--set", "cleanup.policy=compact")
	large := strings.Repeat("large", 50_000)
	s.sh(`seq -f '%.0f	old' 30000 >> "$P/log.kv"`)
	appendTo(t, s.path("log.kv"), "large\t"+large+"\n")
	wantTable := readFile(t, s.mnt+"/t/latest.jsonl")
	table, value, listing := open(t, s.mnt+"/t/latest.jsonl", os.O_RDONLY), open(t, s.mnt+"/t/keys/large", os.O_RDONLY), open(t, s.mnt+"/t/keys", os.O_RDONLY)
	start := readExactly(t, table, 100)
	first, err := listing.Readdirnames(10)
	check(t, err)
	s.sh(`cd "$P"; { seq -f '%.0f	new' 40000; printf 'large\t\\N\n'; } >> log.kv; printf 'roll\nclean\n' > ctl`)
	wantFile(t, s.mnt+"/t/keys/7", "new")
	s.restart()
	wantText(t, "the table", start+readRest(t, table), wantTable)
	wantText(t, "the value", readRest(t, value), large)
	rest, err := listing.Readdirnames(-1)
	check(t, err)
	wantText(t, "the listing", strings.Join(append(first, rest...), "\n"), s.sh(`seq 30000`)+"large")
	_, err = os.Stat(s.mnt + "/t/keys/large")
	wantErrno(t, "a deleted key", err, syscall.ENOENT)
}
