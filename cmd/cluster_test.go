package cmd_test

import "testing"

// TestClusters runs batches on real schedulers. Each script starts its own, with testdata/cluster/apart.
func TestClusters(t *testing.T) {
	if isFull() {
		runScripts(t, "cluster")
	}
}
