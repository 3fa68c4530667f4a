package sandbox

import (
	"maps"
	"slices"

	"box/sandbox/internal/net/gateway"
	"box/sandbox/internal/net/secrets"
	"box/sandbox/internal/net/tcp"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/supervisor"
)

// sealSecrets reads the secrets' values, and replaces them with placeholders in the arguments and
// in env.set. The user's shell may have expanded one there, and both are stored.
func (r *run) sealSecrets() (err error) {
	if r.policy == nil || len(r.policy.Secrets)+len(r.withheld) == 0 && r.sealedLogin() == nil {
		return nil
	}
	// A supervisor that is already running has the values, so this caller may lack them.
	if r.secrets == nil {
		if r.secrets, err = secrets.Read(r.policy.Secrets); r.server != nil {
			err = nil
		}
	}
	r.secrets = r.secrets.With(r.withheld...) // guard: a login in another command's variables
	if login := r.sealedLogin(); login != nil {
		r.secrets = r.secrets.With(*login) // guard: a login in an argument
	}
	r.command.Args = r.secrets.Seal(r.command.Args) // guard: a secret in an argument
	r.receipt.Command = slices.Clone(r.command.Args)
	sealed := *r.policy
	sealed.Env.Set = maps.Clone(sealed.Env.Set)
	for name, value := range sealed.Env.Set {
		sealed.Env.Set[name] = r.secrets.Seal([]string{value})[0]
	}
	r.policy = &sealed
	return err
}

// withheldArgument stands in a receipt for a command that may hold a secret's value.
const withheldArgument = "(withheld)"

// sealInBox has a running box replace its secrets' values in texts, since this caller may lack them or have others.
// If the box cannot, the texts come back as they are, and ok says whether the caller has a value for each secret.
func sealInBox(stored *boxes.Box, texts []string) (sealed []string, ok bool) {
	if len(texts) == 0 || len(stored.Policy.Secrets) == 0 && stored.Agent == nil {
		return texts, true
	}
	// The answer is JSON, which does not keep bytes that are not UTF-8, so a text is replaced only if it held a value.
	status, hangUp := order(stored, supervisor.Order{Control: supervisor.Seal, Command: &supervisor.Command{Args: texts}})
	if hangUp(); status == nil || len(status.Sealed) != len(texts) {
		_, err := secrets.Read(stored.Policy.Secrets)
		return texts, err == nil
	}
	for i, text := range texts {
		if status.Sealed[i] == string([]rune(text)) {
			status.Sealed[i] = text
		}
	}
	return status.Sealed, true
}

// withoutSecrets keeps the values out of every variable and file that a plan could pass on.
func (r *run) withoutSecrets(c plan.Caller) plan.Caller {
	c.Env, c.Placeholders = r.secrets.Seal(c.Env), map[string]string{}
	for _, secret := range r.secrets {
		c.Placeholders[secret.Name] = secret.Placeholder()
		if secret.FromFile != "" {
			c.Sealed = append(c.Sealed, secret.FromFile) // guard: a secret's file
		}
	}
	if c.Agent = r.agent; r.agent != nil {
		c.Sealed = append(c.Sealed, r.agent.Hidden...) // guard: a login's file
	}
	return c
}

// describeNetwork gathers what a gateway needs, if the policy allows any network, or an update may.
func (r *run) describeNetwork() (gateway.Host, error) {
	isClosed := len(r.policy.Network.Allow) == 0 && !r.policy.Network.Ask
	if isClosed && r.receipt.Box == "" {
		return gateway.Host{}, nil
	}
	proxies, err := tcp.CallersProxies()
	if isClosed {
		err = nil // the update reports it
	}
	return gateway.Host{Secrets: r.secrets, Proxies: proxies, Authorities: secrets.CallersAuthorities()}, err
}
