// Command generate writes topicfs's manual page and shell completion, from the
// definitions of its commands, into the directory that it is given.
package main

import (
	"bytes"
	"embed"
	"log"
	"os"
	"path/filepath"
	"strings"
	"text/template"

	"github.com/urfave/cli/v2"

	commandline "topicfs/internal/cli"
)

//go:embed templates/*
var templates embed.FS

var functions = template.FuncMap{
	"spellings":  spellings,
	"takesValue": func(f cli.DocGenerationFlag) bool { return f.TakesValue() },
	"usage":      func(f cli.DocGenerationFlag) string { return strings.ReplaceAll(f.GetUsage(), "`", "") },
	"help":       func(f cli.Flag) []string { return strings.SplitN(f.String(), "\t", 2) },
	"roff":       roff,
	"zsh":        strings.NewReplacer(`'`, `'\''`, `[`, `\[`, `]`, `\]`, `:`, `\:`).Replace,
	"fish":       strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace,
}

func spellings(f cli.Flag) []string {
	var all []string
	for _, name := range f.Names() {
		all = append(all, "--"[:min(len(name), 2)]+name)
	}
	return all
}

// roff escapes text so that it prints as it would be typed.
func roff(text string) string {
	return `\&` + strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "\n", "\n\\&").Replace(text)
}

func generate(dir string) error {
	all, err := template.New("").Funcs(functions).ParseFS(templates, "templates/*")
	if err != nil {
		return err
	}
	for _, file := range all.Templates() {
		var text bytes.Buffer
		if err := file.Execute(&text, commandline.Describe()); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, file.Name()), text.Bytes(), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: generate DIR")
	}
	if err := generate(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
