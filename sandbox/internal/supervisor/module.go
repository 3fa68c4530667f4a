package supervisor

import (
	"context"
	"errors"
	"time"

	"box/policy"
	"box/sandbox/internal/backend"
	"box/sandbox/internal/jail/pid1"
)

// beginModule is begin on a backend whose commands are modules.
func (p *process) beginModule(runtime backend.Runtime, launch pid1.Launch) error {
	ctx, cancel := context.WithCancel(context.Background())
	compiling := make(chan bool)
	module := backend.Module{
		Plan: p.plan, Seed: p.Policy.Seed, Limits: p.Limits, Began: p.began,
		Compiling: func(now bool) {
			select {
			case compiling <- now:
			case <-ctx.Done():
			}
		},
	}
	if p.isNamed() {
		module.Began = p.accepted
	}
	serve, socket, err := runtime.Load(&launch, module)
	if err != nil {
		cancel()
		return err
	}
	err = p.begin(launch)
	_ = socket.Close()
	loaded := make(chan backend.Loaded, 1)
	go func() { loaded <- serve(ctx) }()
	p.module = moduleState{compiling: compiling, stop: func() backend.Loaded { cancel(); return <-loaded }}
	return err
}

// moduleState is zero unless the command is a module.
type moduleState struct {
	compiling <-chan bool
	// pausedAt is when the command began to wait for the compiler.
	pausedAt time.Time
	stop     func() backend.Loaded
}

// pauseClock keeps the compiler's time out of the command's, so that a timeout does not depend on what the cache holds.
func (p *process) pauseClock(paused bool) {
	if p.finishing {
		return
	}
	if paused {
		p.module.pausedAt, p.timeout = time.Now(), nil // guard: compiling is not the module's time
		return
	}
	if p.launched = p.launched.Add(time.Since(p.module.pausedAt)); p.Limits.Timeout != policy.None {
		p.timeout = time.After(p.Limits.Timeout - time.Since(p.launched)) // guard: a timeout after compiling
	}
}

// concludeModule ends a compiler that is still at work.
func (p *process) concludeModule() {
	if p.module.stop == nil {
		return
	}
	if p.outcome.Module = p.module.stop(); p.outcome.Module.Failure != "" && p.failure == nil {
		p.failure = errors.New(p.outcome.Module.Failure)
	}
}
