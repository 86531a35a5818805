package topics

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	. "topicfs/tests/harness"
)

func TestRoutingAgreesWithKafka(t *testing.T) {
	s := Mounted(t)
	kafka := kgo.StickyKeyPartitioner(nil).ForTopic("t")
	random := rand.NewChaCha8([32]byte{})
	for _, count := range []int{1, 3, 8} {
		s.Sh(fmt.Sprintf(`mkdir -p "$MNT"/t%d/{0..%d}`, count, count-1))
		var jsonl, kv strings.Builder
		want := make([]string, count)
		expect := func(key []byte, value string) { want[kafka.Partition(&kgo.Record{Key: key}, count)] += value + "\n" }
		for i := range 400 {
			key := make([]byte, i%23)
			_, _ = random.Read(key) // cannot fail
			fmt.Fprintf(&jsonl, "{\"key_base64\":%q,\"value\":%d}\n", base64.StdEncoding.EncodeToString(key), i)
			expect(key, fmt.Sprint(i))
		}
		for i := range 100 {
			fmt.Fprintf(&kv, "clé%d\tv%d\n", i*i, i)
			expect(fmt.Appendf(nil, "clé%d", i*i), fmt.Sprint("v", i))
		}
		topic := fmt.Sprintf("%s/t%d", s.Mnt, count)
		AppendTo(t, topic+"/log.jsonl", jsonl.String())
		AppendTo(t, topic+"/log.kv", kv.String())
		for number, values := range want {
			WantFile(t, fmt.Sprintf("%s/%d/log", topic, number), values)
		}
	}
}
