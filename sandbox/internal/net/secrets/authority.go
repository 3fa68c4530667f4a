package secrets

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"time"
)

// Authority vouches for box to one jail. Its keys go to the gateway, and never to a file.
type Authority struct {
	// Certificate is in DER, and the keys are raw P-256.
	Certificate, Key, LeafKey []byte
}

// lifetime is long, because a jail may be. The key ends with the jail anyway.
const lifetime = 390 * 24 * time.Hour

func template(name string) *x509.Certificate {
	now := time.Now()
	return &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotBefore: now.Add(-time.Hour), NotAfter: now.Add(lifetime), BasicConstraintsValid: true}
}

// NewAuthority makes new keys.
func NewAuthority() (*Authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	leafKey, leafErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(err, leafErr); err != nil {
		return nil, err
	}
	a, own := &Authority{}, template("box authority "+rand.Text()[:8])
	own.IsCA, own.MaxPathLenZero, own.KeyUsage = true, true, x509.KeyUsageCertSign
	a.Key, _ = key.Bytes() // only another curve fails
	a.LeafKey, _ = leafKey.Bytes()
	a.Certificate, err = x509.CreateCertificate(rand.Reader, own, own, key.Public(), key)
	return a, err
}

// PEM returns the authority's certificate.
func (a *Authority) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.Certificate})
}

// Issue makes a certificate for a name or an address.
func (a *Authority) Issue(host string) (tls.Certificate, error) {
	issuer, err := x509.ParseCertificate(a.Certificate)
	key, keyErr := ecdsa.ParseRawPrivateKey(elliptic.P256(), a.Key)
	leafKey, leafErr := ecdsa.ParseRawPrivateKey(elliptic.P256(), a.LeafKey)
	if err := errors.Join(err, keyErr, leafErr); err != nil {
		return tls.Certificate{}, err
	}
	leaf := template("box")
	leaf.KeyUsage, leaf.ExtKeyUsage = x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	if address := net.ParseIP(host); address != nil {
		leaf.IPAddresses = []net.IP{address}
	} else {
		leaf.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, leaf, issuer, leafKey.Public(), key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: leafKey}, err
}
