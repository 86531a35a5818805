package apache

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
	"software.sslmate.com/src/go-pkcs12"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// apache is brokers of Apache Kafka itself, run by scripts/kafka.
type apache struct {
	Endpoint
	script, dir string
}

func kafkaScript(t testing.TB) string { return testenv.Root(t) + "/scripts/kafka" }

// needKafkaTools gives the site's scripts the command `kafka`.
func needKafkaTools(s *Site) {
	s.T.Helper()
	testenv.JavaTool(s.T, "java")
	cache, err := exec.Command(kafkaScript(s.T), "cache").CombinedOutput()
	if err != nil {
		testenv.Missing(s.T, "%s", cache)
	}
	path := strings.Join([]string{filepath.Dir(Binary(s.T)), filepath.Dir(kafkaScript(s.T)), os.Getenv("PATH")}, ":")
	s.Env = append(s.Env, "KAFKA_CACHE="+string(bytes.TrimSpace(cache)), "PATH="+path)
}

func (a *apache) run(command string, args ...string) error {
	output, err := exec.Command(a.script, slices.Concat([]string{command, a.dir}, args)...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("scripts/kafka %s: %w\n%s", command, err, output)
	}
	for line := range strings.Lines(string(output)) {
		if addresses, ok := strings.CutPrefix(strings.TrimSpace(line), "PLAINTEXT "); ok {
			a.Brokers = addresses
		} else if addresses, ok := strings.CutPrefix(strings.TrimSpace(line), "SASL_SSL "); ok {
			a.Secure = addresses
		}
	}
	return nil
}

// startApache starts brokers for one test.
func startApache(t testing.TB, args ...string) *apache {
	t.Helper()
	needKafkaTools(NewSite(t))
	a := &apache{script: kafkaScript(t), dir: t.TempDir()}
	Check(t, a.run("start", args...))
	t.Cleanup(func() { Check(t, a.run("kill")) })
	return a
}

// kcatReadsBesideCleaner reconnects. A broker drops a connection if its cleaner replaces a segment that is being sent.
const kcatReadsBesideCleaner = KcatReadsT + `-E `

// eagerCleaner has a broker compact at once whatever it can.
var eagerCleaner = []string{"log.cleaner.backoff.ms=50", "log.cleaner.min.cleanable.ratio=0.001", "log.segment.delete.delay.ms=0"}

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
	needKafkaTools(NewSite(t))
	shared.Lock()
	defer shared.Unlock()
	if shared.apache == nil || shared.users[t.Name()] { // Each round of -count gets a new broker, since its topics must not exist yet.
		Check(t, stopSharedApache())
		a := &apache{script: kafkaScript(t), dir: BinDir + "/kafka"}
		store := a.dir + "/broker.p12"
		Check(t, os.MkdirAll(a.dir, 0o700))
		Keytool(t, "-genkeypair", "-alias", "broker", "-keyalg", "EC", "-dname", "CN=broker", "-ext", "san=ip:127.0.0.1", "-keystore", store, "-storepass", StorePassword)
		Check(t, a.run("start", append([]string{
			"--listener", "SASL_SSL", "ssl.keystore.location=" + store, "ssl.keystore.password=" + StorePassword, "sasl.enabled.mechanisms=SCRAM-SHA-512",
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
func (a *apache) site(t testing.TB, topic string) *Site {
	testenv.Tool(t, "kcat")
	s := NewSite(t)
	needKafkaTools(s)
	s.Partition = s.Mnt + "/" + topic + "/0"
	s.Env = append(s.Env, "BROKERS="+a.Brokers, "SECURE="+a.Secure, "T="+topic, "P="+s.Partition)
	return s
}

// mounted makes a site that shows the topic, with the given lines as its client's properties.
func (a *apache) mounted(t testing.TB, topic string, properties ...string) *Site {
	t.Helper()
	s := a.site(t, topic)
	flags := []string{"--brokers", a.Brokers, "--topics", topic}
	if len(properties) > 0 {
		flags = append(flags, "-F", s.Properties(properties...))
	}
	s.Mount(flags...)
	return s
}

// account makes a user of the shared broker with these rights on a topic, and returns a site that
// is mounted as that user. Its client.properties is a file for Java's tools.
func (a *apache) account(t *testing.T, user, topic string, rights ...kadm.ACLOperation) *Site {
	t.Helper()
	admin, s := a.Admin(t), a.site(t, topic)
	_, err := admin.CreateACLs(t.Context(), kadm.NewACLs().Allow("User:"+user).AllowHosts().Topics(topic).Groups(user).
		ResourcePatternType(kadm.ACLPatternLiteral).Operations(rights...))
	Check(t, err)
	_, err = admin.AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: user, Mechanism: kadm.ScramSha512, Iterations: 4096, Password: UserPassword}})
	Check(t, err)
	Await(t, "the account", func() bool {
		users, err := admin.DescribeUserSCRAMs(t.Context(), user)
		return err == nil && users.Ok()
	})
	WriteTrustStore(t, s.Dir+"/trust.jks", "JKS", a.certificate(t))
	file := s.Properties(`! as java.util.Properties stores it`, `security.protocol : SASL_SSL`, `sasl.mechanism SCRAM-SHA-512`,
		`sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \`,
		`    username\="`+user+`" \`, `    password\="open\=s\u0065same\:\\"42\\"";`,
		`ssl.truststore.location=`+s.Dir+`/trust.jks`, `ssl.truststore.password=`+StorePassword, `ssl.endpoint.identification.algorithm=`)
	s.Mount("--brokers", a.Secure, "-F", file)
	return s
}

func (a *apache) certificate(t *testing.T) *x509.Certificate {
	_, certificate, _, err := pkcs12.DecodeChain([]byte(ReadFile(t, a.dir+"/broker.p12")), StorePassword)
	Check(t, err)
	return certificate
}
