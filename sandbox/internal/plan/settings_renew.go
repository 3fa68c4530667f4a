package plan

import "strings"

// Settings returns the text of each copy in the jail's own storage, by path. It is "" for a usual place that has none.
func (pl *Plan) Settings() map[string]string {
	copies := map[string]string{}
	places := gitPlaces(pl.Home)
	for _, t := range tools {
		for file := range strings.FieldsSeq(t.files) {
			places = append(places, locateFile(file, pl.Home, func(string) string { return "" }), locateFile(file, pl.Home, func(name string) string { return pl.Fallbacks[name] }))
		}
	}
	for _, m := range pl.Mounts {
		if m.Kind == File && Within(m.Path, pl.Home) {
			places = append(places, m.Path) // a link or a variable may have moved it
		}
	}
	for _, path := range places {
		switch m := pl.cover(path); {
		case pl.Image != nil || path == "":
		case m.Kind == Private:
			copies[path] = ""
		case m.Kind == File && m.Create:
			copies[path] = m.Text
		}
	}
	return copies
}
