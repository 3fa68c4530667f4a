package signing

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
)

// Signer holds a key as it was before the command ran, so nothing that the command does can choose another.
type Signer struct {
	key   []byte
	agent string
	// trial is the key's signature of nothing.
	trial []byte
}

// Open reads a key and tries it. ask is called if it needs a passphrase and no agent has it.
func Open(ctx context.Context, path string, ask func() (string, error)) (*Signer, error) {
	key, err := ReadText(path)
	if err != nil {
		return nil, err
	}
	isPrivate := bytes.Contains(key, []byte("PRIVATE KEY-----"))
	if info, err := os.Stat(path); err == nil && isPrivate && info.Mode().IsRegular() && info.Mode()&0o007 != 0 { // guard: a key that anyone can read
		return nil, errors.New("every user has access to it; make it private with `chmod 600`")
	}
	s := &Signer{key: bytes.TrimLeft(key, " \t\n"), agent: os.Getenv("SSH_AUTH_SOCK")}
	s.trial, err = s.Sign(ctx, strings.NewReader(""))
	if isPrivate && errors.As(err, new(complaint)) {
		if err = s.unlock(ctx, ask); err == nil {
			s.trial, err = s.Sign(ctx, strings.NewReader(""))
		}
	}
	switch {
	case err == nil:
		return s, nil
	case isPrivate || !errors.As(err, new(complaint)):
		return nil, err
	case !bytes.Contains(key, []byte(" AAAA")):
		return nil, errors.New("it is no OpenSSH key; make one with `ssh-keygen -t ed25519`")
	case s.agent == "":
		return nil, errors.New("it is a public key, and SSH_AUTH_SOCK names no agent; name the private key, or add that to an agent with `ssh-add`")
	}
	return nil, fmt.Errorf("it is a public key, and the agent at %s did not sign with it; see `ssh-add -l`", s.agent)
}

// unlock rewrites the key in memory with no passphrase, and in OpenSSH's own format, since ssh-keygen signs with no lone PEM file.
func (s *Signer) unlock(ctx context.Context, ask func() (string, error)) error {
	try := func(passphrase string) (isWrong bool, err error) {
		key, err := call{args: []string{"-p", "-N", "", "-f", firstFile}, files: [][]byte{s.key}, input: strings.NewReader(passphrase + "\n"), rewrites: true}.run(ctx)
		if err != nil {
			return strings.Contains(err.Error(), "incorrect passphrase"), cannotSign(err)
		}
		s.key = key
		return false, nil
	}
	if isWrong, err := try(""); !isWrong {
		return err
	}
	passphrase, err := ask()
	if err != nil {
		return fmt.Errorf("it has a passphrase, and %w; add it to an agent with `ssh-add`", err)
	}
	if isWrong, err := try(passphrase); !isWrong {
		return err
	}
	return errors.New("the passphrase is wrong")
}

// Sign returns a message's signature, as `ssh-keygen -Y sign` writes it.
func (s *Signer) Sign(ctx context.Context, message io.Reader) ([]byte, error) {
	signature, err := call{args: []string{"-Y", "sign", "-q", "-n", Namespace, "-f", firstFile}, files: [][]byte{s.key}, input: message, agent: s.agent}.run(ctx)
	return signature, cannotSign(err)
}

func cannotSign(err error) error {
	if said, refused := errors.AsType[complaint](err); refused {
		return fmt.Errorf("ssh-keygen cannot sign with it: %w", complaint(strings.ReplaceAll(string(said), firstFile, "KEY")))
	}
	return err
}

// HasSigned reports whether a signature is this key's, of this message.
func (s *Signer) HasSigned(ctx context.Context, message io.Reader, signature []byte) bool {
	return keyIn(signature) == keyIn(s.trial) && checkAlone(ctx, message, signature) == nil // guard: results that another key signed
}
