package driver

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// Client is a Kafka client that has a driver.
type Client struct {
	Name     string
	command  func(testing.TB) []string
	settings []string
}

var (
	AIOKafka  = Client{Name: "aiokafka", command: python("aiokafka_driver.py")}
	Confluent = Client{Name: "confluent-kafka", command: python("confluent_driver.py")}
	FranzGo   = Client{Name: "franz-go", command: golang("franz-go")}
	Java      = Client{Name: "java", command: java}
	KafkaGo   = Client{Name: "kafka-go", command: golang("kafka-go")}
	KafkaJS   = Client{Name: "kafkajs", command: node}
	Sarama    = Client{Name: "sarama", command: golang("sarama")}
)

// With returns the client with these KEY=VALUE settings.
func (c Client) With(settings ...string) Client {
	c.settings = slices.Concat(c.settings, settings)
	c.Name += "+" + strings.Join(settings, "+")
	return c
}

// Fetched returns the directory that `scripts/clients fetch` has filled.
func Fetched(t testing.TB) string {
	t.Helper()
	OtherPeoplesPrograms(t)
	return ask(t, "clients", "cache")
}

// ask returns the directory that a script names. The script fails if nothing has been fetched there.
func ask(t testing.TB, script, command string) string {
	t.Helper()
	output, err := exec.Command(testenv.Root(t)+"/scripts/"+script, command).CombinedOutput()
	if err != nil {
		testenv.Missing(t, "%s", output)
	}
	return strings.TrimSpace(string(output))
}

// source returns the path of a driver's file. Looking at it makes go test run again when it changes.
func source(t testing.TB, name string) string {
	path := filepath.Join(testenv.Root(t), "tests/clients/driver", name)
	_, err := os.Stat(path)
	Check(t, err)
	return path
}

func python(script string) func(testing.TB) []string {
	return func(t testing.TB) []string {
		return []string{Fetched(t) + "/python/bin/python", source(t, "python/"+script)}
	}
}

func node(t testing.TB) []string {
	modules := Fetched(t) + "/node/node_modules"
	return []string{"env", "NODE_PATH=" + modules, testenv.Tool(t, "node"), source(t, "node/kafkajs_driver.js")}
}

func golang(client string) func(testing.TB) []string {
	return func(t testing.TB) []string {
		program := BinDir + "/go-driver"
		buildOnce(t, program, "go", "build", "-C", source(t, "golang"), "-buildvcs=false", "-o", program)
		return []string{program, client}
	}
}

// java runs the client that comes with the broker of scripts/kafka.
func java(t testing.TB) []string {
	jars := ask(t, "kafka", "jars") + "/*"
	classes := BinDir + "/java-driver"
	buildOnce(t, classes, testenv.JavaTool(t, "javac"), "-proc:none", "-cp", jars, "-d", classes, source(t, "java/Driver.java"))
	return JVM(t, classes+":"+jars, "Driver")
}

// JVM returns the command that runs a class. Its options favour a quick start over speed.
func JVM(t testing.TB, classPath, class string) []string {
	return []string{
		testenv.JavaTool(t, "java"), "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=WARN", "-cp", classPath, class,
	}
}

var building sync.Mutex

// buildOnce runs a command that makes the result, unless another test has done so.
func buildOnce(t testing.TB, result string, command ...string) {
	t.Helper()
	building.Lock()
	defer building.Unlock()
	if _, err := os.Stat(result); err == nil {
		return
	}
	if output, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", result, err, output)
	}
}
