package clients

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

const (
	franzModule = "github.com/twmb/franz-go"
	// franzVersion is the release whose tests franzTests lists. It must be the one in go.mod.
	franzVersion = "v1.22.3"
)

// franzTests are those in pkg/kgo that talk to the broker at KGO_SEEDS. None needs several brokers.
// These are left out:
//
//   - TestShareGroup, TestShareGroupETL, TestShareGroupAckOnClose, TestShareGroupOffsetsAdmin and
//     TestConsumeRegexShareSkipsInternal need share groups.
//   - TestConsumeRegex and Test848RegexBrokerResolves need the topic __consumer_offsets, for which topicfs has cursors.
//   - TestSCRAMAuth, TestSCRAMAuthBadCredentials and TestOAuthAuth need SASL.
//   - TestIssueProduceBrokerTooOldFailsRecords needs a broker that does not advertise Produce v2, and Kafka does.
var franzTests = []string{
	"TestAddRemovePartitions",
	"TestClient_Produce",
	"TestClient_ProduceLargeMessages",
	"TestConsumeMaxDecompressBatchBytes",
	"TestConsumeTopicRetrieval",
	"TestConsumeTopicRetrieval_Many",
	"TestDirectPartitionPurge",
	"TestGroupETL",
	"TestGroupSimple",
	"TestHookPollStart",
	"TestIssue325",
	"TestIssue337",
	"TestIssue434",
	"TestIssue523",
	"TestIssue648",
	"TestIssue769",
	"TestIssue810",
	"TestIssue831",
	"TestIssue865",
	"TestIssue1034",
	"TestIssueFetchLargerThanBrokerMaxReadBytes",
	"TestIssueProduceSyncManualPartitionNegativeDoesNotPanic",
	"TestPauseIssue489",
	"TestPauseIssueOct2023",
	"TestPing",
	"TestPooling",
	"TestTxnEtl",
	"TestUnknownGroupOffsetFetchPinned",
}

func TestFranzGosOwnTests(t *testing.T) {
	t.Parallel()
	broker := StartBroker(t)
	if !strings.Contains(ReadFile(t, testenv.Root(t)+"/go.mod"), franzModule+" "+franzVersion+"\n") {
		t.Fatalf("go.mod no longer has franz-go %s; bring franzTests and franzVersion up to date", franzVersion)
	}
	command := exec.Command("go", "test", "-json", "-count=1", "-vet=off", "-parallel=8", "-timeout=4m",
		"-run", "^("+strings.Join(franzTests, "|")+")$", franzModule+"/pkg/kgo")
	command.Env = append(os.Environ(), "KGO_SEEDS="+broker.Brokers, "KGO_TEST_RF=1", "KGO_TEST_RECORDS=20000", "KGO_LOG_LEVEL=none")
	var stderr bytes.Buffer
	command.Stderr = &stderr
	events, runErr := command.Output()

	outputs, passed := map[string]string{}, map[string]bool{}
	for line := range bytes.Lines(events) {
		var event struct{ Action, Test, Output string }
		Check(t, json.Unmarshal(line, &event))
		outputs[event.Test] += event.Output
		switch event.Action {
		case "pass":
			passed[event.Test] = true
		case "fail", "skip": // A test skips if the broker lacks a request, which is a failure here.
			t.Errorf("%s %s:\n%.3000s", event.Action, event.Test, outputs[event.Test])
		}
	}
	for _, name := range franzTests {
		if !passed[name] {
			t.Errorf("%s did not pass", name)
		}
	}
	if runErr != nil {
		t.Errorf("go test: %v\n%s", runErr, &stderr)
	}
}
