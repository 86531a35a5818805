package tree

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
)

func TestFloodOfRefusalsHidesNoFaultOfTheDaemon(t *testing.T) {
	refusal := errors.New("refused")
	for name, refuse := range map[string]func(j *Journal, path string){
		"a client": func(j *Journal, path string) { j.ReportClient(path, refusal) },
		"a user":   func(j *Journal, path string) { j.add(Caller{UID: 7, Thread: 7}, path, refusal) },
	} {
		var log strings.Builder
		j := NewJournal(slog.New(slog.NewTextHandler(&log, nil)))
		j.Report("t/0", errors.New("earlier fault"))
		for number := range 250 {
			refuse(j, fmt.Sprint("t/", number))
		}
		j.Report("t/0", errors.New("later fault"))
		for _, fault := range []string{"earlier fault", "later fault"} {
			if !strings.Contains(j.errorsFile(0, true).content, fault) {
				t.Errorf("the refusals of %s keep the %s out of .errors", name, fault)
			}
			if !strings.Contains(log.String(), fault) {
				t.Errorf("the refusals of %s keep the %s out of the log", name, fault)
			}
		}
	}
}
