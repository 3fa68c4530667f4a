package sandbox_test

import (
	"encoding/json"
	"errors"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"

	"box/receipt"
)

func exportData(path string) (io.ReadCloser, error) {
	file, err := exec.Command("go", "list", "-export", "-f", "{{.Export}}", path).Output()
	if err != nil {
		return nil, err
	}
	return os.Open(strings.TrimSpace(string(file)))
}

// releasedPackage reads the declarations that a folder of testdata keeps of a package.
func releasedPackage(t *testing.T, folder, name string, files *token.FileSet, imports types.Importer) *types.Package {
	file, err := parser.ParseFile(files, "../testdata/"+folder+"/"+name+".go", nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	config := types.Config{Importer: imports, IgnoreFuncBodies: true}
	pkg, err := config.Check("box/"+name, files, []*ast.File{file}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return pkg
}

func TestReleasedNamesRemain(t *testing.T) {
	files := token.NewFileSet()
	imports := importer.ForCompiler(files, "gc", exportData)
	released := map[string]*types.Package{}
	for _, name := range []string{"policy", "receipt", "sandbox"} {
		now, err := imports.Import("box/" + name)
		if err != nil {
			t.Fatal(err)
		}
		released[name] = releasedPackage(t, "api", name, files, imports)
		for _, was := range []*types.Package{released[name], releasedPackage(t, "v2/api", name, files, imports)} {
			for _, change := range apidiff.Changes(was, now).Changes {
				if !change.Compatible {
					t.Errorf("package %s breaks its released API: %s", name, change.Message)
				}
			}
		}
	}
	// Format 1 lists the names, so none can be let go by an edit to testdata/api.
	list, err := os.ReadFile("../testdata/v1/go.txt")
	if err != nil || len(list) == 0 {
		t.Fatal("there is no list of names: ", err)
	}
	for line := range strings.Lines(string(list)) {
		path := strings.Split(strings.Fields(line)[0], ".")
		object := released[path[0]].Scope().Lookup(path[1])
		if object != nil && len(path) > 2 {
			object, _, _ = types.LookupFieldOrMethod(object.Type(), true, nil, path[2])
		}
		if object == nil {
			t.Errorf("testdata/api lacks %s", line)
		}
	}
}

// holds reports whether JSON values are equal, but for fields that were added.
func holds(now, released any) bool {
	switch was := released.(type) {
	case map[string]any:
		is, _ := now.(map[string]any)
		for key := range was {
			if value, ok := is[key]; !ok || !holds(value, was[key]) {
				return false
			}
		}
		return true
	case []any:
		is, _ := now.([]any)
		return slices.EqualFunc(is, was, holds)
	}
	return reflect.DeepEqual(now, released)
}

func TestFormatOneReceipt(t *testing.T) { readsBack(t, "../testdata/v1/receipt.json") }

func TestFormatTwoReceipt(t *testing.T) { readsBack(t, "../testdata/v2/receipt.json") }

func readsBack(t *testing.T, file string) {
	text, err := os.ReadFile(file)
	var r receipt.Receipt
	var released, now any
	if err := errors.Join(err, json.Unmarshal(text, &r), json.Unmarshal(text, &released)); err != nil {
		t.Fatal(err)
	}
	line, _ := r.Line()
	if err := json.Unmarshal(line, &now); err != nil || !holds(now, released) {
		t.Errorf("the receipt reads back as %s, %v", line, err)
	}
}
