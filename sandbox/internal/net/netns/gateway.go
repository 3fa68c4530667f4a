package netns

import (
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/net/gateway"
	"box/sandbox/internal/net/rules"
	"box/sandbox/internal/net/secrets"
	"box/sandbox/internal/net/tcp"
	"box/sandbox/internal/wire"
)

// largestMessage is far more than a refusal, or the traffic to as many destinations as receipts list.
const largestMessage = 16 << 20

// needGateway returns nil if the gateway cannot start.
func (n *Network) needGateway() *helper.Process {
	n.starting.Lock()
	defer n.starting.Unlock()
	if !n.isFinal {
		var err error
		if n.gateway, err = helper.Gateway.Start(largestMessage, n.serveGateway, n.Failed); err != nil {
			n.Failed(err)
		}
		n.isFinal = true
	}
	return n.gateway
}

// startedGateway returns nil if none was needed. With last, none starts later.
func (n *Network) startedGateway(last bool) *helper.Process {
	n.starting.Lock()
	defer n.starting.Unlock()
	n.isFinal = n.isFinal || last
	return n.gateway
}

// call returns zero if the gateway is gone, and Failed has then been called.
func call[Q, A any](to *helper.Process, method wire.Method[Q, A], request Q, files ...*os.File) A {
	answer, _ := helper.StartCall(to, method, request, files...)()
	return answer
}

// callWithin gives up on a gateway that hangs, so that the command still gets its receipt.
func callWithin[Q, A any](to *helper.Process, method wire.Method[Q, A], request Q) {
	if to != nil {
		defer time.AfterFunc(tcp.UploadTime+10*tcp.FlushTime, to.HangUp).Stop()
		call(to, method, request)
	}
}

func (n *Network) serveGateway(peer *wire.Peer) {
	gateway.Configure.Answer(peer, func(wire.None) *gateway.Config {
		n.Root.refresh()
		if err := n.startedGateway(false).Chroot(n.Root.Dir); err != nil {
			n.Failed(err)
			return nil
		}
		return n.config.Load()
	})
	gateway.Deny.Do(peer, func(d gateway.Denial) { n.records.deny(&d.Refusal, d.Counts) })
	gateway.Warn.Do(peer, n.records.warn)
	gateway.Count.Do(peer, n.records.count)
	gateway.HasRoom.Answer(peer, func(to rules.Target) *rules.Refusal { return n.records.reach(to, 0).Refusal })
	gateway.Reach.Answer(peer, func(to rules.Target) gateway.Reached { return n.records.reach(to, 1) })
	gateway.OnlyHostServes.Answer(peer, n.loopback.onlyHostHas)
	gateway.CanAsk.Answer(peer, func(wire.None) bool { return n.CanAsk() })
	gateway.Ask.Answer(peer, func(target string) bool { return n.Gateway.Network.Ask && n.Ask(n.ctx, cut(target)) })
}

// Root is all that gateways see of any filesystem: copies of the resolver's files and of the
// system's authorities. Mounts would not do, since a host replaces resolv.conf when it changes network.
type Root struct {
	Dir string

	mu      sync.Mutex
	checked time.Time
	copied  map[string]time.Time
}

// refresh leaves out what it cannot copy, as if the host lacked it.
func (r *Root) refresh() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.checked) < time.Second {
		return
	}
	if r.checked = time.Now(); r.copied == nil {
		r.copied = map[string]time.Time{}
		_ = os.Mkdir(r.Dir, 0o755) // else the chroot fails
	}
	for _, path := range []string{"/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", secrets.SystemBundle()} {
		if info, err := os.Stat(path); err == nil && !info.ModTime().Equal(r.copied[path]) {
			content, _ := os.ReadFile(path)
			_, r.copied[path] = os.MkdirAll(filepath.Dir(r.Dir+path), 0o755), info.ModTime()
			_ = renameio.WriteFile(r.Dir+path, content, 0o444, renameio.WithTempDir(r.Dir))
		}
	}
}
