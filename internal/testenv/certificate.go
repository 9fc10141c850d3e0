package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// Certificate is one for 127.0.0.1 that is its own authority.
type Certificate struct {
	Pair tls.Certificate
	// PEM and KeyPEM are what files of it and its key hold.
	PEM, KeyPEM []byte
}

// NewCertificate makes one that no other vouches for.
func NewCertificate() (c Certificate) {
	key := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	own := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{rand.Text()}}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IsCA: true,
		BasicConstraintsValid: true,
	}
	signed := Must(x509.CreateCertificate(rand.Reader, own, own, key.Public(), key))
	c.PEM = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})
	c.KeyPEM = pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: Must(x509.MarshalECPrivateKey(key))})
	c.Pair = Must(tls.X509KeyPair(c.PEM, c.KeyPEM))
	return c
}
