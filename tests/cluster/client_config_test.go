package tests

import (
	"os"
	"testing"
)

func TestClientConfigNeverFallsBackToPlaintext(t *testing.T) {
	t.Parallel()
	_, plaintext := listening(t)
	s := newSite(t)
	const mount = `topicfs mount $MNT --data $DATA -F client.properties --brokers `
	for text, cause := range map[string]string{
		"# TLS\rsecurity.protocol=ssl\rdefault.api.timeout.ms=300\r": "check --brokers, and the TLS",
		"":                          "has no client setting",
		"# security.protocol=ssl\n": "has no client setting",
		"USER=orders\nPASSWORD=x\n": "has no client setting",
		"\xff\xfes\x00s\x00=\x00":   "UTF-16",
	} {
		check(t, os.WriteFile(s.dir+"/client.properties", []byte(text), 0o600))
		s.wantFailure(mount+plaintext.brokers, 1, cause)
	}
	s.mount("--brokers", plaintext.brokers, "-F", s.properties("# shared with kcat", "bootstrap.servers="+plaintext.brokers))
	s.wantOutput(`ls $MNT`, "t\n")
}
