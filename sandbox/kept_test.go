package sandbox_test

import (
	"testing"

	"box/policy"
	"box/sandbox"
)

func TestKeptConnectionLeavesNoProcessBlocked(t *testing.T) {
	p := policy.Default()
	command := inScratch(t, "sh", "-c", "(until test -e /tmp/go; do sleep 0.01; done; head -c 1M /dev/zero && touch /tmp/printed) &")
	box := newBox(t, p, command.Dir)
	_, err := box.Run(t.Context(), p, command)
	must(t, err)
	command.Args = []string{"timeout", "10", "sh", "-c", "touch /tmp/go; until test -e /tmp/printed; do sleep 0.01; done"}
	second, err := box.Run(t.Context(), p, command)
	if must(t, err); second.ExitCode != 0 || second.Output.Stdout.Bytes != 0 {
		t.Errorf("the first command's process is blocked, or prints into the second: %+v", second)
	}
}

func TestOpenBoxSeesEachChangeOfTheRecord(t *testing.T) {
	box := newBox(t, policy.Default(), inScratch(t).Dir)
	for _, label := range []string{"a", "b", "a"} {
		must(t, box.Amend(map[string]string{"label": label}, 0))
		opened, err := sandbox.OpenBox(box.Name())
		if must(t, err); opened.Labels()["label"] != label {
			t.Errorf("the label is %q, want %q", opened.Labels()["label"], label)
		}
	}
}
