package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

const byteOrderMark = "\ufeff"

// document is a settings file. An edit leaves every other byte as it was.
type document struct {
	root hujson.Value
	// mark, newline and indent follow the file's existing style.
	mark, newline, indent string
}

func parseDocument(text []byte, allowsComments bool) (d *document, err error) {
	d = &document{newline: "\n", indent: "  "}
	if rest, found := bytes.CutPrefix(text, []byte(byteOrderMark)); found {
		text, d.mark = rest, byteOrderMark
	}
	if bytes.Contains(text, []byte("\r\n")) {
		d.newline = "\r\n"
	}
	if len(bytes.TrimSpace(text)) == 0 {
		text = []byte("{}\n")
	}
	if d.root, err = hujson.Parse(text); err != nil {
		return nil, errors.New(strings.TrimPrefix(err.Error(), "hujson: "))
	}
	top, isObject := d.root.Value.(*hujson.Object)
	switch {
	case !isObject:
		return nil, errors.New("it is not a JSON object")
	case !allowsComments && !d.root.IsStandard():
		return nil, errors.New("it has a comment or a trailing comma, which JSON does not allow")
	case len(top.Members) > 0:
		before := string(top.Members[0].Name.BeforeExtra)
		d.indent = before[len(strings.TrimRight(before, " \t")):]
	}
	return d, nil
}

func (d *document) bytes() []byte { return append([]byte(d.mark), d.root.Pack()...) }

func (d *document) lineAt(depth int) hujson.Extra {
	return hujson.Extra(d.newline + strings.Repeat(d.indent, depth))
}

func (d *document) encode(value any, depth int) hujson.Value {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent(strings.Repeat(d.indent, depth), d.indent)
	_ = encoder.Encode(value) // box's own values
	encoded, _ := hujson.Parse(bytes.ReplaceAll(bytes.TrimSpace(text.Bytes()), []byte("\n"), []byte(d.newline)))
	return encoded
}

// indexOf takes the last of a repeated name, as the agents do.
func indexOf(o *hujson.Object, name string) int {
	for i, member := range slices.Backward(o.Members) {
		if member.Name.Value.(hujson.Literal).String() == name {
			return i
		}
	}
	return -1
}

// ensure returns the value at a path. If there is none, it first puts fresh there.
func (d *document) ensure(path []string, fresh any) (*hujson.Value, error) {
	value := &d.root
	for depth, name := range path {
		o, isObject := value.Value.(*hujson.Object)
		if !isObject {
			return nil, fmt.Errorf("%q is not an object", path[depth-1])
		}
		if indexOf(o, name) < 0 {
			member := hujson.ObjectMember{Name: hujson.Value{BeforeExtra: d.lineAt(depth + 1), Value: hujson.String(name)}, Value: d.encode(object{}, 0)}
			if depth == len(path)-1 {
				member.Value = d.encode(fresh, depth+1)
			}
			if member.Value.BeforeExtra = hujson.Extra(" "); len(o.Members)+len(o.AfterExtra) == 0 {
				o.AfterExtra = d.lineAt(depth)
			}
			o.Members = append(o.Members, member)
		}
		value = &o.Members[indexOf(o, name)].Value
	}
	return value, nil
}

func (d *document) add(path []string, item any) error {
	value, err := d.ensure(path, []any{})
	if err != nil {
		return err
	}
	list, isList := value.Value.(*hujson.Array)
	if !isList {
		return fmt.Errorf("%q is not a list", strings.Join(path, "."))
	}
	element := d.encode(item, len(path)+1)
	if element.BeforeExtra = d.lineAt(len(path) + 1); len(list.Elements)+len(list.AfterExtra) == 0 {
		list.AfterExtra = d.lineAt(len(path))
	}
	list.Elements = append(list.Elements, element)
	return nil
}

// remove deletes box's hooks from the lists in a value. It reports whether the caller must
// delete the value too, because it is such a hook or held nothing else.
func remove(value *hujson.Value, isOurs func(text string) bool) bool {
	switch v := value.Value.(type) {
	case hujson.Literal:
		return v.Kind() == '"' && isOurs(v.String())
	case *hujson.Array:
		before := len(v.Elements)
		v.Elements = slices.DeleteFunc(v.Elements, func(element hujson.Value) bool { return remove(&element, isOurs) })
		return len(v.Elements) < before && (len(v.Elements) == 0 || v.Elements[0].Value.Kind() == '"')
	case *hujson.Object:
		return slices.ContainsFunc(v.Members, func(member hujson.ObjectMember) bool { return remove(&member.Value, isOurs) })
	}
	return false
}

// drop calls remove at a path, and deletes the enclosing objects that become empty.
func drop(value *hujson.Value, path []string, isOurs func(string) bool) bool {
	o, isObject := value.Value.(*hujson.Object)
	if len(path) == 0 {
		return remove(value, isOurs)
	}
	if !isObject {
		return false
	}
	i := indexOf(o, path[0])
	if i < 0 || !drop(&o.Members[i].Value, path[1:], isOurs) {
		return false
	}
	o.Members = slices.Delete(o.Members, i, i+1)
	return len(o.Members) == 0
}
