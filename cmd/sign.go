package cmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"
	"golang.org/x/term"

	"box/cmd/internal/signing"
	"box/policy"
)

// signatureFile is the signature beside a file of receipts.
type signatureFile struct {
	*signing.Signer
	// folder is opened before the run, so that the command cannot replace it with a link.
	folder *os.Root
	name   string
}

var errOverwritesKey = errors.New("the receipt or its signature would overwrite it; name another file")

// openSignature tries a key before any command runs. flag is the one that names the file to sign.
func openSignature(ctx context.Context, key, flag, file string) (s *signatureFile, err error) {
	ctx, stop := untilInterrupt(ctx)
	defer stop()
	s = &signatureFile{name: filepath.Base(file) + signing.Suffix}
	switch {
	case file == "" || isStream(file):
		err = fmt.Errorf(`the signature goes beside a file; name one with %s, or give --sign ""`, flag)
	case sameFile(key, file) || sameFile(key, file+signing.Suffix): // guard: a receipt does not replace the key
		err = errOverwritesKey
	case isFolder(file + signing.Suffix):
		err = fmt.Errorf("%s is a folder, where the signature goes; remove it", file+signing.Suffix)
	case sameFile(key, "/proc/self/fd/0"): // guard: the key is not the command's input
		err = errors.New("it is also the command's input; give it as a file, or as <(...)")
	default:
		if s.folder, err = os.OpenRoot(filepath.Dir(file)); err == nil {
			s.Signer, err = signing.Open(ctx, key, func() (string, error) { return askPassphrase(ctx, key) })
		}
	}
	if err != nil {
		return nil, fmt.Errorf("sign (--sign) %s: %w", key, err)
	}
	return s, nil
}

// write signs the file's content. If it cannot, it leaves no earlier signature.
func (s *signatureFile) write(content io.Reader) error {
	// A run that was canceled is signed too, so only a new signal stops this.
	ctx, stop := untilInterrupt(context.Background())
	defer stop()
	signature, err := s.Sign(ctx, content)
	if err == nil {
		err = renameio.WriteFile(s.name, signature, 0o666, renameio.WithRoot(s.folder))
	}
	if err != nil {
		_ = s.folder.Remove(s.name)
		return fmt.Errorf("sign (--sign): %w", err)
	}
	return nil
}

func untilInterrupt(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
}

// askPassphrase uses the terminal itself, since stdin is the command's.
func askPassphrase(ctx context.Context, key string) (string, error) {
	terminal, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return "", errors.New("there is no terminal to ask on")
	}
	defer terminal.Close()
	// In raw mode, Ctrl-C ends the question, and the terminal is restored.
	modes, err := term.MakeRaw(int(terminal.Fd()))
	if err != nil {
		return "", fmt.Errorf("the terminal cannot ask for it: %w", err)
	}
	defer term.Restore(int(terminal.Fd()), modes) //nolint:errcheck // it fails only if the terminal is gone
	typed := make(chan string, 1)
	go func() {
		defer close(typed)
		if line, err := term.NewTerminal(terminal, "").ReadPassword("box: passphrase for " + printable(key) + ": "); err == nil {
			typed <- line
		}
	}()
	select {
	case line, ok := <-typed:
		if ok {
			return line, nil
		}
	case <-ctx.Done():
	}
	_, _ = terminal.WriteString("\r\n")
	return "", errors.New("none was given")
}

// refuseSigning is for a command that would otherwise be refused only later, at each of its runs.
func refuseSigning(p *policy.Policy, command string) error {
	if p.Sign != "" {
		return fmt.Errorf(`sign (--sign) names a key, and %s writes no file of receipts to sign; give --sign ""`, command)
	}
	return nil
}
