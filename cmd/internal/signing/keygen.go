// Package signing signs and checks receipts with the host's ssh-keygen. A library would
// slow every start of box, and would not be the program that others check a receipt with.
package signing

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// Namespace keeps a signature for anything else, such as a commit, from passing as a receipt's.
	Namespace = "box-receipt"
	// Suffix makes a signature's name from its file's.
	Suffix = ".sig"

	largestText = 4 << 20
	// patience leaves time to confirm a signature, where an agent asks for that.
	patience = 2 * time.Minute
)

// systemFolders stand in for PATH, which may lead into a workspace.
var systemFolders = []string{"/usr/bin", "/bin", "/usr/local/bin", "/run/current-system/sw/bin"}

func findKeygen() (string, error) {
	for _, folder := range systemFolders {
		if path, err := exec.LookPath(filepath.Join(folder, "ssh-keygen")); err == nil {
			return path, nil
		}
	}
	return "", errors.New("signatures need ssh-keygen; install it with `sudo apt install openssh-client` (Fedora: openssh)")
}

// complaint is what ssh-keygen said as it failed.
type complaint string

func (c complaint) Error() string { return string(c) }

// These are the names under which ssh-keygen finds a call's files.
const firstFile, secondFile = "/proc/self/fd/3", "/proc/self/fd/4"

// call is one run of ssh-keygen.
type call struct {
	args  []string
	files [][]byte
	input io.Reader
	// agent is the socket of the ssh-agent to use, or "".
	agent string
	// rewrites makes the result the first file, as ssh-keygen leaves it.
	rewrites bool
}

// run returns ssh-keygen's output, or else a complaint if that refused.
func (c call) run(ctx context.Context) ([]byte, error) {
	program, err := findKeygen()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("ssh-keygen gave no answer in %v", patience))
	defer cancel()
	keygen := exec.CommandContext(ctx, program, c.args...)
	// With no terminal and no other program to ask through, it reads a passphrase from its input.
	keygen.Stdin, keygen.SysProcAttr = c.input, &syscall.SysProcAttr{Setsid: true}
	keygen.Env = []string{"SSH_AUTH_SOCK=" + c.agent}
	if zone, isSet := os.LookupEnv("TZ"); isSet {
		keygen.Env = append(keygen.Env, "TZ="+zone) // the signers' dates are local
	}
	for _, content := range c.files {
		file, err := memoryFile(content)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		keygen.ExtraFiles = append(keygen.ExtraFiles, file)
	}
	output, err := keygen.Output()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if exit, failed := errors.AsType[*exec.ExitError](err); failed {
		return nil, complaint(strings.Join(strings.FieldsFunc(string(exit.Stderr), func(r rune) bool { return r == '\r' || r == '\n' }), "; "))
	}
	if c.rewrites && err == nil {
		return io.ReadAll(io.NewSectionReader(keygen.ExtraFiles[0], 0, largestText))
	}
	return output, err
}

func memoryFile(content []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate("box-signing", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make a file for ssh-keygen: %w", err)
	}
	file := os.NewFile(uintptr(fd), "box-signing")
	_, err = file.Write(content)
	if err = errors.Join(err, file.Chmod(0o600)); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// ReadText reads a key, a signature or a list of signers. It undoes what editors and CI's secret
// stores do to text, since ssh-keygen takes no byte order mark, CRLF or missing last newline.
func ReadText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), largestText+1))
	if failure, ok := errors.AsType[*os.PathError](err); ok {
		err = failure.Err
	} else if len(text) > largestText {
		err = errors.New("it is larger than 4 MB")
	}
	return append(bytes.TrimRight(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), " \t\r\n"), '\n'), err
}
