package signing

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
)

// Rejection says why a signature does not hold. Any other error is a failure to check it.
type Rejection string

func (r Rejection) Error() string { return string(r) }

// Signed says who made a signature.
type Signed struct {
	// Identity is as the allowed-signers file has it, and Key is a fingerprint.
	Identity, Key string
}

// Verify checks a message's signature against the text of an allowed-signers file. With an identity, only that one counts.
func Verify(ctx context.Context, message, signature, signers []byte, identity string) (*Signed, error) {
	key := keyIn(signature)
	if key == "" {
		return nil, Rejection("its signature is not one of OpenSSH's")
	}
	if err := checkAlone(ctx, bytes.NewReader(message), signature); errors.As(err, new(complaint)) {
		return nil, explainMismatch(ctx, message, signature, err)
	} else if err != nil {
		return nil, err
	}
	// Each line is tried alone. Given them all, ssh-keygen names only the first that has the key, even if that is for another namespace.
	var rejection error
	for i, line := range strings.Split(string(signers), "\n") {
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "#") || !strings.Contains(line, key) && !strings.Contains(strings.ToLower(line), "cert-authority") {
			continue
		}
		signed, err := verifyBy(ctx, message, signature, line, identity)
		said, refused := errors.AsType[complaint](err)
		if !refused {
			return signed, err
		}
		reason := "it must be `IDENTITY [OPTIONS] TYPE KEY`"
		if given := regexp.MustCompile(secondFile + `:1: ([^;]+)`).FindStringSubmatch(string(said)); given != nil {
			reason = given[1]
		} else if !strings.Contains(line, key) {
			continue
		} else if identity != "" {
			reason = "it is not for " + identity
		}
		rejection = cmp.Or[error](rejection, Rejection(fmt.Sprintf("line %d of the signers does not allow its key: %s", i+1, reason)))
	}
	return nil, cmp.Or[error](rejection, Rejection("it was signed by a key that is not among the signers"))
}

// verifyBy leaves the decision to ssh-keygen, with one line of the signers.
func verifyBy(ctx context.Context, message, signature []byte, line, identity string) (signed *Signed, err error) {
	files, names := [][]byte{signature, []byte(line + "\n")}, []byte(identity)
	if identity == "" {
		if names, err = (call{args: []string{"-Y", "find-principals", "-s", firstFile, "-f", secondFile}, files: files}).run(ctx); err != nil {
			return nil, err
		}
	}
	for name := range strings.SplitSeq(strings.TrimSpace(string(names)), "\n") {
		var said []byte
		said, err = call{args: []string{"-Y", "verify", "-n", Namespace, "-s", firstFile, "-f", secondFile, "-I", name}, files: files, input: bytes.NewReader(message)}.run(ctx)
		if words := strings.Fields(string(said)); err == nil && len(words) > 0 {
			return &Signed{Identity: name, Key: words[len(words)-1]}, nil
		}
	}
	return nil, cmp.Or[error](err, complaint("no identity"))
}

// checkAlone checks a signature against the key that it holds, whoever's that is.
func checkAlone(ctx context.Context, message io.Reader, signature []byte) error {
	_, err := call{args: []string{"-Y", "check-novalidate", "-n", Namespace, "-s", firstFile}, files: [][]byte{signature}, input: message}.run(ctx)
	return err
}

func explainMismatch(ctx context.Context, message, signature []byte, said error) error {
	if strings.Contains(said.Error(), "namespace does not match") {
		return Rejection("its signature is not in the namespace " + Namespace)
	}
	restored := append(bytes.TrimSpace(bytes.TrimPrefix(bytes.ReplaceAll(message, []byte("\r\n"), []byte("\n")), []byte("\ufeff"))), '\n')
	if !bytes.Equal(restored, message) && checkAlone(ctx, bytes.NewReader(restored), signature) == nil {
		return Rejection("its line endings or its byte order mark have changed since it was signed; copy it as a binary file")
	}
	return Rejection("it has changed since it was signed, or the signature is another file's")
}

// keyIn returns a signature's public key as a line of signers would spell it, or "". It only chooses the lines to try.
func keyIn(signature []byte) string {
	const start = "SSHSIG\x00\x00\x00\x01"
	block, _ := pem.Decode(signature)
	if block == nil || len(block.Bytes) < len(start)+4 || !bytes.HasPrefix(block.Bytes, []byte(start)) {
		return ""
	}
	size, rest := binary.BigEndian.Uint32(block.Bytes[len(start):]), block.Bytes[len(start)+4:]
	if uint64(size) > uint64(len(rest)) {
		return ""
	}
	return base64.StdEncoding.EncodeToString(rest[:size])
}
