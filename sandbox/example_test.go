package sandbox_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"box/policy"
	"box/sandbox"
)

// The program's main must begin with
//
//	if sandbox.Init() {
//		return
//	}
func ExampleRun() {
	workspace, err := os.MkdirTemp("", "example-")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(workspace)

	p := policy.Default()
	p.Limits.Timeout = 30 * time.Second
	p.Filesystem.Changes = policy.Discard
	r, err := sandbox.Run(context.Background(), p, sandbox.Command{
		Args: []string{"sh", "-c", "echo hello | tee greeting"}, Dir: workspace, Stdout: os.Stdout,
	})
	if err != nil {
		fmt.Println("box failed:", err)
		return
	}
	fmt.Println(r.Status, r.ExitCode)
	for _, file := range r.Changes.Files {
		fmt.Println(file.Kind, file.Path)
	}
	onHost, _ := os.ReadDir(workspace)
	fmt.Println(len(onHost), "files on the host")
	// Output:
	// hello
	// exited 0
	// added greeting
	// 0 files on the host
}
