package sandbox

import (
	"context"

	"box/policy"
)

// checkMachine boots the virtual machine that the user's own policy describes, unless the host lacks a part of it.
func checkMachine(ctx context.Context, workspace string) Check {
	p := policy.Default()
	if own, _ := policy.LoadUser(); own != nil { // a run reports a policy that is wrong
		p.VM = own.VM
	}
	p.Isolation = policy.VM
	probe, err := runProbe(ctx, p, workspace, "true")
	if err != nil || probe.receipt.ExitCode != 0 {
		return absent("vm", probe.receipt, err)
	}
	detail := "a command runs in a virtual machine, on Linux " + probe.receipt.Sandbox.VM.Kernel
	if p.VM.Emulate {
		return Check{"vm", Degraded, detail + ", but emulated, which is no security boundary", "take vm.emulate out of your policy"}
	}
	return Check{Name: "vm", Status: Good, Detail: detail}
}
