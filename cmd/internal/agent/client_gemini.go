package agent

import "cmp"

// These are values of security.auth.selectedType.
const geminiKey, geminiAccount = "gemini-api-key", "oauth-personal"

// geminiToken gives it an account's token, which is for geminiHost.
const geminiToken, geminiHost = "GOOGLE_CLOUD_ACCESS_TOKEN", "cloudcode-pa.googleapis.com"

var geminiLogins = []string{"GEMINI_API_KEY", "GOOGLE_API_KEY", geminiToken}

func geminiLogin(s *setUp) (l *login, err error) {
	chosen := textAt(s.main, "security", "auth", "selectedType")
	switch {
	case chosen != "":
	case s.variables["GOOGLE_GENAI_USE_GCA"] == "true":
		chosen = geminiAccount
	case s.variables["GOOGLE_GENAI_USE_VERTEXAI"] == "true":
		chosen = "vertex-ai"
	case s.variables["GEMINI_API_KEY"] != "":
		chosen = geminiKey
	}
	switch chosen {
	case geminiKey:
		l = s.fromVariable("GEMINI_API_KEY")
	case geminiAccount, "":
		if l = s.fromVariable(geminiToken); l == nil {
			l, err = s.fromFile(func(stored object) *login {
				return &login{variable: geminiToken, value: textAt(stored, "access_token"), expires: inMilliseconds(stored["expiry_date"])}
			})
		}
		if l != nil {
			l.host = geminiHost
		}
	default:
		return &login{unsealable: "box does not know Gemini CLI's way " + chosen, pass: "GOOGLE_* GEMINI_API_KEY"}, nil
	}
	if l != nil {
		l.others = geminiLogins
	}
	// Without a choice, its screen would ask for one.
	put(s.main, cmp.Or(chosen, geminiAccount), "security", "auth", "selectedType")
	return l, err
}

func adaptGemini(s *setUp, l *Launch) error {
	// With this, it takes the token from its variable, and never tries to renew it.
	if l.login.variable == geminiToken {
		l.Env["GOOGLE_GENAI_USE_GCA"] = "true"
	}
	for _, path := range [][]string{
		{"security", "toolSandboxing"}, {"privacy", "usageStatisticsEnabled"}, {"general", "enableAutoUpdate"}, {"general", "enableAutoUpdateNotification"},
	} {
		put(s.main, false, path...)
	}
	return nil
}
