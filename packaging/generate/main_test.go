package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	commandline "topicfs/internal/cli"
	"topicfs/internal/testenv"
)

func generated(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	if err := generate(dir); err != nil {
		t.Fatal(err)
	}
	return dir
}

// about narrows the reference to a command's own section, since commands share flags.
func about(command, path, text string) string {
	if filepath.Ext(path) != ".md" {
		return text
	}
	return regexp.MustCompile("(?s)\n### `topicfs " + command + " .*?(\n### |$)").FindString(text)
}

func TestEveryCommandAndFlagIsDocumented(t *testing.T) {
	dir := generated(t)
	paths := []string{filepath.Join(testenv.Root(t), "docs/reference.md")}
	for _, name := range []string{"topicfs.1", "topicfs.bash", "topicfs.zsh", "topicfs.fish"} {
		paths = append(paths, filepath.Join(dir, name))
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		text := strings.NewReplacer(`\-`, "-", `\fB`, " ", " -l ", " --").Replace(string(data))
		for _, command := range commandline.Describe().VisibleCommands() {
			words := []string{command.Name}
			for _, flag := range command.VisibleFlags() {
				words = append(words, spellings(flag)[0])
			}
			for _, word := range words {
				// A whole word, since --topics contains --to.
				if !regexp.MustCompile(`[^\w-]` + word + `[^\w-]`).MatchString(about(command.Name, path, text)) {
					t.Errorf("%s lacks %q, of topicfs %s", filepath.Base(path), word, command.Name)
				}
			}
		}
	}
}

func TestBashCompletes(t *testing.T) {
	script := filepath.Join(generated(t), "topicfs.bash")
	for line, want := range map[string]string{"unm": "unmount", "mount x --allow": "--allow-other", "unmount --allow": "", "mount x": ""} {
		got, err := exec.Command(testenv.Tool(t, "bash"), "-c",
			`. "$0"; COMP_WORDS=(topicfs $1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _topicfs; printf %s "${COMPREPLY[*]}"`, script, line).CombinedOutput()
		if string(got) != want || err != nil {
			t.Errorf("%q completed to %q (%v), want %q", line, got, err, want)
		}
	}
}
