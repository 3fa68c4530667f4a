package cmd_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"box/receipt"
)

// seenReceipt is a receipt as any JSON reader sees it.
type seenReceipt map[string]any

var schema = sync.OnceValues(func() (*jsonschema.Schema, error) {
	// Readers skip unknown fields, but box must write none that the schema lacks.
	closed := strings.ReplaceAll(receipt.Schema(), `"required":`, `"additionalProperties": false, "required":`)
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(closed))
	if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	if err := compiler.AddResource("receipt.schema.json", document); err != nil {
		return nil, err
	}
	return compiler.Compile("receipt.schema.json")
})

var receiptStart = regexp.MustCompile(`(?m)^\{\s*"version":`)

// findReceipt validates every receipt in some output, and returns the last, or nil.
func findReceipt(output string) (seenReceipt, error) {
	validator, err := schema()
	if err != nil {
		return nil, err
	}
	var last map[string]any
	for _, at := range receiptStart.FindAllStringIndex(output, -1) {
		last = nil
		decoder := json.NewDecoder(strings.NewReader(output[at[0]:]))
		decoder.UseNumber()
		if err := decoder.Decode(&last); err != nil {
			return nil, err
		}
		if err := validator.Validate(last); err != nil {
			return nil, err
		}
	}
	return last, nil
}

// field spells the value at a path such as "changes.files.0.path". A * takes
// the rest of the path from every item of a list, and joins them with commas.
func (r seenReceipt) field(path string) string {
	return spell(map[string]any(r), strings.Split(path, "."))
}

func spell(value any, path []string) string {
	if len(path) == 0 {
		if text, ok := value.(string); ok {
			return text
		}
		text, _ := json.Marshal(value)
		return string(text)
	}
	switch v := value.(type) {
	case map[string]any:
		if item, ok := v[path[0]]; ok {
			return spell(item, path[1:])
		}
	case []any:
		if path[0] == "*" {
			items := make([]string, len(v))
			for i, item := range v {
				items[i] = spell(item, path[1:])
			}
			return strings.Join(items, ",")
		}
		if i, err := strconv.Atoi(path[0]); err == nil && i < len(v) {
			return spell(v[i], path[1:])
		}
	}
	return "absent"
}

var claimForm = regexp.MustCompile(`(?s)^([\w.*]+)([=~<>])(.*)$`)

// check takes claims of the forms field=text, field~regexp, field<number and field>number.
func (r seenReceipt) check(claims ...string) error {
	for _, claim := range claims {
		parts := claimForm.FindStringSubmatch(claim)
		if r == nil || parts == nil {
			return fmt.Errorf("no receipt, or a malformed claim: %s", claim)
		}
		got, want := r.field(parts[1]), parts[3]
		number, notNumber := strconv.ParseFloat(got, 64)
		bound, notBound := strconv.ParseFloat(want, 64)
		numeric := notNumber == nil && notBound == nil
		holds := map[string]func() bool{
			"=": func() bool { return got == want },
			"~": func() bool { return regexp.MustCompile(want).MatchString(got) },
			"<": func() bool { return numeric && number < bound },
			">": func() bool { return numeric && number > bound },
		}[parts[2]]
		if !holds() {
			return fmt.Errorf("%s is %.300q, want %s", parts[1], got, claim)
		}
	}
	return nil
}
