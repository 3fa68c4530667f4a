package supervisor

import (
	"errors"
	"os"
	"slices"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/backend/vm"
	"box/sandbox/internal/jail/cgroup"
)

// startKernelUnlessCanceled listens to the caller while a virtual machine boots, which may take long or never end.
func (p *process) startKernelUnlessCanceled(console *os.File) error {
	if !p.traits().Machine {
		return p.startKernel(console)
	}
	started := make(chan error, 1)
	go func() { started <- p.startKernel(console) }()
	for p.outcome.Canceled == 0 && !p.abandoned {
		select {
		case err := <-started:
			return err
		case <-p.terminated:
			p.outcome.Canceled = p.terminatedBy
		case order, open := <-p.orders:
			if p.abandoned = !open; order.Cancel { // guard: a boot can be canceled
				p.outcome.Canceled = order.Signal
			} else if order.Terminal != nil {
				p.handleOrder(order)
			} else {
				p.delayed = append(p.delayed, order)
			}
		}
	}
	if p.init.Kill(); p.abandoned {
		p.restoreTerminal()
	}
	<-started //nolint:errcheck // it only says that the monitor was killed
	return errors.New("the virtual machine was stopped while it booted")
}

func (j *jail) describeMachine() *receipt.VM {
	if !j.traits().Machine {
		return nil
	}
	fromGuest := []string{"status", "exit_code", "signal", "limit", "processes_ended", "usage.peak_pids"}
	// Without a cgroup, the guest's figure counts where it is higher than the last sample.
	if _, counted := j.group.CPUUsed(); j.isNamed() || !counted {
		fromGuest = append(fromGuest, "usage.cpu_ms")
	}
	if j.isNamed() || !j.group.Has(cgroup.Memory) {
		fromGuest = append(fromGuest, "usage.peak_memory_bytes")
	}
	return &receipt.VM{Kernel: vm.Release(j.plan.Programs), Emulated: j.Policy.VM.Emulate, FromGuest: fromGuest}
}

// guestPort is as in netns.Config.
func (j *jail) guestPort() uint16 {
	if j.traits().Machine {
		return vm.InboundPort
	}
	return 0
}

// takesRules reports whether a running box can be given other rules. A virtual machine
// learns its ports for localhost when it boots, and gVisor whether it has the jail's network.
func (j *jail) takesRules(wanted policy.Network) bool {
	if j.traits().Machine {
		return slices.Equal(vm.HostPorts(wanted), vm.HostPorts(j.Policy.Network))
	}
	return !j.traits().Guest || j.sharesNetwork()
}
