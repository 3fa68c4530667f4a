package agent

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"box/policy"
	"box/receipt"
	"box/sandbox"
)

// desktopVariables say which shell, editor and terminal the user has.
const desktopVariables = "SHELL EDITOR VISUAL TERM_PROGRAM TERM_PROGRAM_VERSION"

// Launch is all that it takes to run an agent's client in a box.
type Launch struct {
	Args  []string
	Agent sandbox.Agent
	Login sandbox.Login
	// Env is for the client alone, and is not stored, since it may hold an unsealed login.
	Env map[string]string
	// Notes tell the user what the client gets otherwise than outside.
	Notes []string

	workspace string
	// base is the URL of the model's API, or "" for the client's own.
	base  string
	setUp *setUp
	login *login
}

// Runnable lists the agents whose client box can run.
func Runnable() []string {
	return slices.DeleteFunc(Names(), func(name string) bool { a, _ := Named(name); return a.client == nil })
}

// Prepare reads the user's set-up, and adds to a policy what the client needs. With unsealed, a login that cannot be sealed goes in as it is.
func (a *Agent) Prepare(p *policy.Policy, workspace string, args []string, unsealed bool) (*Launch, error) {
	if a.client == nil {
		return nil, fmt.Errorf("box cannot run %s itself, but `box hook install %[1]s` confines its commands", a.Name)
	}
	if _, err := exec.LookPath(a.Name); err != nil {
		return nil, fmt.Errorf("%s is not on your PATH; install it with `%s`", a.Name, a.client.install)
	}
	s, err := a.readSetUp()
	if err != nil {
		return nil, err
	}
	granted, _, _ := p.Filesystem.ExpandGrants() // the box reports a bad one
	s.host = hostFor(append([]string{workspace}, granted.Write...))
	l := &Launch{Args: args, Env: map[string]string{}, workspace: destination(workspace), setUp: s}
	l.Agent = sandbox.Agent{
		Name: a.Name, Folder: s.folder, LoginFile: a.client.loginFile, LoginText: "{}", Shown: s.glob(a.client.shown), Hidden: s.glob(a.client.hidden),
	}
	if l.login, err = s.usableLogin(); err != nil {
		return nil, err
	}
	l.Agent.Variables, l.Agent.Linked = append([]string{l.login.variable}, l.login.others...), linksBelow(l.Agent.Shown)
	// Where these are links into the workspace or a grant, a write there would change the host's settings.
	for _, path := range slices.Concat(s.glob(a.client.configs+" "+a.client.copied), l.Agent.Shown, l.Agent.Linked, l.Agent.Hidden) {
		target := destination(path)
		if _, isPrivate := below(destination(s.folder), target); !isPrivate && !slices.Contains(p.Filesystem.Protect, policy.EscapeGlob(target)) {
			p.Filesystem.Protect = append(p.Filesystem.Protect, policy.EscapeGlob(target)) // guard: where an agent's settings lead
		}
	}
	for _, step := range []func(*policy.Policy) error{
		l.passVariables, func(p *policy.Policy) error { return l.allowModel(p, unsealed) }, func(*policy.Policy) error { return a.client.adapt(s, l) }, l.copySettings,
	} {
		if err := step(p); err != nil {
			return nil, err
		}
	}
	l.Args = append([]string{a.Name}, l.Args...)
	return l, nil
}

func (l *Launch) passVariables(p *policy.Policy) error {
	s := l.setUp
	l.pass(desktopVariables + " " + s.client.pass)
	maps.Copy(l.Env, s.client.set)
	// With this variable set, Claude Code keeps .claude.json in its folder too.
	if l.Env[s.homeVariable] = s.folder; s.movesHome {
		l.Env[s.homeVariable] = filepath.Dir(s.folder)
	}
	if _, isSet := p.Env.Set[s.client.baseURL]; isSet {
		delete(p.Env.Set, s.client.baseURL)
		l.Notes = append(l.Notes, "ignored the policy's "+s.client.baseURL+"; the model's address comes only from your own environment and settings")
	}
	// A policy that passes variables by a glob must not carry in a login that is not the one in use.
	for _, name := range l.login.others {
		if s.variables[name] != "" { // guard: an agent's other logins
			l.Env[name] = ""
		}
	}
	return nil
}

func (l *Launch) pass(globs string) {
	for name, value := range l.setUp.variables {
		if slices.ContainsFunc(strings.Fields(globs), func(glob string) bool { matched, _ := path.Match(glob, name); return matched }) {
			l.Env[name] = value
		}
	}
}

// allowModel opens the network to the model's API, and seals the login to it.
func (l *Launch) allowModel(p *policy.Policy, unsealed bool) error {
	c, login := l.setUp.client, l.login
	host, unsealable := cmp.Or(login.host, c.preset), login.unsealable
	if login.host == "" {
		l.base = cmp.Or(login.base, l.setUp.variables[c.baseURL])
	}
	if l.base != "" {
		address, err := url.Parse(l.base)
		if err != nil || address.Hostname() == "" || address.Scheme != "https" && address.Scheme != "http" {
			return fmt.Errorf("the model's address, in %s or your settings, is no URL; write it as https://HOST/PATH", c.baseURL)
		}
		host, l.Env[c.baseURL] = strings.TrimSuffix(address.Host, ":"), l.base
		if address.User != nil {
			unsealable = "the model's address holds a password"
		} else if address.Scheme == "http" && login.value != "" { // guard: a login is sealed only over TLS
			unsealable = "the model at " + address.Host + " has no TLS"
		}
	}
	if login.unsealable == "" {
		if err := p.Set("network.allow", host, "", "box agent"); err != nil {
			return fmt.Errorf("the model's address: %w", err)
		}
	}
	switch {
	case unsealable != "" && !unsealed: // guard: an unsealed login needs the flag
		return fmt.Errorf("the login cannot be sealed, because %s; with --unsealed-login it goes in as it is, where the agent and all that it runs can read it", unsealable)
	case unsealable != "":
		l.Login.Unsealed = unsealable
		if l.pass(login.pass); login.value != "" {
			l.Env[login.variable] = login.value
		}
		if login.unsealable != "" {
			l.Notes = append(l.Notes, "box does not know this provider's hosts and files; name them with --allow-net and --read")
		}
	case login.value != "":
		l.Login = sandbox.Login{Name: login.variable, Value: login.value, Hosts: []string{host}}
		if login.standIn == "" {
			l.Env[login.variable] = login.placeholder()
		}
		l.Agent.LoginText = cmp.Or(login.standIn, l.Agent.LoginText)
		// A subscription's token opens the whole account, and could make a key that is not sealed.
		if login.paths != "" && l.base == "" { // guard: a subscription reaches only its model
			p.Network.HTTP = append(p.Network.HTTP, policy.HTTPRule{Host: host, Paths: strings.Fields(login.paths)})
		}
	}
	return nil
}

// copySettings makes the box's copies of the user's files, which hold no secret that box can tell.
func (l *Launch) copySettings(p *policy.Policy) (err error) {
	s, files := l.setUp, map[string]string{}
	for _, file := range s.glob(s.client.copied) {
		data, err := readText(file)
		if err != nil {
			return fmt.Errorf("%s cannot be read: %w", file, err)
		}
		files[filepath.Base(file)] = string(data)
	}
	scrubber := newScrubber(p.Secrets)
	for _, name := range slices.Sorted(maps.Keys(s.configs)) {
		scrubber.scrub("", s.configs[name])
		if files[name], err = encodeConfig(name, s.configs[name]); err != nil {
			return fmt.Errorf("copy %s: %w", name, err)
		}
	}
	if l.Login.Value != "" {
		for name, text := range files {
			files[name] = strings.ReplaceAll(text, l.Login.Value, l.login.placeholder()) // guard: a login in an agent's other files
		}
	}
	if l.Agent.Files = files; len(scrubber.changed) > 0 {
		l.Notes = append(l.Notes, "left what looks like a secret out of the agent's settings: "+receipt.Some(scrubber.changed)+
			"; have them take it from a variable, which [secrets.NAME] in "+policy.FileName+" seals, or -e passes")
	}
	return nil
}
