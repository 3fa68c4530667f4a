package idmap

// Count is how many users and groups a multi-user image has: all the ids from root's to one past nobody's.
const Count = 65536

// Owners says who a multi-user image's users and groups are on the host. The zero Owners is a single-user image's.
// Named boxes store it as gob, by field name.
type Owners struct {
	// Own is the caller. First starts the Count-1 subordinate ids, which the other users have.
	Own, First IDs
	// Caller is the image's user and group that are Own. They trade places with root's.
	Caller IDs
}

// Many is true for a multi-user image.
func (o Owners) Many() bool { return o.First != IDs{} }

// Trade exchanges root's ids with Caller's, and leaves any others.
func (o Owners) Trade(ids IDs) IDs {
	trade := func(id, caller int) int {
		switch id {
		case 0:
			return caller
		case caller:
			return 0
		}
		return id
	}
	return IDs{trade(ids.UID, o.Caller.UID), trade(ids.GID, o.Caller.GID)}
}

// OnHost returns the host's ids for the image's. An id past Count is taken for root's.
func (o Owners) OnHost(inside IDs) IDs {
	onHost := func(id, own, first int) int {
		if id == 0 {
			return own
		}
		return first + id - 1
	}
	inRange := func(id int) int {
		if id < 0 || id >= Count {
			return 0
		}
		return id
	}
	traded := o.Trade(IDs{inRange(inside.UID), inRange(inside.GID)})
	return IDs{onHost(traded.UID, o.Own.UID, o.First.UID), onHost(traded.GID, o.Own.GID, o.First.GID)}
}

// Inside returns the image's ids for the host's. An id that is not subordinate is taken for the caller's.
func (o Owners) Inside(onHost IDs) IDs {
	place := func(id, first int) int {
		if !o.Many() || id < first || id >= first+Count-1 {
			return 0
		}
		return id - first + 1
	}
	return o.Trade(IDs{place(onHost.UID, o.First.UID), place(onHost.GID, o.First.GID)})
}

// Beside maps one user and group, and beside them the subordinate ids, if there are any, from some ids on.
func (o Owners) Beside(inside, outside, from IDs) Map {
	m := Single(inside, outside)
	if o.Many() {
		m.UIDs = append(m.UIDs, Range{ContainerID: from.UID, HostID: o.First.UID, Size: Count - 1})
		m.GIDs = append(m.GIDs, Range{ContainerID: from.GID, HostID: o.First.GID, Size: Count - 1})
	}
	return m
}

// ForCommand maps all the image's ids to those of PID 1's namespace, in which the caller is root.
func (o Owners) ForCommand() Map {
	table := func(caller int) (all Ranges) {
		// The kernel wants each range within one of the outer namespace's, where root has a range of its own.
		all = Ranges{{ContainerID: caller, HostID: 0, Size: 1}}
		if caller > 0 {
			all = append(all, Range{ContainerID: 0, HostID: caller, Size: 1})
		}
		for _, span := range [][2]int{{1, caller}, {caller + 1, Count}} {
			if span[0] < span[1] {
				all = append(all, Range{ContainerID: span[0], HostID: span[0], Size: span[1] - span[0]})
			}
		}
		return all
	}
	return Map{UIDs: table(o.Caller.UID), GIDs: table(o.Caller.GID)}
}
