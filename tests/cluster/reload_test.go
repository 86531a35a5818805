package cluster

import (
	"crypto/tls"
	"net"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	. "topicfs/tests/harness"
)

func TestReloadTakesAnotherLoginAndRotatedCertificates(t *testing.T) {
	t.Parallel()
	broker, client, rotated := newIdentity(t, net.IPv4(127, 0, 0, 1)), newIdentity(t), newIdentity(t)
	seen := make(chan string, 1000)
	k := kafkaWithTopic(t, kfake.EnableSASL(), kfake.Superuser("PLAIN", "ali", password), kfake.Superuser("PLAIN", "baba", "new sesame"),
		kfake.TLS(&tls.Config{
			Certificates: []tls.Certificate{broker.Certificate}, ClientAuth: tls.RequireAnyClientCert,
			VerifyConnection: func(state tls.ConnectionState) error {
				seen <- state.PeerCertificates[0].Subject.CommonName
				return nil
			},
		}))
	s := k.site()
	properties := func(user, password string) string {
		return s.Properties("security.protocol=sasl_ssl", "sasl.mechanism=PLAIN", "sasl.username="+user, "sasl.password="+password,
			"ssl.ca.location=roots.pem", "ssl.certificate.location=own.pem", "ssl.key.location=own.key")
	}
	// The roots are larger than a message between the keeper and its worker.
	const install = `cp "$1" own.pem; cp "$2" own.key; { head -c 100000 /dev/urandom | base64; cat "$3"; } > roots.pem`
	s.Sh(install, client.certificateFile, client.keyFile, broker.certificateFile)
	k.mount(s, "-F", properties("ali", password))
	file := Open(t, s.Path("log"), Appending)
	Write(t, file, "ha")

	const reload = `topicfs reload $MNT -F client.properties`
	properties("baba", "wrong sesame")
	WantNoSecret(t, "the refusal", s.WantFailure(reload, 1, "SASL"))
	properties("baba", "new sesame")
	s.Sh(`head -c 600000 /dev/urandom | base64 >> roots.pem`)
	s.WantFailure(reload, 1, "too large")
	s.Sh(install, rotated.certificateFile, rotated.keyFile, broker.certificateFile)
	s.Sh(`topicfs reload $MNT -F <(cat client.properties); rm client.properties own.* roots.pem`)
	s.FindDaemon()
	for len(seen) > 0 {
		<-seen
	}
	s.KillWorker()
	Write(t, file, "lf\n")
	WantFile(t, s.Path("log"), "half\n")
	WantText(t, "the client's certificate", <-seen, rotated.Leaf.Subject.CommonName)
	WantNoSecret(t, "the mount and the data", s.Sh(`cat $MNT/.daemon; find $MNT $DATA -type f -exec cat {} +`))
}

func TestReloadStaysWithItsCluster(t *testing.T) {
	t.Parallel()
	k, other := startKafka(t, kfake.SeedTopics(1, "t", "u")), kafkaWithTopic(t, kfake.ClusterID("other"))
	s := k.site()
	k.mount(s, "--topics", "t", "-F", s.Properties("client.id=test"))
	file := Open(t, s.Path("log"), Appending)
	Write(t, file, "ha")
	for flags, cause := range map[string]string{
		"--brokers " + other.brokers: "another cluster",
		"--topics u":                 "cannot narrow --topics",
		"--replica-since 1h":         "cannot add --replica-since",
		"--all-flags --data $DATA":   "cannot drop --brokers",
		"--listen 0":                 "cannot go with --brokers",
		"--set retention.ms=1h":      "the cluster's to set",
	} {
		s.WantFailure(`topicfs reload $MNT `+flags, 1, cause)
	}
	other.setAway(true)
	s.WantFailure(`topicfs reload $MNT --brokers `+other.brokers, 1, "do not lead to this mount's cluster")

	// The same flags need no answer from the cluster.
	k.setAway(true)
	s.Sh(`topicfs reload $MNT --all-flags --data $DATA --brokers $BROKERS --topics t -F client.properties`)
	k.setAway(false)
	s.WantOutput(`topicfs reload $MNT --brokers ${BROKERS##*,} --topics t,u; ls $MNT`, "t\nu\n")
	Write(t, file, "lf\n")
	WantFile(t, s.Path("log"), "half\n")
}
