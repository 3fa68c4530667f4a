package cmd

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"box/cmd/internal/signing"
	"box/policy"
	"box/receipt"
	"box/sandbox"
)

type verifyFlags struct {
	signers, identity, workspace string
	signatureOnly, json          bool
}

// verified is the result of `box verify`.
type verified struct {
	OK bool `json:"ok"`
	// Signer and Key are "" unless the signature holds.
	Signer string `json:"signer"`
	Key    string `json:"key"`
	// Workspace is the folder in which files were looked for, or "".
	Workspace string `json:"workspace"`
	// These count the changes that match in that folder, that match in box's store, and that were not compared.
	InWorkspace int      `json:"in_workspace"`
	Held        int      `json:"held"`
	Unchecked   int      `json:"unchecked"`
	Problems    []string `json:"problems"`
}

func newVerify() *cobra.Command {
	var f verifyFlags
	c := &cobra.Command{
		Use:   "verify RECEIPT --signers FILE [flags]",
		Short: "Check a signed receipt, and the files that it lists",
		Long: `Check RECEIPT.sig against OpenSSH's allowed-signers file. Then check that each file
that the receipt lists has its hash: in the workspace, or in box's store while the
change is held. RECEIPT may also be the results of a batch.

The exit code is 0 if all of that holds, and 1 if not. How the command ended does not count.`,
		Example: `  box verify receipt.json --signers allowed_signers
  box verify receipt.json --signers allowed_signers --identity ci@example.com --workspace .`,
		Args: between(1, 1),
		RunE: func(c *cobra.Command, args []string) error {
			result := &verified{Problems: []string{}}
			if err := f.verify(c.Context(), args[0], result); errors.As(err, new(signing.Rejection)) {
				result.Problems = append(result.Problems, err.Error())
			} else if err != nil {
				return err
			}
			return f.report(args[0], result)
		},
	}
	flags := c.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.signers, "signers", "", "the allowed-signers `FILE`, with a line such as: ci@example.com ssh-ed25519 AAAA...")
	flags.StringVar(&f.identity, "identity", "", "take only the signer with this `NAME`")
	flags.StringVar(&f.workspace, "workspace", "", "look for the files in `DIR` alone (default: the receipt's workspace, else this one)")
	flags.BoolVar(&f.signatureOnly, "signature-only", false, "check no files")
	flags.BoolVar(&f.json, "json", false, "print the result as JSON")
	c.MarkFlagsMutuallyExclusive("workspace", "signature-only")
	return c
}

func (f *verifyFlags) verify(ctx context.Context, file string, result *verified) error {
	if f.signers == "" {
		return errors.New("--signers is missing; the form is `box verify RECEIPT --signers FILE`")
	}
	if f.workspace != "" && !isFolder(f.workspace) {
		return fmt.Errorf("--workspace %s is not a folder", f.workspace)
	}
	signers, err := signing.ReadText(f.signers)
	if err != nil {
		return fmt.Errorf("--signers %s: %w", f.signers, err)
	}
	if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", file)
	}
	// It is read once, so that what is checked is what was signed.
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	signature, err := signing.ReadText(file + signing.Suffix)
	if errors.Is(err, fs.ErrNotExist) {
		return signing.Rejection("it is not signed: there is no " + file + signing.Suffix)
	} else if err != nil {
		return fmt.Errorf("%s: %w", file+signing.Suffix, err)
	}
	signed, err := signing.Verify(ctx, text, signature, signers, f.identity)
	if err != nil {
		return err
	}
	result.Signer, result.Key = signed.Identity, signed.Key
	for receipts, count := json.NewDecoder(bytes.NewReader(text)), 0; ; count++ {
		var r receipt.Receipt
		switch err := receipts.Decode(&r); {
		case errors.Is(err, io.EOF) && count > 0:
			return nil
		case r.Version > receipt.Version:
			return fmt.Errorf("%s has format %d; check it with the newer box that wrote it", file, r.Version)
		case err != nil || r.Version == 0 || r.ID == "":
			return signing.Rejection("it is signed, but is no receipt")
		}
		if err := f.checkFiles(ctx, &r, result); err != nil {
			return err
		}
	}
}

func (f *verifyFlags) checkFiles(ctx context.Context, r *receipt.Receipt, result *verified) (err error) {
	result.Unchecked += r.Changes.Total
	if f.signatureOnly || r.Changes.Total == 0 || r.Changes.State == receipt.Discarded && f.workspace == "" {
		return nil
	}
	if result.Workspace, err = f.folderOf(r); err != nil {
		return err
	}
	held := &heldChanges{of: r}
	defer held.remove()
	for _, file := range r.Changes.Files {
		if !signing.CanCheck(file) {
			continue
		}
		result.Unchecked--
		switch difference := signing.Compare(result.Workspace, file); {
		case difference == "":
			result.InWorkspace++
		case f.workspace == "" && held.has(ctx, file):
			result.Held++
		default:
			result.Problems = append(result.Problems, fmt.Sprintf("in %s, %s %s", result.Workspace, file.Path, difference))
		}
	}
	if len(result.Problems) > 0 && r.Changes.State == receipt.Held && held.failure != nil {
		result.Problems = append(result.Problems, fmt.Sprintf("its changes were held, and box cannot find them so: %v; --signature-only checks no files", held.failure))
	}
	return nil
}

func (f *verifyFlags) folderOf(r *receipt.Receipt) (string, error) {
	if f.workspace != "" || r.WorkspaceSource == "" && isFolder(r.Workspace) {
		return cmp.Or(f.workspace, r.Workspace), nil
	}
	here, err := os.Getwd()
	if err != nil {
		return "", err
	}
	found, err := policy.Discover(here)
	return found.Workspace(here), err
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// heldChanges is a copy of what the store still holds of a run. It is made at the first use.
type heldChanges struct {
	of     *receipt.Receipt
	kinds  map[string]receipt.Kind
	folder string
	// failure says why there is no copy.
	failure error
}

func (h *heldChanges) has(ctx context.Context, file receipt.File) bool {
	if h.kinds == nil {
		h.kinds = map[string]receipt.Kind{}
		h.failure = h.export(ctx)
	}
	kind, isHeld := h.kinds[signing.PathOf(file)]
	return h.failure == nil && isHeld && (kind == receipt.Deleted) == (file.Kind == receipt.Deleted) && signing.Compare(h.folder, file) == ""
}

func (h *heldChanges) export(ctx context.Context) error {
	history, err := sandbox.OpenHistory(h.of.Workspace, "")
	if err != nil {
		return err
	}
	id := cmp.Or(h.of.Box, h.of.ID)
	files, err := history.Stat(ctx, id)
	for _, file := range files {
		if !file.Applied { // guard: an applied change is looked for in the workspace
			h.kinds[file.Path] = file.Kind
		}
	}
	if err != nil || len(h.kinds) == 0 {
		return err
	}
	if h.folder, err = os.MkdirTemp("", "box-verify-"); err == nil {
		_, err = history.Export(ctx, id, h.folder)
	}
	return err
}

func (h *heldChanges) remove() { _ = os.RemoveAll(h.folder) }

func (f *verifyFlags) report(file string, result *verified) error {
	result.OK = len(result.Problems) == 0
	lines := []string{fmt.Sprintf("%s is signed by %s, with key %s", file, result.Signer, result.Key)}
	for _, tally := range []struct {
		count int
		words string
	}{{result.InWorkspace, "as listed, in " + result.Workspace}, {result.Held, "as listed, held and not applied"}, {result.Unchecked, "not checked"}} {
		if tally.count > 0 {
			lines = append(lines, receipt.Count(tally.count, "change")+" "+tally.words)
		}
	}
	if !result.OK {
		lines = nil
	}
	if err := printResult(f.json, result, lines...); err != nil || result.OK {
		return err
	}
	for _, problem := range result.Problems {
		say(file + " does not verify: " + problem)
	}
	return exitCode(exitDiffers)
}
