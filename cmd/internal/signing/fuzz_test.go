package signing

import (
	"bytes"
	"encoding/base64"
	"encoding/pem"
	"testing"
)

func FuzzKeyInSignature(f *testing.F) {
	f.Add([]byte("SSHSIG\x00\x00\x00\x01\x00\x00\x00\x03keyrest"))
	f.Add([]byte("SSHSIG\x00\x00\x00\x01\xff\xff\xff\xffkey"))
	f.Add([]byte("SSHSIG\x00\x00\x00\x01\x00"))
	f.Fuzz(func(t *testing.T, blob []byte) {
		key, err := base64.StdEncoding.DecodeString(keyIn(pem.EncodeToMemory(&pem.Block{Type: "SSH SIGNATURE", Bytes: blob})))
		if err != nil || !bytes.Contains(blob, key) {
			t.Errorf("%q gave the key %q, %v", blob, key, err)
		}
	})
}
