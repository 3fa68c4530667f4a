package sandbox_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"box/receipt"
)

func exportData(path string) (io.ReadCloser, error) {
	file, err := exec.Command("go", "list", "-export", "-f", "{{.Export}}", path).Output()
	if err != nil {
		return nil, err
	}
	return os.Open(strings.TrimSpace(string(file)))
}

// anonymous leaves out the names of parameters, on which no caller can depend.
func anonymous(t types.Type) types.Type {
	signature, isFunc := t.(*types.Signature)
	if !isFunc {
		return t
	}
	unnamed := func(list *types.Tuple) *types.Tuple {
		var vars []*types.Var
		for v := range list.Variables() {
			vars = append(vars, types.NewParam(token.NoPos, nil, "", anonymous(v.Type())))
		}
		return types.NewTuple(vars...)
	}
	return types.NewSignatureType(nil, nil, nil, unnamed(signature.Params()), unnamed(signature.Results()), signature.Variadic())
}

func spell(t types.Type) string { return types.TypeString(anonymous(t), (*types.Package).Name) }

// exported lists an object, and a type's fields and methods.
func exported(prefix string, object types.Object) []string {
	if !object.Exported() {
		return nil
	}
	name := prefix + "." + object.Name()
	named, isType := object.Type().(*types.Named)
	if constant, ok := object.(*types.Const); ok {
		return []string{fmt.Sprintf("%s %s = %s", name, spell(object.Type()), constant.Val())}
	} else if _, ok := object.(*types.TypeName); !ok || !isType {
		return []string{name + " " + spell(object.Type())}
	}
	lines := []string{name + " " + spell(named.Underlying())}
	if fields, ok := named.Underlying().(*types.Struct); ok {
		lines = []string{name + " struct"}
		for field := range fields.Fields() {
			lines = append(lines, exported(name, field)...)
		}
	}
	for method := range named.Methods() {
		lines = append(lines, exported(name, method)...)
	}
	return lines
}

func exportedNames(t *testing.T) string {
	var lines []string
	for _, path := range []string{"box/policy", "box/receipt", "box/sandbox"} {
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", exportData).Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range pkg.Scope().Names() {
			lines = append(lines, exported(pkg.Name(), pkg.Scope().Lookup(name))...)
		}
	}
	return strings.Join(lines, "\n") + "\n"
}

func TestReleasedNamesRemain(t *testing.T) {
	released, err := os.ReadFile("../testdata/v1/go.txt")
	if err != nil || len(released) == 0 {
		t.Fatal("there is no list of names: ", err)
	}
	now := "\n" + exportedNames(t)
	for line := range strings.Lines(string(released)) {
		if !strings.Contains(now, "\n"+line) {
			t.Errorf("this was released, and is gone or changed: %s", line)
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

func TestFormatOneReceipt(t *testing.T) {
	text, err := os.ReadFile("../testdata/v1/receipt.json")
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
