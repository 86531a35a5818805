package cluster

import (
	"os"
	"testing"

	. "topicfs/tests/harness"
)

func TestClientConfigNeverFallsBackToPlaintext(t *testing.T) {
	t.Parallel()
	_, plaintext := Listening(t)
	s := NewSite(t)
	const mount = `topicfs mount $MNT --data $DATA -F client.properties --brokers `
	for text, cause := range map[string]string{
		"# TLS\rsecurity.protocol=ssl\rdefault.api.timeout.ms=300\r": "check --brokers, and the TLS",
		"":                          "has no client setting",
		"# security.protocol=ssl\n": "has no client setting",
		"USER=orders\nPASSWORD=x\n": "has no client setting",
		"s\x00s\x00=\x00":           "UTF-16",
	} {
		Check(t, os.WriteFile(s.Dir+"/client.properties", []byte(text), 0o600))
		s.WantFailure(mount+plaintext.Brokers, 1, cause)
	}
	s.Mount("--brokers", plaintext.Brokers, "-F", s.Properties("# shared with kcat", "bootstrap.servers="+plaintext.Brokers))
	s.WantOutput(`ls $MNT`, "t\n")
}
