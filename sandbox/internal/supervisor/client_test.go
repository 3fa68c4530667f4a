package supervisor

import (
	"encoding/gob"
	"syscall"
	"testing"

	"box/sandbox/internal/wire"
)

func TestLateSignalMissesTheNextCommand(t *testing.T) {
	ours, theirs, err := wire.Pair()
	if err != nil {
		t.Fatal(err)
	}
	defer theirs.Close()
	first := newClient(ours, 0)
	next := first.Renew()
	next.Send(Order{Command: &Command{ID: "next"}})
	first.Send(Order{Signal: syscall.SIGKILL})
	next.Leave()
	var orders []Order
	for order := range receive[Order](gob.NewDecoder(theirs)) {
		orders = append(orders, order)
	}
	if len(orders) != 2 || !orders[0].Done || orders[1].Command.ID != "next" {
		t.Errorf("the supervisor got %+v", orders)
	}
}
