package agent

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"box/policy"
)

// prepare gives a fake home some files and variables, and a program with the agent's name.
func prepare(t *testing.T, name string, files map[string]string, variables string, args ...string) (*Launch, *policy.Policy, error) {
	home := t.TempDir()
	for _, entry := range os.Environ() {
		variable, _, _ := strings.Cut(entry, "=")
		t.Setenv(variable, "")
	}
	for assignment := range strings.FieldsSeq("HOME=~ PATH=~/bin:/usr/bin:/bin " + variables) {
		variable, value, _ := strings.Cut(assignment, "=")
		t.Setenv(variable, strings.ReplaceAll(value, "~", home))
	}
	files["bin/"+name] = "#!/bin/sh\n"
	for path, text := range files {
		if err := os.MkdirAll(filepath.Dir(home+"/"+path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(home+"/"+path, []byte(text), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	a, _ := Named(name)
	p := policy.Default()
	l, err := a.Prepare(p, home+"/project", args, false)
	return l, p, err
}

func TestEachLoginIsSealedToItsHost(t *testing.T) {
	const subscription = `{"claudeAiOauth": {"accessToken": "secret-token", "refreshToken": "secret-refresh", "expiresAt": 4e12}}`
	type files = map[string]string
	for _, c := range []struct {
		agent       string
		files       files
		variables   string
		value, host string
	}{
		{"claude", files{".claude/.credentials.json": subscription}, "ANTHROPIC_API_KEY=secret-key", "secret-key", "@anthropic"},
		{"claude", files{".claude/.credentials.json": subscription, ".claude.json": `{"customApiKeyResponses": {"rejected": ["secret-key"]}}`},
			"ANTHROPIC_API_KEY=secret-key", "secret-token", "@anthropic"},
		{"claude", files{"moved/.credentials.json": "\ufeff" + subscription + "\r\n"}, "CLAUDE_CONFIG_DIR=~/moved", "secret-token", "@anthropic"},
		{"claude", files{".claude.json": `{"primaryApiKey": "secret-key"}`}, "", "secret-key", "@anthropic"},
		{"claude", files{".claude/settings.json": `{"env": {"ANTHROPIC_AUTH_TOKEN": "secret-own", "ANTHROPIC_BASE_URL": "https://own.test/api"}}`},
			"ANTHROPIC_API_KEY=secret-key", "secret-own", "own.test"},
		{"claude", files{".claude/settings.json": `{"apiKeyHelper": "cat ~/vault"}`, "vault": "secret-helped\n"}, "", "secret-helped", "@anthropic"},
		{"claude", files{}, "ANTHROPIC_API_KEY=secret-key ANTHROPIC_BASE_URL=https://[2001:db8::1]:8443", "secret-key", "[2001:db8::1]:8443"},
		{"codex", files{}, "OPENAI_API_KEY=secret-key", "secret-key", "@openai"},
		{"codex", files{"moved/auth.json": `{"tokens": {"access_token": "secret-token", "refresh_token": "secret-refresh", "id_token": "secret-id"}}`},
			"CODEX_HOME=~/moved OPENAI_API_KEY=secret-key", "secret-token", "chatgpt.com"},
		{"codex", files{".codex/config.toml": "model_provider = 'own'\n[model_providers.own]\nbase_url = 'https://own.test/v1'\nenv_key = 'OWN'", ".codex/.env": "OWN=secret-own"},
			"", "secret-own", "own.test"},
		{"codex", files{".codex/config.toml": "model_provider = 'own'\nmodel_providers.own = {base_url = 'https://own.test', experimental_bearer_token = 'secret-own'}"},
			"", "secret-own", "own.test"},
		{"codex", files{".codex/config.toml": "model_provider = 'own'\nmodel_providers.own.base_url = 'http://localhost:11434/v1'"}, "OPENAI_API_KEY=secret-key", "", "localhost:11434"},
		{"gemini", files{"moved/.gemini/.env": "# mine\r\nGEMINI_API_KEY = \"secret-key\"\r\n", "moved/.env": "PEM=\"a\nb\"\nGEMINI_API_KEY=secret-other"}, "GEMINI_CLI_HOME=~/moved", "secret-key", "@gemini"},
		{"gemini", files{".gemini/oauth_creds.json": `{"access_token": "secret-token", "refresh_token": "secret-refresh"}`, ".env/pyvenv.cfg": ""}, "", "secret-token", geminiHost},
		{"gemini", files{}, "GEMINI_API_KEY=secret-key GOOGLE_GEMINI_BASE_URL=https://own.test", "secret-key", "own.test"},
	} {
		t.Run(c.agent, func(t *testing.T) {
			l, p, err := prepare(t, c.agent, c.files, c.variables)
			if err != nil {
				t.Fatal(err)
			}
			if l.Login.Value != c.value || !slices.Equal(p.Network.Allow, []string{c.host}) || c.value != "" && !slices.Equal(l.Login.Hosts, p.Network.Allow) {
				t.Errorf("%q is sealed to %q, and %q allowed; want %q and %q", l.Login.Value, l.Login.Hosts, p.Network.Allow, c.value, c.host)
			}
			if inside, _ := json.Marshal([]any{l.Agent, l.Env, l.Args, l.Notes}); strings.Contains(string(inside), "secret-") {
				t.Errorf("the box gets a secret: %s", inside)
			}
		})
	}
}

func TestCodexsOwnSandboxStaysOff(t *testing.T) {
	for _, args := range []string{"-s read-only", "exec --sandbox=workspace-write", "-sread-only", "exec -c sandbox_mode=read-only"} {
		l, _, err := prepare(t, "codex", map[string]string{}, "OPENAI_API_KEY=secret-key", append(strings.Fields(args), "--", "-s", "prompt")...)
		if err != nil {
			t.Fatal(err)
		}
		line := strings.Join(l.Args, " ")
		if strings.Count(line, "danger-full-access") != 2 || !strings.HasSuffix(line, " -- -s prompt") || len(l.Notes) != 1 {
			t.Errorf("%s became %s, with the notes %q", args, line, l.Notes)
		}
	}
}

func TestSettingsLoseOnlyTheirSecrets(t *testing.T) {
	var config object
	if err := json.Unmarshal([]byte(`{"model": "big", "maxTokens": 5, "permissions": {"deny": ["Bash(curl *token=*)"]}, "mcpServers": {
		"a": {"env": {"GITHUB_PAT": "x", "SEALED_TOKEN": "x", "BY_NAME_TOKEN": "${MINE}", "DB": "postgres://u:x@db", "HOST": "db", "PATH": "/bin"}},
		"b": {"args": ["server", "--api-key", "x", "--token=x", "kept"], "headers": {"Authorization": "Bearer x", "Accept": "*"}, "url": "https://b.test/?apiKey=x"},
		"c": {"args": ["--no-auth", "--sort-key", "name", "--api-key", "$KEY", "--key=name"], "headers": {"Authorization": "Bearer ${MINE}"}, "url": "https://c.test:8443/a@b"}}}`), &config); err != nil {
		t.Fatal(err)
	}
	s := newScrubber(map[string]policy.Secret{"SEALED_TOKEN": {}})
	s.scrub("", config)
	want := "mcpServers.a.env.DB mcpServers.a.env.GITHUB_PAT mcpServers.b.args mcpServers.b.headers.Authorization mcpServers.b.url"
	if got := strings.Join(s.changed, " "); got != want || strings.Contains(compact(config), `"x"`) || !strings.Contains(compact(config), "box-sealed-SEALED_TOKEN") {
		t.Errorf("changed %s, which left %s", got, compact(config))
	}
	for _, kept := range []string{`["server","--api-key","removed-by-box","--token=removed-by-box","kept"]`, "postgres://u:removed-by-box@db", "https://b.test/?apiKey=removed-by-box"} {
		if !strings.Contains(compact(config), kept) {
			t.Errorf("%s lacks %s", compact(config), kept)
		}
	}
}
