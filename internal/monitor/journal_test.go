package monitor

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/handover/handovertest"
)

func TestFloodOfRefusalsHidesNoFaultOfTheDaemon(t *testing.T) {
	refusal := errors.New("refused")
	for name, refuse := range map[string]func(j *Journal, path string){
		"a client": func(j *Journal, path string) { j.ReportClient(path, refusal) },
		"a user":   func(j *Journal, path string) { j.ReportUser(7, 7, path, refusal) },
	} {
		var log strings.Builder
		j := NewJournal(slog.New(slog.NewTextHandler(&log, nil)), handover.Nowhere{})
		j.Report("t/0", errors.New("earlier fault"))
		for number := range 250 {
			refuse(j, fmt.Sprint("t/", number))
		}
		j.Report("t/0", errors.New("later fault"))
		text, _ := j.Text(0, true)
		for _, cause := range []string{"earlier fault", "later fault"} {
			if !strings.Contains(text, cause) {
				t.Errorf("the refusals of %s keep the %s out of .errors", name, cause)
			}
			if !strings.Contains(log.String(), cause) {
				t.Errorf("the refusals of %s keep the %s out of the log", name, cause)
			}
		}
	}
}

func TestLinesAndCountsOutliveTheProcess(t *testing.T) {
	logger := slog.New(slog.DiscardHandler)
	saved := handovertest.Open(nil)
	first := NewJournal(logger, saved)
	first.ReportUser(7, 70, "t/0/log", fault.New(syscall.EPERM, "mine"))
	first.ReportUser(8, 80, "t/1/log", fault.New(syscall.EINVAL, "another's"))
	first.CountDroppedLine("t/0")
	first.ForgetCounts("t/1")

	next := NewJournal(logger, handovertest.Open(saved.Contents()))
	text, _ := next.Text(7, false)
	if _, event, _ := strings.Cut(text, " "); event != "pid=70 t/0/log EPERM: mine\n" {
		t.Errorf("user 7 sees %q", text)
	}
	if counts := next.Counts("t/0"); counts.Refusals[int(syscall.EPERM)] != 1 || counts.DroppedLines != 1 {
		t.Errorf("t/0 has the counts %+v", counts)
	}
	if counts := next.Counts("t/1"); counts.allRefusals() != 0 {
		t.Errorf("the removed t/1 has the counts %+v", counts)
	}
}
