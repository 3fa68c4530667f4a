package host

import (
	"strings"
	"testing"
)

func TestDiagnose(t *testing.T) {
	const unshare = "create a user and mount namespace: "
	for _, c := range []struct {
		facts         Facts
		failure, want string
	}{
		// Ubuntu 24.04 grants the namespace, and refuses the first use of its capabilities.
		{Facts{AppArmorRestricted: true}, unshare + "permission denied", "--apparmor-profile"},
		{Facts{AppArmorRestricted: true}, unshare + "operation not permitted", "--apparmor-profile"},
		{Facts{AppArmorRestricted: true}, "make a private mount namespace: permission denied", "--apparmor-profile"},
		{Facts{AppArmorRestricted: true, Root: true}, unshare + "permission denied", ""},
		// Docker on such a host: the container is the cause.
		{Facts{AppArmorRestricted: true, Filtered: true, ProcCovered: true}, unshare + "operation not permitted", "seccomp=unconfined"},
		{Facts{ProcCovered: true}, "make a private mount namespace: permission denied", "apparmor=unconfined"},
		{Facts{NamespacesOff: "x=1"}, unshare + "no space left on device", "sysctl -w x=1"},
		{Facts{Filtered: true}, "mount an overlay: invalid argument", ""},
		{Facts{Filtered: true}, "open /home/x/data: permission denied", ""},
		{Facts{AppArmorRestricted: true}, "make the run's folder: permission denied", ""},
	} {
		got, found := c.facts.Diagnose(c.failure)
		if found != (c.want != "") || !strings.Contains(got.Fix, c.want) {
			t.Errorf("%+v, %q: got %+v, want %q", c.facts, c.failure, got, c.want)
		}
		if strings.Contains(got.Cause, "AppArmor") && strings.Contains(got.Fix, "sysctl") {
			t.Errorf("the fix for AppArmor is a system-wide switch: %s", got.Fix)
		}
	}
}

func TestAppArmorProfileTakesThePathLiterally(t *testing.T) {
	if got, want := AppArmorProfile("/a b/*\"\n{x}"), `"/a b/\052\042\012\173x\175"`; !strings.Contains(got, want) {
		t.Errorf("got %s, want %s in it", got, want)
	}
}
