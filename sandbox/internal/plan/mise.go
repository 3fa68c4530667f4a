package plan

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
)

// miseSettings decide which version runs. The rest of mise's files, such as [env], can hold tokens.
var miseSettings = []string{
	"experimental", "idiomatic_version_file_enable_tools", "legacy_version_file", "trusted_config_paths", "disable_tools", "enable_tools",
	"auto_install", "not_found_auto_install", "offline", "lockfile",
}

// miseFiles are the names of a project's settings.
var miseFiles = []string{"mise.toml", ".mise.toml", "mise.local.toml", ".mise.local.toml"}

// addMiseSettings gives mise the user's pins, and those of the folders above the workspace. Without them a shim runs the system's version.
func (pl *planner) addMiseSettings(string) {
	env := pl.caller.Getenv
	from := cmp.Or(env("MISE_CONFIG_DIR"), cmp.Or(env("XDG_CONFIG_HOME"), pl.SpelledHome+"/.config")+"/mise")
	to := pl.Home + "/.config/mise"
	pl.addMisePins(cmp.Or(env("MISE_GLOBAL_CONFIG_FILE"), from+"/config.toml"), to+"/config.toml")
	for _, name := range namesIn(from+"/conf.d", 0) {
		if filepath.Ext(name) == ".toml" {
			pl.addMisePins(from+"/conf.d/"+name, to+"/conf.d/"+name)
		}
	}
	for _, file := range pl.filesAbove(miseFiles...) {
		pl.addMisePins(file, file)
	}
}

func (pl *planner) addMisePins(from, to string) {
	var file struct{ Tools, Settings map[string]any }
	text := readSmall(from)
	// A grant of the folder shows the file as it is.
	if text == "" || pl.isGranted(to) {
		return
	}
	if _, err := toml.Decode(text, &file); err != nil {
		pl.Warnings = append(pl.Warnings, "mise's pins are left out, because "+from+" is not valid TOML")
		return
	}
	maps.DeleteFunc(file.Settings, func(key string, _ any) bool { return !slices.Contains(miseSettings, key) }) // guard: only mise's harmless settings
	tools := map[string][]string{}
	for name, pin := range file.Tools {
		if versions := miseVersions(pin); len(versions) > 0 && !hasPassword(name) {
			tools[name] = versions
		}
	}
	if pins, err := toml.Marshal(map[string]any{"tools": tools, "settings": file.Settings}); err == nil {
		pl.addFile(to, string(pins))
	}
}

// hasPassword is true where one could be: in an address with a user or a query, or among options in brackets.
func hasPassword(text string) bool {
	_, address, _ := strings.Cut(text, "://")
	return strings.ContainsAny(address, "@?") || strings.Contains(text, "[")
}

// miseVersions leaves out a tool's options, such as the address or the variables to install it with.
func miseVersions(pin any) (versions []string) {
	switch pin := pin.(type) {
	case string:
		if !hasPassword(pin) { // guard: a password in mise's pin
			return []string{pin}
		}
	case map[string]any:
		return miseVersions(pin["version"])
	case []any:
		for _, one := range pin {
			versions = append(versions, miseVersions(one)...)
		}
	}
	return versions
}

func (pl *planner) isGranted(path string) bool {
	return slices.ContainsFunc(pl.wanted, func(m Mount) bool { return m.rank == rankGrant && Within(path, m.Path) })
}
