package dao

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/auth"
	"google.golang.org/grpc/metadata"

	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// identity is a certificate for 127.0.0.1 and its key, in files and loaded.
type identity struct {
	certFile, keyFile string
	pair              tls.Certificate
}

func writeFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	testenv.Check(t, os.WriteFile(path, content, 0o600))
	return path
}

// newIdentity makes an authority if issuer is nil.
func newIdentity(t *testing.T, issuer *identity) identity {
	public, private, err := ed25519.GenerateKey(nil)
	testenv.Check(t, err)
	template := &x509.Certificate{
		NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		IsCA: issuer == nil, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = rand.Text()
	signer := tls.Certificate{Leaf: template, PrivateKey: private}
	if issuer != nil {
		signer = issuer.pair
	}
	certificate := testenv.Must(x509.CreateCertificate(rand.Reader, template, signer.Leaf, public, signer.PrivateKey))
	key := testenv.Must(x509.MarshalPKCS8PrivateKey(private))
	made := identity{
		certFile: writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})),
		keyFile:  writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
	}
	made.pair = testenv.Must(tls.LoadX509KeyPair(made.certFile, made.keyFile))
	return made
}

// secured is a simulator behind TLS, whose certificate is from a private authority.
type secured struct {
	*streamtest.Server
	authority identity
	gate      *gate
	config    Config
}

func simulateTLS(t *testing.T, clients tls.ClientAuthType) secured {
	authority := newIdentity(t, nil)
	trusted := x509.NewCertPool()
	trusted.AddCert(authority.pair.Leaf)
	server, gate := behindGate(t, streamtest.Config{TLS: &tls.Config{
		Certificates: []tls.Certificate{newIdentity(t, &authority).pair}, ClientAuth: clients, ClientCAs: trusted,
	}})
	config := Config{
		Database: server.Database(), Stream: server.Stream(), Endpoint: server.Addr(), CACert: authority.certFile,
	}
	return secured{server, authority, gate, config}
}

// authorizations reads a change, and returns each distinct authorization header of the calls that took.
func (s secured) authorizations(t *testing.T, config Config) (headers []string) {
	t.Helper()
	s.gate.set(func(ctx context.Context) error {
		header := strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ",")
		headers = slices.Compact(append(headers, header))
		return nil
	})
	at := s.Commit(insertOf(1))
	testenv.Equal(t, len(changesOf(query{s.Partitions()[0], at, at}.mustRead(t, open(t, config)))), 1)
	s.gate.set(nil)
	return headers
}

type staticToken string

func (s staticToken) Token(context.Context) (*auth.Token, error) {
	return &auth.Token{Value: string(s)}, nil
}

var givenCredentials = auth.NewCredentials(&auth.CredentialsOptions{TokenProvider: staticToken("given")})

// setDefaultCredentials makes up a service account. It signs its own tokens, and so asks no server for one.
func setDefaultCredentials(t *testing.T, tokenHost string) {
	key := x509.MarshalPKCS1PrivateKey(testenv.Must(rsa.GenerateKey(rand.Reader, 2048)))
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", writeFile(t, testenv.Must(json.Marshal(map[string]string{
		"type": "service_account", "client_email": "test@example.com", "token_uri": "https://" + tokenHost,
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: key})),
	}))))
}

func TestAnEndpointGetsOnlyTheCredentialsThatWereMeantForIt(t *testing.T) {
	s := simulateTLS(t, tls.NoClientCert)
	setDefaultCredentials(t, s.Addr())
	testenv.Equal(t, errors.Is(openError(t, s.config), ErrEndpointCredentials), true)
	testenv.Equal(t, s.Connections(), 0)

	testenv.Equal(t, s.authorizations(t, s.config.WithCredentials(givenCredentials)), []string{"Bearer given"})
	withheld, sent := s.config, s.config
	withheld.NoCredentials, sent.SendCredentials = true, true
	testenv.Equal(t, s.authorizations(t, withheld), []string{""})
	// A JSON web token begins like this.
	testenv.Equal(t, strings.HasPrefix(s.authorizations(t, sent)[0], "Bearer eyJ"), true)
}

func TestAServerOfAnotherAuthorityIsRefused(t *testing.T) {
	t.Parallel()
	s := simulateTLS(t, tls.NoClientCert)
	s.gate.set(func(context.Context) error {
		t.Error("a call reached the server")
		return nil
	})
	config := s.config.WithCredentials(givenCredentials)
	config.CACert = newIdentity(t, nil).certFile
	refused(t, openError(t, config), "unknown authority")
	config = s.config
	config.CACert, config.NoCredentials = "", true
	refused(t, openError(t, config), "unknown authority")
}

func TestMutualTLSTakesARenewedCertificate(t *testing.T) {
	t.Parallel()
	s := simulateTLS(t, tls.RequireAndVerifyClientCert)
	config := s.config
	config.NoCredentials = true
	refused(t, openError(t, config), "Unavailable")
	client := newIdentity(t, &s.authority)
	config.ClientCert, config.ClientKey = client.certFile, client.keyFile
	testenv.Equal(t, s.authorizations(t, config), []string{""})

	d, stranger := open(t, config), newIdentity(t, nil)
	renew := func(with identity) {
		testenv.Check(t, os.Rename(with.certFile, client.certFile), os.Rename(with.keyFile, client.keyFile))
		s.DropConnections()
	}
	renew(stranger)
	_, err := d.Now(t.Context())
	refused(t, err, "Unavailable")
	renew(newIdentity(t, &s.authority))
	testenv.Eventually(t, "a connection with the renewed certificate", func() error {
		_, err := d.Now(t.Context())
		return err
	})
}

func TestOnlyGooglesOwnHostsAreTrustedUnasked(t *testing.T) {
	for endpoint, trusted := range map[string]bool{
		"spanner.googleapis.com:443": true, "spanner.me-central2.rep.GoogleAPIs.com.": true,
		"dns:///spanner.googleapis.com:443": true,

		"127.0.0.1:1": false, "notgoogleapis.com:443": false, "spanner.googleapis.com.example.com:443": false,
		"example.com/.googleapis.com": false, "dns://example.com/spanner.googleapis.com:443": false,
		"unix:spanner.googleapis.com": false, "spanner.googleapis.com:443@example.com": false,
	} {
		err := Config{Database: "projects/p/instances/i/databases/d", Stream: "s", Endpoint: endpoint}.Validate()
		if (err == nil) != trusted || errors.Is(err, ErrEndpointCredentials) == trusted {
			t.Errorf("%s: %v", endpoint, err)
		}
	}
}

func TestWrongEndpointSettingsAreRefused(t *testing.T) {
	one, other := newIdentity(t, nil), newIdentity(t, nil)
	huge := writeFile(t, make([]byte, maxPEMBytes+1))
	for message, edit := range map[string]func(*Config){
		"need an endpoint":       func(c *Config) { c.Endpoint = "" },
		"both sent and withheld": func(c *Config) { c.SendCredentials = true },
		"sent and withheld":      func(c *Config) { *c = c.WithCredentials(givenCredentials) },
		"its key together":       func(c *Config) { c.ClientCert = one.certFile },
		"no such file":           func(c *Config) { c.CACert = one.certFile + ".absent" },
		"holds no certificate":   func(c *Config) { c.CACert = one.keyFile },
		"larger than 4 MiB":      func(c *Config) { c.CACert = huge },
		"does not match":         func(c *Config) { c.ClientCert, c.ClientKey = one.certFile, other.keyFile },
	} {
		config := Config{Database: "projects/p/instances/i/databases/d", Stream: "s", Endpoint: "127.0.0.1:1"}
		config.NoCredentials = true
		edit(&config)
		refused(t, config.Validate(), message)
	}
}
