package secrets

import (
	"crypto/x509"
	"encoding/pem"
	"os"
	"slices"
)

// systemBundles are the places where distributions keep their authorities.
var systemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/cert.pem",
}

// BundleVariables each replace the authorities of some clients.
var BundleVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE",
	"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "npm_config_cafile",
}

// ExtraVariables each add to the authorities of some clients.
var ExtraVariables = []string{"NODE_EXTRA_CA_CERTS", "DENO_CERT"}

// CallersAuthorities returns the certificates that the caller's variables name,
// such as a company's. A key in the same file stays out.
func CallersAuthorities() (certificates []byte) {
	var files []string
	for _, name := range slices.Concat(BundleVariables, ExtraVariables) {
		if file := os.Getenv(name); file != "" && !slices.Contains(files, file) && !slices.Contains(systemBundles, file) {
			files = append(files, file)
			rest, _ := os.ReadFile(file) // the caller's own tools get nothing from it either
			for block, rest := pem.Decode(rest); block != nil; block, rest = pem.Decode(rest) {
				if block.Type == "CERTIFICATE" {
					certificates = append(certificates, pem.EncodeToMemory(block)...)
				}
			}
		}
	}
	return certificates
}

// SystemBundle returns the file of the system's authorities, or "".
func SystemBundle() string {
	for _, file := range systemBundles {
		if _, err := os.Stat(file); err == nil {
			return file
		}
	}
	return ""
}

// Bundle returns the system's authorities, followed by more.
func Bundle(more []byte) []byte {
	system, _ := os.ReadFile(SystemBundle()) // a system may have none
	return slices.Concat(system, []byte("\n"), more)
}

// Roots returns the system's authorities and more, to verify servers with.
func Roots(more []byte) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(Bundle(more))
	return pool
}
