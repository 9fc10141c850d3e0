package secrets

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cloud.google.com/go/secretmanager/apiv1/secretmanagerpb"
	"go.uber.org/goleak"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
)

const (
	password = "hunter2"
	uri      = "mongodb://user:" + password + "@127.0.0.1/?appName=a b"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

func resolves(t *testing.T, reference string) {
	t.Helper()
	if got, err := Resolve(t.Context(), reference); got != uri || err != nil {
		t.Errorf("%q gives %q, %v", reference, got, err)
	}
}

func refused(t *testing.T, reference, phrase string) {
	t.Helper()
	got, err := Resolve(t.Context(), reference)
	if got != "" || err == nil || !strings.Contains(err.Error(), phrase) || strings.Contains(err.Error(), password) {
		t.Errorf("%q gives %q, %v: want an error with %q and no password", reference, got, err, phrase)
	}
}

func fileOf(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "the uri")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestLiterals(t *testing.T) {
	resolves(t, " "+uri+"\n")
	refused(t, " ", "is empty")
}

func TestVariables(t *testing.T) {
	t.Setenv("THE_URI", uri+"\n")
	t.Setenv("BLANK", " ")
	resolves(t, "env:THE_URI")
	resolves(t, " ENV: THE_URI ")
	refused(t, "env:BLANK", "env:BLANK is empty or not set")
	refused(t, "env:SPANBEAM_NEVER_SET", "env:SPANBEAM_NEVER_SET is empty or not set")
}

func TestFiles(t *testing.T) {
	for _, content := range []string{uri, uri + "\n", uri + "\r\n\r\n", "\ufeff" + uri + "\r\n"} {
		resolves(t, "file:"+fileOf(t, content))
	}
	resolves(t, "file://"+fileOf(t, uri))
	refused(t, "file:"+fileOf(t, "\ufeff\n"), "is empty")
	refused(t, "file:"+fileOf(t, "\xff\xfem\x00"+password), "is not UTF-8")
	refused(t, "file:"+fileOf(t, uri)+".missing", "the uri.missing")
	refused(t, "file:"+t.TempDir(), "is a directory")
}

func TestASecretInPlaceOfItsNameIsNotRepeated(t *testing.T) {
	for _, name := range []string{uri, ""} {
		refused(t, "env:"+name, "a variable's name")
		refused(t, "file:"+name, "a path")
		refused(t, "secret:"+name, "projects/P/secrets/S")
	}
}

func TestAHeldSecretStaysInItsProcess(t *testing.T) {
	reference := Hold(uri)
	if strings.Contains(reference, password) || Hold("other") == reference {
		t.Errorf("the reference is %q", reference)
	}
	resolves(t, reference)
	refused(t, reference+"X", "stays in the launching process")
}

type fakeManager struct {
	secretmanagerpb.UnimplementedSecretManagerServiceServer
	versions map[string]string
}

func (m fakeManager) AccessSecretVersion(
	_ context.Context, request *secretmanagerpb.AccessSecretVersionRequest,
) (*secretmanagerpb.AccessSecretVersionResponse, error) {
	text, found := m.versions[request.GetName()]
	if !found {
		return nil, status.Error(codes.PermissionDenied, "denied, or it may not exist")
	}
	return &secretmanagerpb.AccessSecretVersionResponse{Payload: &secretmanagerpb.SecretPayload{Data: []byte(text)}},
		nil
}

func TestSecretManager(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	secretmanagerpb.RegisterSecretManagerServiceServer(server, fakeManager{versions: map[string]string{
		"projects/p/secrets/pinned/versions/3":                 uri + "\n",
		"projects/p/secrets/mongo-uri/versions/latest":         uri,
		"projects/p/locations/eu-1/secrets/near/versions/live": uri,
		"projects/p/secrets/blank/versions/latest":             "",
	}})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	secretManagerOptions = []option.ClientOption{
		option.WithEndpoint("passthrough:///" + listener.Addr().String()), option.WithoutAuthentication(),
		option.WithGRPCDialOption(grpc.WithTransportCredentials(insecure.NewCredentials())),
		option.WithGRPCDialOption(grpc.WithNoProxy()),
	}

	resolves(t, "projects/p/secrets/pinned/versions/3")
	resolves(t, "secret:projects/p/secrets/pinned/versions/3")
	resolves(t, "projects/p/secrets/mongo-uri")
	resolves(t, "projects/p/locations/eu-1/secrets/near/versions/live")
	refused(t, "projects/p/secrets/blank", "is empty")
	refused(t, "projects/p/secrets/pinned",
		"reading projects/p/secrets/pinned/versions/latest (needs roles/secretmanager.secretAccessor)")
}
