package agent

const rulesSeeTheWrapper = "its permission rules now see `box hook exec … 'COMMAND'`, so rules for single commands stop matching; " +
	"put those in commands.deny in sandbox.toml"

var agents = []*Agent{
	{
		Name: "claude", folder: ".claude", homeVariable: "CLAUDE_CONFIG_DIR", projectFile: "settings.local.json", userFile: "settings.json",
		projectVariable: "CLAUDE_PROJECT_DIR",
		settings: func(hook string) []setting {
			// A hook with args does not run through the shell prefix, so it still blocks if the prefix's script is gone.
			hooks := []object{{"type": "command", "command": "/usr/bin/env", "args": []string{"sh", "-c", hook}}}
			return []setting{
				{path: "hooks.PreToolUse", item: object{"matcher": "Write|Edit|MultiEdit|NotebookEdit", "hooks": hooks}},
				{path: "hooks.SessionStart", item: object{"hooks": hooks}},
			}
		},
		Notes: []string{"start Claude Code again for it to take effect"},
		client: &client{
			install: "npm install -g @anthropic-ai/claude-code", logIn: "run `claude` and /login, or set ANTHROPIC_API_KEY",
			configs: "settings.json", copied: "*.md keybindings.json",
			shown:  "rules skills commands agents output-styles plugins hooks scripts local *.sh *.py *.js",
			hidden: ".credentials.json .claude.json backups ~/.claude.json ~/.claude.json.backup*",
			pass: "ANTHROPIC_*MODEL ANTHROPIC_BETAS CLAUDE_CODE_*_MODEL CLAUDE_CODE_EFFORT_LEVEL CLAUDE_CODE_MAX_* CLAUDE_CODE_DISABLE_* " +
				"MAX_THINKING_TOKENS BASH_*_TIMEOUT_MS API_TIMEOUT_MS MCP_*TIMEOUT DISABLE_*",
			set: map[string]string{
				"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1", "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
				"IS_SANDBOX": "1", // else it refuses root's --dangerously-skip-permissions
			},
			preset: "@anthropic", baseURL: "ANTHROPIC_BASE_URL", loginFile: ".credentials.json", findLogin: claudeLogin, adapt: adaptClaude,
			// `claude auth status` renews too, but gives up on a slow answer, and so loses a refresh token that was already replaced.
			renew: "-p --input-format stream-json --output-format stream-json --verbose --safe-mode --no-session-persistence",
		},
	},
	{
		Name: "codex", folder: ".codex", homeVariable: "CODEX_HOME", projectFile: "hooks.json", userFile: "hooks.json", shellTool: "Bash",
		rulesFile: "rules/box.rules",
		settings: func(hook string) []setting {
			return []setting{{path: "hooks.PreToolUse", item: object{"matcher": "^(Bash|apply_patch)$", "hooks": []object{{"type": "command", "command": hook}}}}}
		},
		rewrite: func(input object) object {
			return object{"hookSpecificOutput": object{"hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": input}}
		},
		Notes: []string{
			"Codex skips the hook, and says nothing, until you trust it with /hooks",
			"leave Codex's own sandbox on: a rule beside the hook lets box, and nothing else, start outside it",
			"another hook that rewrites commands can take them out of box", rulesSeeTheWrapper,
		},
		client: &client{
			install: "npm install -g @openai/codex", logIn: "run `codex login`, or set OPENAI_API_KEY; box cannot read a login in the keyring",
			configs: "config.toml *.config.toml", copied: "*.md hooks.json",
			shown:  "skills rules prompts agents plugins hooks packages ~/.agents/skills *.sh *.py *.js",
			hidden: "auth.json .env .credentials.json *.age", envFiles: ".env",
			pass:   "OPENAI_ORGANIZATION OPENAI_PROJECT RUST_LOG",
			preset: "@openai", baseURL: "OPENAI_BASE_URL", loginFile: "auth.json", findLogin: codexLogin, adapt: adaptCodex,
			renew: "features list",
		},
	},
	{
		Name: "gemini", folder: ".gemini", homeVariable: "GEMINI_CLI_HOME", movesHome: true, projectFile: "settings.json", userFile: "settings.json", allowsComments: true,
		projectVariable: "GEMINI_PROJECT_DIR", shellTool: "run_shell_command",
		settings: func(hook string) []setting {
			hooks := []object{{"name": "box", "type": "command", "command": hook}}
			return []setting{{path: "hooks.BeforeTool", item: object{"matcher": "^(run_shell_command|write_file|replace)$", "hooks": hooks}}}
		},
		rewrite: func(input object) object {
			return object{"hookSpecificOutput": object{"hookEventName": "BeforeTool", "tool_input": input}}
		},
		Notes: []string{"Gemini CLI runs a project's hooks only in a folder that you have trusted", rulesSeeTheWrapper},
		client: &client{
			install: "npm install -g @google/gemini-cli", logIn: "run `gemini` and sign in with Google, or set GEMINI_API_KEY; box cannot read a login in the keychain",
			configs: "settings.json", copied: "*.md keybindings.json trusted_hooks.json policy_integrity.json google_accounts.json",
			shown:  "commands skills agents policies extensions hooks ../.agents/skills *.sh *.py *.js",
			hidden: "oauth_creds.json gemini-credentials.json *-oauth-tokens.json .env ../.env extensions/*/.env", envFiles: ".env ../.env",
			pass:   "GEMINI_MODEL GOOGLE_CLOUD_PROJECT GOOGLE_CLOUD_PROJECT_ID GOOGLE_CLOUD_LOCATION",
			set:    map[string]string{"SANDBOX": "box", "GEMINI_CLI_TRUST_WORKSPACE": "true", "NO_BROWSER": "true"},
			preset: "@gemini", baseURL: "GOOGLE_GEMINI_BASE_URL", loginFile: "oauth_creds.json", findLogin: geminiLogin, adapt: adaptGemini,
			renew: "--list-extensions",
		},
	},
	{
		Name: "cursor", folder: ".cursor", projectFile: "hooks.json", userFile: "hooks.json", projectVariable: "CURSOR_PROJECT_DIR", shellTool: "Shell",
		settings: func(hook string) []setting {
			return []setting{
				{path: "version", unlessSet: 1},
				{path: "hooks.preToolUse", item: object{"matcher": "^(Shell|Write|Edit|Delete)$", "command": hook, "failClosed": true}},
			}
		},
		rewrite: func(input object) object { return object{"permission": "allow", "updated_input": input} },
		passes:  object{"permission": "allow"},
		Notes:   []string{"box cannot start inside Cursor's own sandbox; turn that off", rulesSeeTheWrapper},
	},
}
