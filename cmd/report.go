package cmd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"box/policy"
	"box/receipt"
)

// reporter puts a run's receipt where the flags say.
type reporter struct {
	json, quiet bool
	path        string
	// The folder or stream for --receipt is opened before the run, so that a bad path fails early and
	// the command cannot replace the folder with a link. Only one of the two is set.
	folder *os.Root
	stream *os.File
	// signature is nil unless the policy has a key.
	signature *signatureFile
}

func (r *reporter) register(flags *pflag.FlagSet) {
	flags.StringVar(&r.path, "receipt", "", "write the receipt to `FILE` instead of stderr")
	flags.BoolVar(&r.json, "json", false, "capture the output into the receipt, and print only that, on stdout")
	flags.BoolVarP(&r.quiet, "quiet", "q", false, "print no receipt")
}

func (r *reporter) open() error {
	if r.path == "" {
		return nil
	}
	var err error
	if isStream(r.path) {
		r.stream, err = os.OpenFile(r.path, os.O_WRONLY|os.O_APPEND, 0)
	} else if err = unix.Access(filepath.Dir(r.path), unix.W_OK); err == nil {
		r.folder, err = os.OpenRoot(filepath.Dir(r.path))
	}
	if failure := (*fs.PathError)(nil); errors.As(err, &failure) {
		err = failure.Err
	}
	if err != nil {
		return fmt.Errorf("--receipt %s: %w; name a file in a folder that you can write", r.path, err)
	}
	return nil
}

// close is for a runner, which outlives the run.
func (r *reporter) close() {
	if _ = r.stream.Close(); r.folder != nil {
		_ = r.folder.Close()
	}
}

// isStream is true for a device or a FIFO, which a rename would replace.
func isStream(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular() || strings.HasPrefix(path, "/dev/fd/") || strings.HasPrefix(path, "/dev/std")
}

// openKey reports whether the receipt will be signed.
func (r *reporter) openKey(ctx context.Context, p *policy.Policy) (isSigned bool, err error) {
	if p.Sign != "" {
		r.signature, err = openSignature(ctx, p.Sign, "--receipt FILE", r.path)
	}
	if errors.Is(err, errOverwritesKey) { // guard: a refusal's receipt does not replace the key
		r.path = ""
	}
	return r.signature != nil, err
}

func (r *reporter) report(rec *receipt.Receipt) error {
	onStderr := !r.json && !r.quiet && r.path == ""
	// A person who gets the receipt on a terminal should not have to read it.
	summed := isTerminal(os.Stderr) && (onStderr || r.json && !r.quiet && isTerminal(os.Stdout))
	lines := rec.Cautions()
	// The notice repeats the receipt, so it is left out when that goes to stderr too, unless box itself failed.
	if notice := rec.Notice(); notice != "" && !summed && (!onStderr || rec.Status == receipt.Error || rec.Status == receipt.Refused) {
		lines = append(lines, notice)
	}
	if sayAfter(rec, lines...); len(lines) == 0 && onStderr {
		endLine(rec)
	}
	var err error
	if r.path != "" {
		err = r.writeFile(rec)
	}
	if r.json && !r.quiet {
		err = errors.Join(err, printReceipt(os.Stdout, rec))
	}
	if onStderr {
		_ = printReceipt(os.Stderr, rec) // there is nowhere left to complain
	}
	if summed {
		say(rec.Summary())
	}
	if err != nil {
		return fmt.Errorf("the command ended with code %d, but its receipt could not be written: %w", rec.ExitCode, err)
	}
	return nil
}

// endLine finishes a line that the command left open on stderr.
func endLine(rec *receipt.Receipt) {
	if rec.Output.Stderr.EndsMidLine || rec.Output.Merged && rec.Output.Stdout.EndsMidLine {
		fmt.Fprintln(os.Stderr)
	}
}

// sayAfter prints messages below the command's output.
func sayAfter(rec *receipt.Receipt, messages ...string) {
	for i, message := range messages {
		if i == 0 {
			endLine(rec)
		}
		say(message)
	}
}

func printReceipt(to *os.File, rec *receipt.Receipt) error {
	if isTerminal(to) {
		return rec.WriteLines(to)
	}
	return rec.WriteLine(to)
}

// writeFile replaces the file atomically, so a reader never sees half a receipt.
func (r *reporter) writeFile(rec *receipt.Receipt) error {
	if r.stream != nil {
		return printReceipt(r.stream, rec)
	}
	file, err := renameio.NewPendingFile(filepath.Base(r.path), renameio.WithRoot(r.folder), renameio.WithPermissions(0o666))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // it only removes the temporary file after a failure
	if err := printReceipt(file.File, rec); err != nil {
		return err
	}
	if err := file.CloseAtomicallyReplace(); err != nil || r.signature == nil {
		return err
	}
	// The bytes come from memory, since a process of a named box may be able to write to the file.
	line, err := rec.Line()
	if err != nil {
		return err
	}
	return r.signature.write(bytes.NewReader(line))
}
