package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Network says what the command may reach. Deny wins.
type Network struct {
	// Allow and Deny hold rules; see ParseRules.
	Allow []string
	Deny  []string
	// Ask has box ask the user about a destination that no rule lists, if there is a terminal.
	Ask bool
	// Publish holds "PORT:INNER": a port on the host's loopback, and the jail's port that it leads to.
	Publish []string
	HTTP    []HTTPRule
}

// HTTPRule permits some requests to a host. A host that has such rules gets no others.
type HTTPRule struct {
	// Host is a network rule. Without a port, it covers every port.
	Host string
	// Methods and Paths permit any when empty. Paths are globs.
	Methods []string
	Paths   []string
}

func publishField(place *[]string) field {
	list := listField(place, publishedPort)
	setTexts := list.set
	list.set = func(value any, dir string) error {
		items, isList := value.([]any)
		if _, isNumber := value.(int64); isNumber {
			items, isList = []any{value}, true
		}
		if isList {
			texts := make([]string, len(items))
			for i, item := range items {
				texts[i], _ = scalarText(item)
			}
			value = texts
		}
		return setTexts(value, dir)
	}
	return list
}

func publishedPort(item, _ string) (string, error) {
	outer, inner, both := strings.Cut(word(item), ":")
	if !both {
		inner = outer
	}
	from, outerErr := parsePort(outer)
	to, innerErr := parsePort(inner)
	if outerErr != nil || innerErr != nil {
		return "", errors.New("is not PORT or PORT:INNER, such as 3000 or 8080:3000; ports are published on the host's loopback only")
	}
	return fmt.Sprintf("%d:%d", from, to), nil
}

func (r *HTTPRule) fields() map[string]field {
	return map[string]field{"host": textField(&r.Host, networkRule, oneString), "methods": listField(&r.Methods, httpMethod), "paths": listField(&r.Paths, pathGlob)}
}

func httpField(place *[]HTTPRule) field {
	return field{
		set: func(value any, dir string) error {
			tables, ok := value.([]any)
			if typed, isTyped := value.([]map[string]any); isTyped {
				for _, table := range typed {
					tables = append(tables, table)
				}
			} else if !ok {
				return errors.New("is a list of tables; start each with [[network.http]], in double brackets")
			}
			for i, table := range tables {
				var rule HTTPRule
				err := readTable(table, dir, rule.fields())
				if err == nil && rule.Host == "" {
					err = errors.New(`it needs a host, such as host = "api.example.com"`)
				}
				if err != nil {
					return fmt.Errorf("table %d: %w", i+1, err)
				}
				*place = append(*place, rule)
			}
			return nil
		},
		get: func() any {
			tables := []any{}
			for _, rule := range *place {
				tables = append(tables, writeTable(rule.fields()))
			}
			return tables
		},
		adds: true,
	}
}

func httpMethod(item, _ string) (string, error) {
	method := strings.ToUpper(strings.TrimSpace(item))
	if method == "" || strings.Trim(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-") != "" {
		return "", errors.New(`is not a method, such as "GET"; to permit all, leave methods out`)
	}
	return method, nil
}

func pathGlob(item, _ string) (string, error) {
	item = strings.TrimSpace(item)
	if !strings.HasPrefix(item, "/") || hasControl(item) || strings.ContainsAny(item, "?#") || !doublestar.ValidatePattern(item) {
		return "", errors.New(`is not a path glob without a query, such as "/repos/*/issues" or "/v1/**"`)
	}
	return item, nil
}

// checkHosts refuses a secret or an HTTP rule for a host that network.allow does not permit. That is
// probably a typo, which would leave the host that was meant without its rule.
func (p *Policy) checkHosts() error {
	allowed, _ := ParseRules(p.Network.Allow...) // the keys were checked first
	denied, _ := ParseRules(p.Network.Deny...)
	check := func(key, what string, hosts ...string) error {
		rules, _ := ParseRules(hosts...)
		for _, rule := range rules {
			isDenied := slices.ContainsFunc(denied, func(d Rule) bool { return d.Port == 0 && !rule.Wildcard && d.CoversName(rule.Name) })
			if isDenied || !slices.ContainsFunc(allowed, rule.overlaps) {
				place := ""
				if origins := p.origins[key]; len(origins) > 0 {
					place = origins[0] + ": "
				}
				return fmt.Errorf("%s%s: the host %s is not allowed; it must be in network.allow, and not in network.deny", place, what, rule)
			}
		}
		return nil
	}
	var err error
	for _, name := range slices.Sorted(maps.Keys(p.Secrets)) {
		err = cmp.Or(err, check("secrets", "secrets."+name, p.Secrets[name].Hosts...))
	}
	for _, rule := range p.Network.HTTP {
		err = cmp.Or(err, check("network.http", "network.http", rule.Host))
	}
	return err
}
