package receipt

import (
	"maps"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"
)

// WithExactBytes returns a copy in which NotUTF8 has each string that JSON would rewrite. Line does this itself.
func (r *Receipt) WithExactBytes() *Receipt {
	exact := *r
	exact.NotUTF8 = map[string][]byte{}
	maps.Copy(exact.NotUTF8, r.NotUTF8) // a receipt that was read back has only these
	exact.Output = Output{}             // it has its own base64, and may be long
	findNotUTF8(reflect.ValueOf(&exact), nil, exact.NotUTF8)
	exact.Output = r.Output
	return &exact
}

// findNotUTF8 goes by reflection, so that no later field is forgotten.
func findNotUTF8(v reflect.Value, path []string, found map[string][]byte) {
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.String:
		if !utf8.ValidString(v.String()) { // guard: a receipt has the exact bytes
			found["/"+strings.Join(path, "/")] = []byte(v.String())
		}
	case reflect.Slice:
		for i := 0; i < v.Len() && v.Type().Elem().Kind() != reflect.Uint8; i++ {
			findNotUTF8(v.Index(i), append(path, strconv.Itoa(i)), found)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
				findNotUTF8(value, append(path, name), found)
			}
		}
	}
}
