package tests

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"software.sslmate.com/src/go-pkcs12"

	"topicfs/internal/testenv"
)

// endpoint is whatever speaks Kafka's protocol.
type endpoint struct {
	brokers, secure string // the addresses of the plain listener, and of the SASL_SSL one
}

// apache is brokers of Apache Kafka itself, run by scripts/kafka.
type apache struct {
	endpoint
	script, dir string
}

func kafkaScript(t testing.TB) string { return testenv.Root(t) + "/scripts/kafka" }

// needKafkaTools gives the site's scripts the command `kafka`.
func (s *site) needKafkaTools() {
	s.t.Helper()
	cache, err := exec.Command(kafkaScript(s.t), "cache").CombinedOutput()
	if err != nil {
		testenv.Missing(s.t, "%s", cache)
	}
	path := strings.Join([]string{filepath.Dir(binary(s.t)), filepath.Dir(kafkaScript(s.t)), os.Getenv("PATH")}, ":")
	s.env = append(s.env, "KAFKA_CACHE="+string(bytes.TrimSpace(cache)), "PATH="+path)
}

func (a *apache) run(command string, args ...string) error {
	output, err := exec.Command(a.script, slices.Concat([]string{command, a.dir}, args)...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("scripts/kafka %s: %w\n%s", command, err, output)
	}
	for line := range strings.Lines(string(output)) {
		if addresses, ok := strings.CutPrefix(strings.TrimSpace(line), "PLAINTEXT "); ok {
			a.brokers = addresses
		} else if addresses, ok := strings.CutPrefix(strings.TrimSpace(line), "SASL_SSL "); ok {
			a.secure = addresses
		}
	}
	return nil
}

// startApache starts brokers for one test.
func startApache(t testing.TB, args ...string) *apache {
	t.Helper()
	newSite(t).needKafkaTools()
	a := &apache{script: kafkaScript(t), dir: t.TempDir()}
	check(t, a.run("start", args...))
	t.Cleanup(func() { check(t, a.run("kill")) })
	return a
}

// eagerCleaner has a broker compact at once whatever it can.
var eagerCleaner = []string{"log.cleaner.backoff.ms=50", "log.cleaner.min.cleanable.ratio=0.001", "log.segment.delete.delay.ms=0"}

const (
	storePassword = "changeit"
	// userPassword has what Java's properties and JAAS must each escape.
	userPassword = `open=sesame:"42"`
)

// shared is the broker of the tests that need only topics and accounts of their own. TestMain stops it.
var shared struct {
	sync.Mutex
	*apache
	users map[string]bool
}

func stopSharedApache() (err error) {
	if shared.apache != nil {
		err = errors.Join(shared.run("kill"), os.RemoveAll(shared.dir))
	}
	shared.apache, shared.users = nil, map[string]bool{}
	return err
}

func sharedApache(t testing.TB) *apache {
	t.Helper()
	newSite(t).needKafkaTools()
	shared.Lock()
	defer shared.Unlock()
	if shared.apache == nil || shared.users[t.Name()] { // each round of -count gets a new one
		check(t, stopSharedApache())
		a := &apache{script: kafkaScript(t), dir: binDir + "/kafka"}
		store := a.dir + "/broker.p12"
		check(t, os.MkdirAll(a.dir, 0o700))
		keytool(t, "-genkeypair", "-alias", "broker", "-keyalg", "EC", "-dname", "CN=broker", "-ext", "san=ip:127.0.0.1", "-keystore", store, "-storepass", storePassword)
		check(t, a.run("start", append([]string{
			"--listener", "SASL_SSL", "ssl.keystore.location=" + store, "ssl.keystore.password=" + storePassword, "sasl.enabled.mechanisms=SCRAM-SHA-512",
			"listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;",
			"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:ANONYMOUS",
			"quota.window.num=2", "group.min.session.timeout.ms=1000",
		}, eagerCleaner...)...))
		shared.apache = a
	}
	shared.users[t.Name()] = true
	return shared.apache
}

// site makes a site with nothing mounted. Its scripts have $BROKERS, and $T and $P for the topic and its partition 0.
func (a *apache) site(t testing.TB, topic string) *site {
	testenv.Tool(t, "kcat")
	s := newSite(t)
	s.needKafkaTools()
	s.partition = s.mnt + "/" + topic + "/0"
	s.env = append(s.env, "BROKERS="+a.brokers, "SECURE="+a.secure, "T="+topic, "P="+s.partition)
	return s
}

// mounted makes a site that shows the topic, with the given lines as its client's properties.
func (a *apache) mounted(t testing.TB, topic string, properties ...string) *site {
	t.Helper()
	s := a.site(t, topic)
	flags := []string{"--brokers", a.brokers, "--topics", topic}
	if len(properties) > 0 {
		flags = append(flags, "-F", s.properties(properties...))
	}
	s.mount(flags...)
	return s
}

func (a endpoint) client(t testing.TB, opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(strings.Split(a.brokers, ",")...))...)
	check(t, err)
	t.Cleanup(client.Close)
	return client
}

func (a endpoint) admin(t testing.TB) *kadm.Client { return kadm.NewClient(a.client(t)) }

// account makes a user of the shared broker with these rights on a topic, and returns a site that
// is mounted as that user. Its client.properties is a file for Java's tools.
func (a *apache) account(t *testing.T, user, topic string, rights ...kadm.ACLOperation) *site {
	t.Helper()
	admin, s := a.admin(t), a.site(t, topic)
	_, err := admin.CreateACLs(t.Context(), kadm.NewACLs().Allow("User:"+user).AllowHosts().Topics(topic).Groups(user).
		ResourcePatternType(kadm.ACLPatternLiteral).Operations(rights...))
	check(t, err)
	_, err = admin.AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: user, Mechanism: kadm.ScramSha512, Iterations: 4096, Password: userPassword}})
	check(t, err)
	await(t, "the account", func() bool {
		users, err := admin.DescribeUserSCRAMs(t.Context(), user)
		return err == nil && users.Ok()
	})
	writeTrustStore(t, s.dir+"/trust.jks", "JKS", a.certificate(t))
	file := s.properties(`! as java.util.Properties stores it`, `security.protocol : SASL_SSL`, `sasl.mechanism SCRAM-SHA-512`,
		`sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \`,
		`    username\="`+user+`" \`, `    password\="open\=s\u0065same\:\\"42\\"";`,
		`ssl.truststore.location=`+s.dir+`/trust.jks`, `ssl.truststore.password=`+storePassword, `ssl.endpoint.identification.algorithm=`)
	s.mount("--brokers", a.secure, "-F", file)
	return s
}

func (a *apache) certificate(t *testing.T) *x509.Certificate {
	_, certificate, _, err := pkcs12.DecodeChain([]byte(readFile(t, a.dir+"/broker.p12")), storePassword)
	check(t, err)
	return certificate
}

const (
	javaReads  = `kafka tool console-consumer --bootstrap-server $BROKERS --topic $T --partition 0 --offset earliest --timeout-ms 50000 `
	kcatReadsT = `kcat -b $BROKERS -C -t $T -p 0 -e -q -X fetch.wait.max.ms=10 -X check.crcs=true `
)
