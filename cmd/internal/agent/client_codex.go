package agent

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// codexPaths has the model, the account's routing, the organisation's policy, and the user's settings and quota.
const codexPaths = "/backend-api/codex/** /backend-api/wham/accounts/check /backend-api/wham/config/bundle /backend-api/wham/settings/user " +
	"/backend-api/wham/usage /backend-api/wham/rate-limit-reset-credits"

var codexLogins = []string{"CODEX_API_KEY", "OPENAI_API_KEY", "CODEX_ACCESS_TOKEN"}

// codexProvider returns the table of the provider that the user's settings choose, or nil for OpenAI.
func codexProvider(s *setUp) object {
	return table(s.main, "model_providers", textAt(s.main, "model_provider"))
}

func codexLogin(s *setUp) (l *login, err error) {
	provider := codexProvider(s)
	switch variable, token := textAt(provider, "env_key"), textAt(provider, "experimental_bearer_token"); {
	case variable != "":
		if l = s.fromVariable(variable); l == nil {
			return nil, fmt.Errorf("your Codex provider takes its key from %s, which is not set", variable)
		}
	case token != "":
		l = &login{variable: "CODEX_PROVIDER_TOKEN", value: token}
		delete(provider, "experimental_bearer_token")
		provider["env_key"] = l.variable
	case provider != nil && provider["requires_openai_auth"] != true:
		l = &login{}
	default:
		if l = s.fromVariable("CODEX_API_KEY"); l == nil {
			l, err = s.fromFile(codexStored)
		}
		// Codex itself takes this one only through `codex login`, and its screen takes no key from a variable.
		if l = cmp.Or(l, s.fromVariable("OPENAI_API_KEY")); l == nil || err != nil {
			return nil, err
		} else if l.standIn == "" {
			l.variable = "OPENAI_API_KEY"
			l.standIn = compact(object{l.variable: l.placeholder()})
		}
	}
	l.others, l.base = codexLogins, cmp.Or(textAt(provider, "base_url"), textAt(s.main, "openai_base_url"))
	return l, nil
}

func codexStored(stored object) *login {
	if key := textAt(stored, "OPENAI_API_KEY"); key != "" && textAt(stored, "auth_mode") != "chatgpt" {
		return &login{variable: "OPENAI_API_KEY", value: key}
	}
	l := &login{variable: "CODEX_ACCESS_TOKEN", value: textAt(stored, "tokens", "access_token"), host: "chatgpt.com", paths: codexPaths}
	if seconds, has := claims(l.value)["exp"].(float64); has {
		l.expires = time.Unix(int64(seconds), 0)
	}
	// The client reads the user's plan from this token, and never checks its signature.
	const account = "https://api.openai.com/auth"
	own := claims(textAt(stored, "tokens", "id_token"))
	identity := only(own, "email")
	identity[account] = only(table(own, account), "chatgpt_plan_type", "chatgpt_account_id", "chatgpt_user_id")
	encode := func(part object) string { return base64.RawURLEncoding.EncodeToString([]byte(compact(part))) }
	// In this mode it leaves the renewing to whoever gave it the tokens.
	l.standIn = compact(object{"auth_mode": "chatgptAuthTokens", "last_refresh": "2100-01-01T00:00:00Z", "tokens": object{
		"id_token": encode(object{"alg": "none"}) + "." + encode(identity) + ".unsigned", "access_token": l.placeholder(), "refresh_token": "",
		"account_id": table(stored, "tokens")["account_id"],
	}})
	return l
}

// claims returns those of a JSON web token, or nil.
func claims(token string) (found object) {
	if parts := strings.Split(token, "."); len(parts) == 3 {
		data, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(data, &found)
	}
	return found
}

func adaptCodex(s *setUp, l *Launch) error {
	const unconfined = "danger-full-access"
	for _, path := range []string{"check_for_update_on_startup", "analytics.enabled", "features.plugins", "features.apps", "features.api_key_model_discovery"} {
		put(s.main, false, strings.Split(path, ".")...)
	}
	// Only flags win over a project's settings.
	pinned := []string{"-c", "sandbox_mode=" + unconfined, "-c", "cli_auth_credentials_store=file"}
	switch {
	case l.Login.Unsealed != "" && l.login.standIn != "":
		// The box stores its auth.json, so the real key goes in a variable, which only a provider can name.
		pinned = append(pinned, "-c", "model_provider=box", "-c", "model_providers.box.name=box", "-c", "model_providers.box.base_url="+compact(l.base),
			"-c", "model_providers.box.env_key="+l.login.variable)
	case l.base != "" && codexProvider(s) == nil:
		pinned = append(pinned, "-c", "openai_base_url="+compact(l.base))
	}
	args := slices.Clone(l.Args)
	asksForSandbox := regexp.MustCompile(`^(-s=?|--sandbox=|sandbox_mode=|)"?(read-only|workspace-write)"?$`)
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		if args[i] == "--approve-for-me" {
			return errors.New("--approve-for-me needs Codex's own sandbox, which cannot start in a box; use `--ask-for-approval never`")
		}
		if asked := asksForSandbox.FindStringSubmatch(args[i]); asked != nil && (asked[1] != "" || i > 0 && (args[i-1] == "-s" || args[i-1] == "--sandbox")) {
			args[i] = asked[1] + unconfined
			l.Notes = append(l.Notes, "ignored --sandbox "+asked[2]+", since Codex's own sandbox cannot start in a box")
		}
	}
	l.Args = slices.Concat(pinned, args)
	return nil
}
