package integration

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestTheFlagsForAnEndpointWithMutualTLS(t *testing.T) {
	server, client, stranger := testenv.NewCertificate(), testenv.NewCertificate(), testenv.NewCertificate()
	clients, folder := x509.NewCertPool(), t.TempDir()
	clients.AddCert(client.Pair.Leaf)
	for name, content := range map[string][]byte{
		"ca.pem": server.PEM, "client.pem": client.PEM, "client.key": client.KeyPEM,
		"stranger.pem": stranger.PEM, "stranger.key": stranger.KeyPEM,
	} {
		testenv.Check(t, os.WriteFile(filepath.Join(folder, name), content, 0o600))
	}
	s, spanner := onSimulator(t, streamtest.Config{TLS: &tls.Config{
		Certificates: []tls.Certificate{server.Pair}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: clients,
	}})
	spanner.Commit(write(cs.Insert, "T", 1, "A=a", "B=b"))
	spanbeam := func(words ...string) *process {
		command := exec.Command(program, slices.Concat(strings.Fields(strings.Join(words, " ")), s.flags(), []string{
			"--spanner-endpoint", spanner.Addr(), "--database", spanner.Database(), "--stream", spanner.Stream(),
		})...)
		// With this set, Google's clients look nowhere else for credentials.
		command.Dir, command.Env = folder, append(os.Environ(), "GOOGLE_APPLICATION_CREDENTIALS=absent.json")
		return startCommand(t, command)
	}
	const (
		run      = "run --mode mirror --heartbeat 100ms --end now"
		none     = "--spanner-credentials none"
		trusting = "--spanner-ca-cert ca.pem"
		known    = "--spanner-client-cert client.pem --spanner-client-key client.key"
		unknown  = "--spanner-client-cert stranger.pem --spanner-client-key stranger.key"
	)
	spanbeam(run, trusting, known).prints(2, "outside googleapis.com.*--spanner-credentials")
	spanbeam(run, trusting, known, "--spanner-credentials google").prints(1, "absent.json")
	spanbeam(run, none, trusting, "--spanner-client-cert client.pem").prints(2, "certificate and its key together")
	spanbeam(run, none, trusting, known, "--spanner-client-key stranger.key").prints(2, "does not match")
	testenv.Equal(t, spanner.Connections(), 0)
	spanbeam(run, none, known, "--spanner-ca-cert stranger.pem").prints(1, "unknown authority")
	spanbeam(run, none, trusting).prints(1, "cannot reach Spanner")
	spanbeam(run, none, trusting, unknown).prints(1, "cannot reach Spanner")
	s.want("T", "")

	spanbeam(run, none, trusting, known).exits(0)
	s.want("T", "1 A=a B=b")
	spanner.Commit(write(cs.Update, "T", 1, "A=streamed"))
	spanbeam(run, none, trusting, known).prints(0, "resuming")
	s.want("T", "1 A=streamed B=b")
	spanbeam("verify", none, trusting, known).prints(0, "no difference in 1 row")
}
