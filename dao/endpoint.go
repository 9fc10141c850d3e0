package dao

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"

	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// maxPEMBytes is several times a system's whole list of authorities.
const maxPEMBytes = 4 << 20

// googleEndpoint matches the whole text, since gRPC also takes targets in which such a name is only a path.
var googleEndpoint = regexp.MustCompile(`^(dns:///)?([a-zA-Z0-9-]+\.)+(?i:googleapis\.com)\.?(:\d+)?$`)

func (c Config) validateEndpoint() error {
	sends := c.SendCredentials || c.credentials != nil
	switch {
	case c.Endpoint != "" && c.Emulator != "":
		return errors.New("give an endpoint or an emulator, not both")
	case c.Endpoint == "" && (c.hasPEMFiles() || c.NoCredentials || c.SendCredentials):
		return errors.New("certificates, and the choice whether to send credentials, need an endpoint")
	case c.NoCredentials && sends:
		return errors.New("credentials cannot be both sent and withheld")
	case c.Endpoint != "" && !googleEndpoint.MatchString(c.Endpoint) && !c.NoCredentials && !sends:
		return fmt.Errorf("endpoint %q is outside googleapis.com: %w", c.Endpoint, ErrEndpointCredentials)
	case (c.ClientCert == "") != (c.ClientKey == ""):
		return errors.New("give a client certificate and its key together")
	}
	_, err := c.tlsConfig()
	return err
}

func (c Config) hasPEMFiles() bool { return c.CACert != "" || c.ClientCert != "" || c.ClientKey != "" }

// emulator returns the emulator's address, or "" if the database is not in one.
func (c Config) emulator() string {
	if c.Endpoint != "" {
		return ""
	}
	return cmp.Or(c.Emulator, os.Getenv("SPANNER_EMULATOR_HOST"))
}

// endpointOptions say where to connect, whom to trust there and what to show them.
func (c Config) endpointOptions() (options []option.ClientOption, err error) {
	if emulator := c.emulator(); emulator != "" {
		return []option.ClientOption{
			option.WithEndpoint("passthrough:///" + emulator), option.WithoutAuthentication(),
			option.WithGRPCDialOption(grpc.WithTransportCredentials(insecure.NewCredentials())),
			option.WithGRPCDialOption(grpc.WithNoProxy()),
		}, nil
	}
	if c.Endpoint != "" {
		options = append(options, option.WithEndpoint(c.Endpoint))
	}
	if c.NoCredentials {
		options = append(options, option.WithoutAuthentication())
	} else if c.credentials != nil {
		options = append(options, option.WithAuthCredentials(c.credentials))
	}
	if !c.hasPEMFiles() && !c.NoCredentials {
		return options, nil
	}
	config, err := c.tlsConfig()
	return append(options, option.WithGRPCDialOption(grpc.WithTransportCredentials(credentials.NewTLS(config)))), err
}

func (c Config) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{}
	if c.CACert != "" {
		authorities, err := readPEM(c.CACert)
		if err != nil {
			return nil, fmt.Errorf("the CA certificate: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("the CA certificate: %s holds no certificate in PEM", c.CACert)
		}
	}
	if c.ClientCert == "" {
		return config, nil
	}
	// A job can outlive its certificate, so each handshake takes whichever is in the files.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return c.clientCertificate()
	}
	_, err := c.clientCertificate()
	return config, err
}

func (c Config) clientCertificate() (*tls.Certificate, error) {
	certificate, certificateErr := readPEM(c.ClientCert)
	key, keyErr := readPEM(c.ClientKey)
	pair, pairErr := tls.X509KeyPair(certificate, key)
	if err := cmp.Or(certificateErr, keyErr, pairErr); err != nil {
		return nil, fmt.Errorf("the client certificate %s and its key %s: %w", c.ClientCert, c.ClientKey, err)
	}
	return &pair, nil
}

func readPEM(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxPEMBytes+1))
	if len(content) > maxPEMBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxPEMBytes>>20)
	}
	return content, err
}
