package daemon

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRequestTimeoutIsWarnedOf(t *testing.T) {
	for seconds, want := range map[string]bool{"": false, "0\n": false, "30\n": true} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "max_request_timeout"), []byte(seconds), 0o600); err != nil {
			t.Fatal(err)
		}
		var log strings.Builder
		warnOfRequestTimeout(slog.New(slog.NewTextHandler(&log, nil)), dir)
		if strings.Contains(log.String(), "sysctl=fs.fuse.max_request_timeout seconds=30") != want || !want && log.Len() > 0 {
			t.Errorf("a timeout of %q logs %q", seconds, &log)
		}
	}
}
