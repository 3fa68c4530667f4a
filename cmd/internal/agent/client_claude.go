package agent

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"box/sandbox"
)

const (
	claudeState = ".claude.json"
	// claudePaths has the model, the organisation's policy, the user's plan and quota, and the check that precedes a web fetch.
	claudePaths = "/v1/messages /v1/messages/* /v1/models /v1/models/* /api/hello /api/claude_cli/bootstrap /api/claude_code/settings " +
		"/api/claude_code/policy_limits /api/claude_code_penguin_mode /api/oauth/profile /api/oauth/usage /api/web/domain_info"
	// helperPause is how long Claude Code itself keeps the key that an apiKeyHelper printed.
	helperPause = 5 * time.Minute
)

var (
	claudeLogins = []string{"ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"}
	// claudeProviders has the variables of each cloud's login, by the one that chooses it.
	claudeProviders = map[string]string{
		"CLAUDE_CODE_USE_BEDROCK": "AWS_* ANTHROPIC_BEDROCK_*", "CLAUDE_CODE_USE_VERTEX": "GOOGLE_* CLOUD_ML_REGION VERTEX_* ANTHROPIC_VERTEX_*",
		"CLAUDE_CODE_USE_FOUNDRY": "AZURE_* ANTHROPIC_FOUNDRY_*",
	}
	// claudePreferences are the keys of .claude.json that the box gets. The rest is history, caches and logins.
	claudePreferences = strings.Fields("theme editorMode verbose diffTool autoCompactEnabled preferredNotifChannel lastOnboardingVersion " +
		"lastReleaseNotesSeen bypassPermissionsModeAccepted mcpServers")
	claudeProjectKeys = strings.Fields("hasTrustDialogAccepted hasCompletedProjectOnboarding allowedTools mcpServers disabledMcpServers " +
		"enabledMcpjsonServers disabledMcpjsonServers hasClaudeMdExternalIncludesApproved")
)

func claudeLogin(s *setUp) (l *login, err error) {
	state, err := readConfig(filepath.Join(cmp.Or(os.Getenv(s.homeVariable), os.Getenv("HOME")), claudeState))
	if err != nil {
		return nil, err
	}
	s.configs[claudeState] = state
	for choice, variables := range claudeProviders {
		if on, _ := strconv.ParseBool(s.variables[choice]); on {
			return &login{unsealable: choice + " has the client sign its own requests", pass: choice + " " + variables, others: claudeLogins}, nil
		}
	}
	// A user with a subscription may have told the client not to spend the key that their shell has.
	rejected, _ := table(state, "customApiKeyResponses")["rejected"].([]any)
	if l = s.fromVariable(claudeLogins[:2]...); l != nil && slices.Contains(rejected, any(keyEnd(l.value))) {
		l = nil
	}
	if helper := textAt(s.main, "apiKeyHelper"); l == nil && helper != "" {
		l, err = s.fromHelper(helper)
	}
	if l = cmp.Or(l, s.fromVariable("CLAUDE_CODE_OAUTH_TOKEN")); l == nil && err == nil {
		l, err = s.fromFile(claudeSubscription)
	}
	if key := textAt(state, "primaryApiKey"); l == nil && key != "" {
		l = &login{variable: "ANTHROPIC_API_KEY", value: key}
	}
	if l != nil {
		if l.others = claudeLogins; l.variable == "CLAUDE_CODE_OAUTH_TOKEN" {
			l.paths = claudePaths
		}
	}
	return l, err
}

// keyEnd is how .claude.json names a key.
func keyEnd(key string) string { return key[max(0, len(key)-20):] }

func claudeSubscription(stored object) *login {
	own := table(stored, "claudeAiOauth")
	l := &login{variable: "CLAUDE_CODE_OAUTH_TOKEN", value: textAt(own, "accessToken"), expires: inMilliseconds(own["expiresAt"])}
	// With no refresh token and no expiry in sight, the client in the box never tries to renew.
	standIn := only(own, "scopes", "subscriptionType", "rateLimitTier")
	standIn["accessToken"], standIn["expiresAt"] = l.placeholder(), time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli()
	l.standIn = compact(object{"claudeAiOauth": standIn})
	return l
}

// fromHelper runs the user's apiKeyHelper on the host, where its vault is.
func (s *setUp) fromHelper(helper string) (*login, error) {
	output, err := s.host.command("sh", "-c", helper).Output()
	if err != nil {
		return nil, fmt.Errorf("the apiKeyHelper in your settings failed: %w", err)
	}
	l, ran := &login{variable: "ANTHROPIC_API_KEY", value: strings.TrimSpace(string(output))}, time.Now()
	if l.value == "" {
		return nil, errors.New("the apiKeyHelper in your settings printed no key")
	}
	l.reread = func() (*login, error) {
		if time.Since(ran) < helperPause {
			return l, nil
		}
		ran = time.Now()
		return s.fromHelper(helper)
	}
	return l, nil
}

func adaptClaude(s *setUp, l *Launch) error {
	hosts := s.configs[claudeState]
	state, projects := only(hosts, claudePreferences...), object{}
	for dir := range table(hosts, "projects") {
		if _, isBelow := below(l.workspace, dir); isBelow {
			projects[dir] = only(table(hosts, "projects", dir), claudeProjectKeys...)
		} else if _, isAbove := below(dir, l.workspace); isAbove {
			projects[dir] = only(table(hosts, "projects", dir), "hasTrustDialogAccepted")
		}
	}
	// Onboarding would stop at a host that is not the model's, and ask whether to use the placeholder.
	state["projects"], state["hasCompletedOnboarding"] = projects, true
	put(state, []string{keyEnd(sandbox.Placeholder("ANTHROPIC_API_KEY"))}, "customApiKeyResponses", "approved")
	s.configs[claudeState] = state

	// The login and the address come through Env. Left in the settings, they would win over that.
	maps.DeleteFunc(table(s.main, "env"), func(name string, _ any) bool { return name == s.client.baseURL || slices.Contains(claudeLogins, name) })
	if textAt(s.main, "apiKeyHelper") != "" && l.login.reread != nil && l.Login.Name == "ANTHROPIC_API_KEY" {
		// A helper's key goes in both of the API's headers, and a variable's in only one.
		s.main["apiKeyHelper"], l.Env[l.Login.Name] = "echo "+l.login.placeholder(), ""
	} else {
		delete(s.main, "apiKeyHelper")
	}
	put(s.main, false, "sandbox", "enabled")
	// Only a flag wins over a project's settings.
	pinned := object{"sandbox": object{"enabled": false}}
	if l.Login.Unsealed == "" {
		put(pinned, cmp.Or(l.base, "https://api.anthropic.com"), "env", s.client.baseURL) // guard: a project's settings do not move the model
	}
	l.Args = append([]string{"--settings", compact(pinned)}, l.Args...)
	return nil
}
