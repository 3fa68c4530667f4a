package plan

import (
	"slices"
	"strings"
)

// knownAttributes are NuGet's. Maven needs none.
var knownAttributes = []string{"key", "value", "pattern", "protocolVersion", "allowInsecureConnections"}

// element is an XML element that is being read. Its text stays escaped.
type element struct {
	tag, name      string
	attributes     [][2]string
	text, children string
	isParent       bool
}

// elements reads the XML of Maven and NuGet. A key is the tags down to an element, and then its key attribute.
func elements(text string, f *filter) (string, bool) {
	open := []*element{{}}
	for {
		before, rest, found := strings.Cut(text, "<")
		if !found {
			return open[0].children + f.note("<!-- ", " -->"), len(open) == 1
		}
		e, end := open[len(open)-1], ">"
		if strings.HasPrefix(rest, "!--") {
			end = "-->"
		} else if strings.HasPrefix(rest, "![CDATA[") {
			end = "]]>"
		}
		var tag string
		if tag, text, found = strings.Cut(rest, end); !found || tag == "" {
			return "", false
		}
		switch e.text += strings.TrimSpace(before); {
		case end == "]]>":
			e.text += strings.NewReplacer("&", "&amp;", "<", "&lt;").Replace(tag[len("![CDATA["):])
			continue
		case tag[0] == '!' || tag[0] == '?':
			continue
		case tag[0] != '/':
			e.isParent, e = true, newElement(e, strings.TrimSuffix(tag, "/"))
			if open = append(open, e); !strings.HasSuffix(tag, "/") {
				continue
			}
		case len(open) == 1 || strings.TrimSpace(tag[1:]) != e.tag:
			return "", false
		}
		open = open[:len(open)-1]
		open[len(open)-1].children += e.harmlessPart(f, len(open) == 1)
	}
}

func newElement(parent *element, tag string) *element {
	end := indexOrEnd(tag, " \t\n")
	e := &element{tag: tag[:end], name: strings.TrimPrefix(parent.name+"."+tag[:end], ".")}
	for rest := tag[end:]; ; {
		name, quoted, _ := strings.Cut(rest, "=")
		if name, quoted = strings.TrimSpace(name), strings.TrimSpace(quoted); quoted == "" {
			return e
		}
		var value string
		if value, rest, _ = strings.Cut(quoted[1:], quoted[:1]); slices.Contains(knownAttributes, name) {
			e.attributes = append(e.attributes, [2]string{name, strings.ReplaceAll(value, `"`, "&quot;")})
		}
		if name == "key" {
			e.name += "." + value
		}
	}
}

func (e *element) harmlessPart(f *filter, isRoot bool) string {
	if e.isParent && e.children == "" && !isRoot {
		return ""
	}
	// A character reference could disguise a URL's signs.
	keep := func(value string) (string, bool) {
		if strings.Contains(value, "&#") {
			f.leaveOut(e.name)
			return "", false
		}
		return f.keep(e.name, value)
	}
	start, content, ok := e.tag, "\n"+e.children, true
	if !e.isParent && !isRoot {
		content, ok = keep(e.text)
	}
	for _, attribute := range e.attributes {
		value, kept := keep(attribute[1])
		start, ok = start+" "+attribute[0]+`="`+value+`"`, ok && kept
	}
	if !ok {
		return ""
	}
	return "<" + start + ">" + content + "</" + e.tag + ">\n"
}
