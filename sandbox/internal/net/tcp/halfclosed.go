package tcp

import (
	"slices"
	"sync"
	"time"
)

// halfClosed lists the connections whose client has sent a FIN, the oldest first.
// Such a client may be waiting for an answer or be long gone, and nothing tells
// which, so they stay until a limit on connections is reached.
type halfClosed struct {
	mu    sync.Mutex
	conns []*Conn
}

func (h *halfClosed) add(c *Conn) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if c.Context.Err() == nil && !slices.Contains(h.conns, c) {
		h.conns = append(h.conns, c)
	}
}

func (h *halfClosed) remove(c *Conn) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.conns = slices.DeleteFunc(h.conns, func(other *Conn) bool { return other == c })
}

// Evict ends the oldest half-closed connection, and reports whether there was any.
func (s *Server) Evict() bool {
	h := &s.halfClosed
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.conns) == 0 {
		return false
	}
	_ = h.conns[0].SetLinger(0)
	h.conns[0].end()
	h.conns = slices.Delete(h.conns, 0, 1)
	return true
}

// HalfClosed notes that a client has sent a FIN.
func (s *Server) HalfClosed(c *Client) {
	s.halfClosed.add(c.Conn)
	time.AfterFunc(burstTime, c.sent)
}
