package verdict

import (
	"fmt"

	"box/receipt"
)

// explainLogins speaks only when a command failed after it reached a host whose login box left out of the settings.
func (j *judge) explainLogins() {
	if j.plan == nil || j.receipt.Status != receipt.Exited || j.receipt.ExitCode == 0 {
		return
	}
	for _, reached := range j.receipt.Network {
		if file := j.plan.LacksLogin(reached.Host); file != "" {
			j.receipt.Warnings = append(j.receipt.Warnings,
				fmt.Sprintf("the logins in %s stay outside the jail; if %s needs one, give it as a sealed secret, or show the file with --read", file, reached.Host))
			return
		}
	}
}
