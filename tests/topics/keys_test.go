package topics

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func TestKeysHoldTheLatestValues(t *testing.T) {
	s := Mounted(t, "--set", "cleanup.policy=compact", "--set", "segment.bytes=128KiB", "--set", "delete.retention.ms=0")
	s.Sh(`mkdir "$MNT"/t/{1,2}`)
	random, table, writes := rand.New(rand.NewPCG(*Seed, 4)), map[string]string{}, 0
	const keys = 30_000
	for round := range testenv.Scaled(12, 24) {
		var lines strings.Builder
		touched := []string{"never"}
		for range []int{1, 50, 3000, 40_000}[random.IntN(4)] {
			key := fmt.Sprint("k", random.IntN(keys))
			writes++
			if random.IntN(5) == 0 {
				delete(table, key)
				fmt.Fprintf(&lines, "%s\t\\N\n", key)
			} else {
				table[key] = fmt.Sprint(writes)
				fmt.Fprintf(&lines, "%s\t%d\n", key, writes)
			}
			touched = append(touched[:min(len(touched), 30)], key, fmt.Sprint("k", random.IntN(keys)))
		}
		AppendTo(t, s.Mnt+"/t/log.kv", lines.String())
		switch round % 6 {
		case 1:
			s.Sh(`for p in "$MNT"/t/?; do printf 'roll\nclean\nclean\n' > $p/ctl; done`)
		case 2:
			s.KillWorker()
		case 3:
			s.Unmount()
			s.Sh(`for f in "$DATA"/t-1/topicfs.keys.*; do [ ! -e $f ] || printf damage | dd of=$f bs=1 seek=$(($1 % $(stat -c %s $f))) conv=notrunc status=none; done`, fmt.Sprint(random.IntN(1<<20)))
			s.Mount()
		}
		for _, key := range touched {
			value, err := os.ReadFile(s.Mnt + "/t/keys/" + key)
			if want, live := table[key]; string(value) != want || live != (err == nil) || err != nil && !os.IsNotExist(err) {
				t.Fatalf("in round %d, %s gives %q and %v, want %q", round, key, value, err, want)
			}
		}
		if round%4 == 3 {
			var want strings.Builder
			for _, key := range slices.Sorted(maps.Keys(table)) {
				fmt.Fprintf(&want, "%s\t%s\n", key, table[key])
			}
			s.WantOutput(`cd "$MNT/t"; sort latest.kv; ls keys | cmp - <(cut -f 1 latest.kv | sort); test $(stat -c %s latest.kv) = $(cat latest.kv | wc -c)`, want.String())
		}
	}
	s.Unmount()
	s.Env = append(s.Env, "XDG_STATE_HOME="+s.Dir+"/state")
	s.Sh(`ls "$DATA"/t-0/topicfs.keys.*; rm "$DATA"/t-0/topicfs.keys.*; find "$DATA" > before`)
	s.Mount("--read-only")
	s.WantOutput(`ls "$MNT/t/keys" | wc -l; find "$DATA" | cmp - before`, fmt.Sprintln(len(table)))
}

func TestKeysAreAnyBytesInAnyPartition(t *testing.T) {
	t.Parallel()
	s := Mounted(t, "--set", "retention.ms=-1")
	s.WantOutput(`cd "$MNT/t"; mkdir 1; echo no key >> 0/log; ls "$DATA"/t-0 | grep -c keys || true
		put() { echo "{\"timestamp\":$2,$3}" >> $1/log.jsonl; }
		put 1 2000 '"key":"moved","value":"new"'; put 0 1000 '"key":"moved","value":"old"'
		put 0 2000 '"key":"again","value":"first"'; put 0 1000 '"key":"again","value":"last"'
		put 0 1000 '"key":"gone","value":"v"'; put 1 2000 '"key":"gone","value":null'
		put 0 1 '"key":"a/b 100%\n\u0000é","value":"odd\n"'; put 0 1 '"key":"..","value":""'; put 0 1 '"key":"","value":"empty"'
		put 0 1 '"key_base64":"/w==","value_base64":"AP8="'; put 0 1 "\"key\":\"$(printf %020000d 0)\",\"value\":\"long\""; put 0 1 '"key":"z","value":"z"'
		ls -A keys; cd keys; cat moved again 'a%2Fb 100%25%0A%00é' %2E%2e % %7a; od -An -tx1 %FF; test ! -e gone; wc -l < ../latest.jsonl
		grep -c 'ENAMETOOLONG' "$MNT/.errors"`,
		"0\n%\n%2E%2E\n%FF\na%2Fb 100%25%0A%00é\nagain\nmoved\nz\nnewlastodd\nemptyz 00 ff\n8\n1\n")
	s.WantOutput(`cd "$MNT/t"; echo delete-before end > 1/ctl; cat keys/moved`, "old")
}

func TestOpenTablesKeepTheirBytes(t *testing.T) {
	s := Mounted(t, "--set", "cleanup.policy=compact")
	large := strings.Repeat("large", 50_000)
	s.Sh(`seq -f '%.0f	old' 30000 >> "$P/log.kv"`)
	AppendTo(t, s.Path("log.kv"), "large\t"+large+"\n")
	wantTable := ReadFile(t, s.Mnt+"/t/latest.jsonl")
	table, value, listing := Open(t, s.Mnt+"/t/latest.jsonl", os.O_RDONLY), Open(t, s.Mnt+"/t/keys/large", os.O_RDONLY), Open(t, s.Mnt+"/t/keys", os.O_RDONLY)
	start := ReadExactly(t, table, 100)
	first, err := listing.Readdirnames(10)
	Check(t, err)
	s.Sh(`cd "$P"; { seq -f '%.0f	new' 40000; printf 'large\t\\N\n'; } >> log.kv; printf 'roll\nclean\n' > ctl`)
	WantFile(t, s.Mnt+"/t/keys/7", "new")
	s.Restart()
	WantText(t, "the table", start+ReadRest(t, table), wantTable)
	WantText(t, "the value", ReadRest(t, value), large)
	rest, err := listing.Readdirnames(-1)
	Check(t, err)
	WantText(t, "the listing", strings.Join(append(first, rest...), "\n"), s.Sh(`seq 30000`)+"large")
	_, err = os.Stat(s.Mnt + "/t/keys/large")
	WantErrno(t, "a deleted key", err, syscall.ENOENT)
}
