package writer

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/mongouri"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/telemetry"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/mongod"
)

func TestNoSecretIsShown(t *testing.T) {
	t.Parallel()
	for _, uri := range []string{
		"mongodb://u:HUNTER2@127.0.0.1:1/?w=0",
		"mongodb://u:HUNTER2@127.0.0.1:1/?connectTimeoutMS=x",
		"mongodb://u:HUNTER2@HUNTER2@127.0.0.1:1/",
		"mongodb://u:HUNTER2/HUNTER2@127.0.0.1:1/",
		"mongodb://u:HUNTER2@HUNTER2/HUNTER2@127.0.0.1:1/",
		"mongodb://u:HUNTER2@HUNTER2?HUNTER2=@127.0.0.1:1/",
		"mongodb://u:1/HUNTER2@127.0.0.1:1/",
		"mongodb://u:HUNTER2:HUNTER2@127.0.0.1:1/",
		"mongodb://u:HUNTER2%zz@127.0.0.1:1/",
		"mongodb://u:HUNTER2\n@@127.0.0.1:1/",
		"mongodb://u:HUNTER2",
		"mongodb://u:HUNTER2/db",
		"mongo://u:HUNTER2@127.0.0.1:1",
		"u:HUNTER2@127.0.0.1:1",
		"mongodb://127.0.0.1:1/?tlsCertificateKeyFile=missing&tlsCertificateKeyFilePassword=HUNTER2&HUNTER2",
		"mongodb://127.0.0.1:1/?TLSCERTIFICATEKEYFILEPASSWORD=HUNTER2@HUNTER2",
		"mongodb://127.0.0.1:1/?sslClientCertificateKeyPassword=HUNTER2%zz",
		"mongodb://127.0.0.1:1/?authMechanismProperties=HUNTER2",
	} {
		store, err := mongodb.Open(t.Context(), settings.Target{URI: uri, Database: "db"}, telemetry.NewJob(nil))
		if err == nil {
			store.Close()
		}
		if shown := fmt.Sprint(err, mongouri.Redact(uri), mongouri.Describe(uri)); err == nil ||
			!mongouri.HasSecret(uri) || strings.Contains(strings.ToUpper(shown), "HUNTER2") {
			t.Errorf("%q: HasSecret is %v, and we show: %s", uri, mongouri.HasSecret(uri), shown)
		}
	}
	for _, plain := range []string{"mongodb://user@[::1]:1,b/db?authMechanism=MONGODB-X509", "mongodb://a",
		"env:MONGO_URI", "file:/run/uri"} {
		if mongouri.HasSecret(plain) || mongouri.Redact(plain) != plain {
			t.Errorf("%s became %s", plain, mongouri.Redact(plain))
		}
	}
	equal(t, mongouri.Redact("mongodb://u:p@h:1/db?appName=@app@"), "mongodb://u:xxxxx@h:1/db?appName=@app@")
}

func TestConnectChecksItsArguments(t *testing.T) {
	t.Parallel()
	for uri, phrase := range map[string]string{
		"mongodb://127.0.0.1:1/db?w=0": "w=0", "mongodb://127.0.0.1:1": "no MongoDB database",
		"mongodb://127.0.0.1:1/a.b": "a.b", "127.0.0.1": "mongodb://",
	} {
		_, err := mongodb.Open(t.Context(), settings.Target{URI: uri, Database: ""}, telemetry.NewJob(nil))
		refused(t, err, phrase)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, errors.Join(err, listener.Close()))
	f := connect(t, "mongodb://"+listener.Addr().String()+"/named", "")
	equal(t, f.db.Name(), "named")
	equal(t, f.db.DataConcern.String(), `{"w": "majority"}`)
	refused(t, f.db.Ping(f.ctx), listener.Addr().String(), "connection refused")
}

func TestTLSPasswordsAndRights(t *testing.T) {
	t.Parallel()
	certificate, keyFile := filepath.Join(t.TempDir(), "server.pem"), filepath.Join(t.TempDir(), "key")
	own := testenv.NewCertificate()
	testenv.Check(t, os.WriteFile(certificate, slices.Concat(own.PEM, own.KeyPEM), 0o600))
	testenv.Check(t, os.WriteFile(keyFile, []byte(rand.Text()), 0o600))
	secured, err := mongod.Start(t.Context(), mongod.Options{Args: []string{
		"--keyFile", keyFile, "--tlsMode", "allowTLS", "--tlsCertificateKeyFile", certificate, "--tlsCAFile",
		certificate,
		"--tlsAllowConnectionsWithoutCertificates",
	}})
	testenv.Check(t, err)
	t.Cleanup(secured.Stop)
	const password = "p@ss/HUNTER2"
	login := func(user, password, database string) *fixture {
		return connect(t, fmt.Sprintf("mongodb://%s@%s/?tls=true&tlsCAFile=%s", url.UserPassword(user, password),
			secured.Addr(), certificate), database)
	}
	addUser := func(by *fixture, user, role, database string) {
		by.run(fmt.Sprintf(`{"createUser": %q, "pwd": %q, "roles": [{"role": %q, "db": %q}]}`, user, password, role,
			database))
	}
	addUser(connect(t, secured.URI(), "admin"), "root", "root", "admin")
	root := login("root", password, "admin")
	addUser(root, "writer", "readWrite", "app")
	addUser(root, "reader", "read", "app")

	writer := login("writer", password, "app")
	equal(t, writer.put(withTTL(logSink, documents.CreatedAt(time.Hour)), change(cs.Insert, 1, 1)), [3]int64{1, 0, 0})
	testenv.Check(t, writer.prepare(mirrorSink))
	refused(t, writer.prepare(withTTL(logSink, documents.CreatedAt(2*time.Hour))),
		`grantRolesToUser("writer", [{role: "dbAdmin", db: "app"}])`)

	// The role in deploy/ cannot replace a view of version 1, and must go on with it.
	role := string(testenv.Must(os.ReadFile("../../../deploy/mongodb-role.json")))
	owner := login("root", password, "old")
	owner.run(strings.ReplaceAll(role, "DATABASE", "old"))
	owner.run(`{"create": "T"}`)
	owner.run(`{"create": "T_live", "viewOn": "T", "pipeline": [{"$match": {}}, {"$unset": ["_sync", "purgeAt"]}]}`)
	addUser(root, "least", "spanbeam", "old")
	least := login("least", password, "old")
	equal(t, least.put(mirrorSink, change(cs.Insert, 1, 1)), [3]int64{1, 0, 0})
	equal(t, []int{least.count("T_live"), least.logged("may not drop them")}, []int{1, 1})

	reader, impostor := login("reader", password, "app"), login("writer", "wrong HUNTER2", "app")
	for phrase, err := range map[string]error{
		`grantRolesToUser("reader", [{role: "readWrite", db: "app"}])`: reader.prepare(mirrorSink),
		"not authorized": addAll(t.Context(), reader.writer(mirrorSink),
			change(cs.Insert, 1, 1, text("a", "HUNTER2"))),
		"authentication failed":   impostor.db.Ping(t.Context()),
		"check the user":          addAll(t.Context(), impostor.writer(logSink), change(cs.Insert, 1, 1)),
		"requires authentication": connect(t, secured.URI(), "app").prepare(logSink),
	} {
		if refused(t, err, phrase); strings.Contains(err.Error(), "HUNTER2") {
			t.Errorf("shown: %v", err)
		}
	}
}
