// Command apistub prints the public API of the module in a directory as one Go
// file of stubs, for scripts/check-api to give to apidiff.
//
// On the packages themselves, apidiff knows another package's type only by its
// name. It would miss a change to the fields of engine.Record, an alias, and
// would refuse a type that moves and leaves an alias. Here each type is declared
// under the name that callers use, with all that they can select from it.
package main

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: apistub MODULE_DIR")
	}
	module, packages, err := loadPublic(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	source, err := newStub(module).source(packages)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := os.Stdout.Write(source); err != nil {
		log.Fatal(err)
	}
}

// loadPublic returns the module's path, and the packages that others can import.
func loadPublic(dir string) (module string, public []*types.Package, err error) {
	list := exec.Command("go", "list", "-export", "-f",
		`{{if and .GoFiles (ne .Name "main")}}{{.Module.Path}} {{.ImportPath}} {{.Export}}{{end}}`, "./...")
	list.Dir, list.Stderr = dir, os.Stderr
	listing, err := list.Output()
	if err != nil {
		return "", nil, fmt.Errorf("go list: %w", err)
	}
	exportFiles := map[string]string{}
	imports := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(exportFiles[path])
	})
	for line := range strings.Lines(string(listing)) {
		fields := strings.SplitN(strings.TrimSpace(line), " ", 3)
		path := fields[1]
		if slices.Contains(strings.Split(path, "/"), "internal") {
			continue
		}
		module, exportFiles[path] = fields[0], fields[2]
		pkg, err := imports.Import(path)
		if err != nil {
			return "", nil, err
		}
		public = append(public, pkg)
	}
	return module, public, nil
}
