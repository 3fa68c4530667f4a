// Probe is a WASI module for the tests. Its arguments are calls, such as "read:file", and it prints the result of each.
package main

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

var kept [][]byte

func main() {
	for _, arg := range os.Args[1:] {
		parts := append(strings.SplitN(arg, ":", 3), "", "")
		if result, err := call(parts[0], parts[1], parts[2]); err != nil {
			fmt.Printf("%s fails: %v\n", arg, err)
		} else {
			fmt.Printf("%s = %v\n", arg, result)
		}
	}
}

func call(name, a, b string) (any, error) {
	number, _ := strconv.Atoi(a)
	switch name {
	case "read":
		content, err := os.ReadFile(a)
		return strconv.Quote(string(content)), err
	case "write":
		return "done", os.WriteFile(a, []byte(b), 0o644)
	case "append":
		file, err := os.OpenFile(a, os.O_WRONLY|os.O_APPEND, 0)
		if err != nil {
			return nil, err
		}
		return file.WriteString(b)
	case "truncate":
		return "done", os.Truncate(a, 1)
	case "touch":
		return "done", os.Chtimes(a, time.Unix(1e9, 0), time.Unix(1e9, 0))
	case "list":
		return list(a)
	case "stat":
		info, err := os.Stat(a)
		if err != nil {
			return nil, err
		}
		return fmt.Sprint(info.Size(), " ", info.ModTime().Unix(), " ", info.Sys().(*syscall.Stat_t).Ino), nil
	case "real":
		return filepath.EvalSymlinks(a)
	case "mkdir":
		return "done", os.MkdirAll(a, 0o755)
	case "remove":
		return "done", os.RemoveAll(a)
	case "rename":
		return "done", os.Rename(a, b)
	case "link":
		return "done", os.Link(a, b)
	case "symlink":
		return "done", os.Symlink(a, b)
	case "temp":
		return os.MkdirTemp("", "")
	case "env":
		return os.Getenv(a), nil
	case "stdin":
		content, err := io.ReadAll(os.Stdin)
		return strconv.Quote(string(content)), err
	case "chunk":
		buffer := make([]byte, 100)
		n, err := os.Stdin.Read(buffer)
		return strconv.Quote(string(buffer[:n])), err
	case "line":
		return bufio.NewReader(os.Stdin).ReadString('\n')
	case "time":
		return time.Now().UTC().Format(time.RFC3339Nano), nil
	case "random":
		return rand.Text(), nil
	case "sleep":
		began := time.Now()
		time.Sleep(time.Duration(number) * time.Millisecond)
		return time.Since(began), nil
	case "exit":
		os.Exit(number)
	}
	return runAway(name, a, number)
}

// list keeps the order in which the entries came.
func list(dir string) ([]string, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	return folder.Readdirnames(-1)
}

// runAway stops by itself, so that a broken limit fails a test and no more.
func runAway(name, path string, amount int) (any, error) {
	megabyte := []byte(strings.Repeat("x", 1<<20))
	switch name {
	case "loop":
		for began := time.Now(); time.Since(began) < time.Minute; {
		}
	case "hog":
		for range amount {
			kept = append(kept, append([]byte{}, megabyte...))
		}
		time.Sleep(3 * time.Second)
	case "flood":
		for range amount {
			os.Stdout.Write(megabyte)
		}
	case "fill":
		file, err := os.Create(path)
		for i := 0; i < 500 && err == nil; i++ {
			_, err = file.Write(megabyte)
			time.Sleep(5 * time.Millisecond)
		}
		return "full", err
	default:
		return nil, os.ErrInvalid
	}
	return "survived", nil
}
