package cmd

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"box/cmd/internal/serve"
)

func newServe() *cobra.Command {
	var flags projectFlags
	var options serve.Options
	c := &cobra.Command{
		Use:   "serve [flags]",
		Short: "Serve sandboxes to the clients of E2B and SandboxFusion",
		Long: `Serve E2B's API, for sandboxes that last, and SandboxFusion's /run_code. No sandbox
has a host folder as its workspace, and the policy is the most that any request gets.

Clients need the key in $BOX_API_KEY. Without that, box makes one and prints it once.`,
		Example: `  box serve
  box serve --allow-net @pypi --memory 1GB -j 8
  box serve --template task=prepared`,
		Args: atMost(0),
		RunE: func(c *cobra.Command, _ []string) error {
			if options.Jobs < 1 || options.Queue < 0 || options.Sandboxes < 0 {
				return errors.New("-j must be at least 1, and --queue and --sandboxes cannot be negative")
			}
			p, err := flags.projectForPrograms("serve")
			if err == nil {
				err = refuseSigning(p.policy, "box serve")
			}
			if err != nil {
				return err
			}
			options.Policy, options.Key = p.policy, strings.TrimSpace(os.Getenv("BOX_API_KEY"))
			_ = os.Unsetenv("BOX_API_KEY") // guard: env.pass cannot pass the key
			isMade := options.Key == ""
			if isMade {
				options.Key = newAPIKey()
			}
			ctx, stop := signal.NotifyContext(c.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			server, err := serve.Open(ctx, options)
			if err != nil {
				return err
			}
			line := fmt.Sprintf("export E2B_API_URL=%s E2B_SANDBOX_URL=%[1]s", server.URL())
			if isMade {
				line += " E2B_API_KEY=" + options.Key
			}
			if err := printLines(line); err != nil {
				return err
			}
			return server.Serve(ctx)
		},
	}
	f := c.Flags()
	f.StringVar(&options.Listen, "listen", "127.0.0.1:49982", "`ADDR` to listen on; any but a loopback one needs TLS or --plain-http")
	f.StringToStringVar(&options.Templates, "template", nil, "offer a box as a template, as `NAME=BOX`; repeatable")
	f.IntVarP(&options.Jobs, "jobs", "j", runtime.NumCPU(), "`NUMBER` of /run_code requests that run at once")
	f.IntVar(&options.Queue, "queue", 256, "`NUMBER` more that may wait, before the answer is 429")
	f.IntVar(&options.Sandboxes, "sandboxes", 256, "`NUMBER` of sandboxes that it keeps at most")
	f.StringVar(&options.Domain, "domain", "", "a `NAME` that it goes by, with sandboxes' ports as names below it (default: localhost)")
	f.StringVar(&options.CertFile, "tls-cert", "", "serve TLS, with the certificates in `FILE`")
	f.StringVar(&options.KeyFile, "tls-key", "", "`FILE` with the private key for --tls-cert")
	f.BoolVar(&options.PlainHTTP, "plain-http", false, "allow an address other than loopback without TLS")
	flags.registerKeys(f, "changes", "publish", "no-workspace")
	f.Lookup("sign").Hidden = true
	showDefault(c, "as in box run for /run_code, and none in a sandbox", "timeout", "output")
	f.StringVarP(&flags.file, "policy", "p", "", "policy `FILE` (default: the nearest sandbox.toml)")
	return c
}

// newAPIKey has the only form that some of E2B's clients take.
func newAPIKey() string {
	secret := make([]byte, 20)
	_, _ = rand.Read(secret) // it never fails
	return fmt.Sprintf("e2b_%x", secret)
}
