package supervisor

import (
	"os"

	"box/policy"
	"box/sandbox/internal/backend"
	"box/sandbox/internal/backend/gvisor"
	"box/sandbox/internal/backend/native"
	"box/sandbox/internal/backend/vm"
	"box/sandbox/internal/backend/wasm"
	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/monitor/notify"
	"box/sandbox/internal/state/store"
)

// Backend returns that of a valid policy.
func Backend(p *policy.Policy) backend.Backend {
	return map[string]backend.Backend{
		policy.Namespaces: native.Backend{},
		policy.GVisor:     gvisor.Backend{},
		policy.VM:         vm.Backend{Policy: p, OpenCache: store.OpenCache},
		policy.Wasm:       wasm.Backend{},
	}[p.Isolation]
}

func (j *jail) traits() backend.Traits { return Backend(&j.Policy).Traits() }

// startKernel must follow startServices. console is the terminal of the jail's only command, or nil.
func (j *jail) startKernel(console *os.File) error {
	ids, root := j.identity(cache.User{})
	assistant := &notify.Listener{Reserve: j.watch.Reserve, Mover: j.mover, Gateway: j.gateway, ForMachine: j.traits().Machine}
	assistant.GivesKVM = assistant.ForMachine && !j.Policy.VM.Emulate
	kernel, err := Backend(&j.Policy).Start(backend.Jail{
		Init: j.init, Group: j.group, Top: j.root.Top, Programs: j.plan.Programs, Filter: j.kernelFilter, Console: console,
		Named: j.isNamed(), SharesNetwork: j.sharesNetwork(), HasPeers: j.Session != "", Limits: j.limits, IDs: ids, User: root,
		Assist: assistant.Serve, Resolve: j.gateway.Reply,
	})
	if err != nil && j.traits().Machine {
		return err
	} else if err != nil {
		return refusal{err}
	}
	if j.kernel = kernel; j.traits().Guest {
		j.procs.UseGuest(kernel.Processes, kernel.Init().KillProcesses)
	}
	return nil
}

func (j *jail) sharesNetwork() bool {
	n := j.Policy.Network
	return len(n.Allow)+len(n.Publish) > 0 || n.Ask || j.Session != ""
}

// commandInit leads to the PID 1 that starts the commands, or in a template the jails.
func (j *jail) commandInit() *pid1.Conn {
	if j.kernel == nil {
		return j.init.Conn
	}
	return j.kernel.Init()
}

// joinFiles returns the cgroup files that a command must join. A guest kernel has joined for it.
func (j *jail) joinFiles() ([]*os.File, error) {
	if j.traits().Guest {
		return nil, nil
	}
	return j.group.JoinFiles()
}
