package tests

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
)

const (
	password            = "open=sesame#42"
	mountWithProperties = `topicfs mount $MNT --data $DATA --brokers $BROKERS -F client.properties`
)

// identity is a certificate that signs itself, and its files.
type identity struct {
	tls.Certificate
	certificateFile, keyFile string
}

func newIdentity(t *testing.T, addresses ...net.IP) identity {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, IPAddresses: addresses, IsCA: true, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(t, err)
	keyBytes, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)
	dir := t.TempDir()
	id := identity{certificateFile: dir + "/certificate.pem", keyFile: dir + "/key.pem"}
	check(t, os.WriteFile(id.certificateFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), 0o600))
	check(t, os.WriteFile(id.keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes}), 0o600))
	id.Certificate, err = tls.LoadX509KeyPair(id.certificateFile, id.keyFile)
	check(t, err)
	return id
}

func wantNoSecret(t *testing.T, what, text string) {
	t.Helper()
	if strings.Contains(text, "sesame") {
		t.Errorf("%s shows the secret:\n%s", what, text)
	}
}

func TestClusterTakesKcatsTLSAndSASLProperties(t *testing.T) {
	t.Parallel()
	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		t.Run(mechanism, func(t *testing.T) {
			t.Parallel()
			broker, client, clients := newIdentity(t, net.IPv4(127, 0, 0, 1)), newIdentity(t), x509.NewCertPool()
			clients.AddCert(client.Leaf)
			k := kafkaWithTopic(t, kfake.EnableSASL(), kfake.Superuser(mechanism, "ali", password),
				kfake.TLS(&tls.Config{Certificates: []tls.Certificate{broker.Certificate}, ClientCAs: clients, ClientAuth: tls.RequireAndVerifyClientCert}))
			s := k.site()
			properties := func(password string) string {
				return s.properties("# shared with kcat", "security.protocol=SASL_SSL", "sasl.mechanisms="+mechanism, "sasl.username=ali", "sasl.password="+password,
					"ssl.ca.location="+broker.certificateFile, "ssl.certificate.location="+client.certificateFile, "ssl.key.location="+client.keyFile,
					"ssl.endpoint.identification.algorithm=none", "group.id=sesame")
			}
			properties("wrong sesame")
			wantNoSecret(t, "the refusal", s.wantFailure(mountWithProperties, 1, "SASL"))

			k.mount(s, "--client-config", properties(password))
			s.wantOutput(`echo a >> $P/log; cat $P/log; `+kcatReads+`-F client.properties`, "a\na\n")
			k.setAway(true)
			await(t, "the outage", s.isStale)
			wantNoSecret(t, "the process", readFile(t, s.procPath("cmdline"))+readFile(t, s.procPath("environ")))
			wantNoSecret(t, "the mount and the data", s.sh(`cat $MNT/.daemon; find $MNT $DATA -type f -exec cat {} +`))
			s.sh(`grep 'ignoring.*line 10 (group.id)' $DATA/topicfs.out`)
		})
	}
}

func TestClusterCertificateIsVerified(t *testing.T) {
	t.Parallel()
	unnamed, stranger := newIdentity(t), newIdentity(t)
	k := kafkaWithTopic(t, kfake.TLS(&tls.Config{Certificates: []tls.Certificate{unnamed.Certificate}}))
	const anyName = "ssl.endpoint.identification.algorithm=none"
	for _, c := range []struct{ trusted, setting, cause string }{
		{unnamed.certificateFile, "", "IP SANs"},
		{stranger.certificateFile, anyName, "unknown authority"},
		{unnamed.certificateFile, anyName, ""},
		{stranger.certificateFile, "enable.ssl.certificate.verification=false", ""},
	} {
		s := k.site()
		file := s.properties("security.protocol=ssl", "ssl.ca.location="+c.trusted, c.setting)
		if c.cause != "" {
			s.wantFailure(mountWithProperties, 1, c.cause)
		} else {
			k.mount(s, "-F", file)
			s.wantOutput(`ls $MNT`, "t\n")
		}
	}
}
