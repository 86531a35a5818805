package cluster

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
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"software.sslmate.com/src/go-pkcs12"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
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
	Check(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, IPAddresses: addresses, IsCA: true, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	Check(t, err)
	keyBytes, err := x509.MarshalPKCS8PrivateKey(key)
	Check(t, err)
	dir := t.TempDir()
	id := identity{certificateFile: dir + "/certificate.pem", keyFile: dir + "/key.pem"}
	Check(t, os.WriteFile(id.certificateFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), 0o600))
	Check(t, os.WriteFile(id.keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes}), 0o600))
	id.Certificate, err = tls.LoadX509KeyPair(id.certificateFile, id.keyFile)
	Check(t, err)
	return id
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
				return s.Properties("# shared with kcat", "security.protocol=SASL_SSL", "sasl.mechanisms="+mechanism, "sasl.username=ali", "sasl.password="+password,
					"ssl.ca.location="+broker.certificateFile, "ssl.certificate.location="+client.certificateFile, "ssl.key.location="+client.keyFile,
					"ssl.endpoint.identification.algorithm=none", "group.id=sesame")
			}
			properties("wrong sesame")
			WantNoSecret(t, "the refusal", s.WantFailure(mountWithProperties, 1, "SASL"))

			k.mount(s, "--client-config", properties(password))
			s.WantOutput(`echo a >> $P/log; cat $P/log; `+kcatReads+`-F client.properties`, "a\na\n")
			k.setAway(true)
			Await(t, "the outage", func() bool { return isStale(s) })
			WantNoSecret(t, "the process", ReadFile(t, s.ProcPath("cmdline"))+ReadFile(t, s.ProcPath("environ")))
			WantNoSecret(t, "the mount and the data", s.Sh(`cat $MNT/.daemon; find $MNT $DATA -type f -exec cat {} +`))
			s.Sh(`grep 'ignoring.*line 10 (group.id)' $DATA/topicfs.out`)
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
		file := s.Properties("security.protocol=ssl", "ssl.ca.location="+c.trusted, c.setting)
		if c.cause != "" {
			s.WantFailure(mountWithProperties, 1, c.cause)
		} else {
			k.mount(s, "-F", file)
			s.WantOutput(`ls $MNT`, "t\n")
		}
	}
}

func TestClusterCertificateWithOnlyACommonNameIsRefusedByName(t *testing.T) {
	t.Parallel()
	broker := newIdentity(t)
	k := kafkaWithTopic(t, kfake.TLS(&tls.Config{Certificates: []tls.Certificate{broker.Certificate}}))
	s := k.site()
	s.Properties("security.protocol=ssl", "ssl.ca.location="+broker.certificateFile)
	s.WantFailure(mountWithProperties, 1, "not its CN")
}

func TestClusterTakesJavasKeyAndTrustStores(t *testing.T) {
	t.Parallel()
	broker, client, clients := newIdentity(t, net.IPv4(127, 0, 0, 1)), newIdentity(t), x509.NewCertPool()
	clients.AddCert(client.Leaf)
	k := kafkaWithTopic(t, kfake.TLS(&tls.Config{Certificates: []tls.Certificate{broker.Certificate}, ClientCAs: clients, ClientAuth: tls.RequireAndVerifyClientCert}))
	dir := t.TempDir()
	bundle, err := pkcs12.Modern.Encode(client.PrivateKey, client.Leaf, nil, StorePassword)
	Check(t, err)
	Check(t, os.WriteFile(dir+"/bundle", bundle, 0o600))
	Check(t, os.WriteFile(dir+"/keys.PEM", []byte(ReadFile(t, client.keyFile)+ReadFile(t, client.certificateFile)), 0o600))
	inline := func(path string) string { return strings.ReplaceAll(ReadFile(t, path), "\n", " \\\n") + "\n" }
	files := [][]string{{
		"ssl.truststore.type=PEM", "ssl.truststore.certificates=" + inline(broker.certificateFile), "ssl.enabled.protocols=TLSv1.2,TLSv1.3", "ssl.protocol=TLSv1.3",
		"ssl.keystore.type=PEM", "ssl.keystore.key=" + inline(client.keyFile), "ssl.keystore.certificate.chain=" + inline(client.certificateFile),
	}}
	// Only keytool writes the other kinds of store, and it starts a JVM.
	for _, kind := range testenv.Scaled([]string{"PEM"}, []string{"JKS", "PKCS12", "PEM"}) {
		WriteTrustStore(t, dir+"/trust."+kind, kind, broker.Leaf)
		lines := []string{"ssl.truststore.location=" + dir + "/trust." + kind, "ssl.keystore.location=" + dir + "/keys." + kind, "ssl.keystore.type=" + kind}
		if kind != "PEM" {
			Keytool(t, "-importkeystore", "-srckeystore", dir+"/bundle", "-srcstorepass", StorePassword, "-destkeystore", dir+"/keys."+kind, "-deststoretype", kind, "-deststorepass", StorePassword)
			s := k.site()
			s.Properties(append([]string{"security.protocol=SSL", "ssl.truststore.password=sesame", "ssl.keystore.password=sesame"}, lines...)...)
			WantNoSecret(t, "the refusal", s.WantFailure(mountWithProperties, 1, "password"))
			lines = append(lines, "ssl.truststore.password="+StorePassword, "ssl.keystore.password="+StorePassword, "ssl.key.password="+StorePassword)
		}
		files = append(files, lines)
		if kind == "JKS" {
			files = append(files, slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return strings.Contains(line, "truststore.password") }))
		}
	}
	for _, lines := range files {
		s := k.site()
		k.mount(s, "-F", s.Properties(append(lines, "security.protocol=SSL")...))
		s.WantOutput(`ls $MNT`, "t\n")
	}
}
