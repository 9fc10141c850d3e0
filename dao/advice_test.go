package dao

import (
	"context"
	"errors"
	"path/filepath"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// adviceIn returns the end of an error that must match ErrDenied.
func adviceIn(t *testing.T, err error) string {
	t.Helper()
	refused(t, err, "(")
	testenv.Equal(t, classOf(err), "denied")
	refusal, _ := errors.AsType[*spannerError](err)
	testenv.WantError(t, err, refusal.advice)
	return refusal.advice
}

func TestEveryDenialEndsInItsOwnAdvice(t *testing.T) {
	const (
		bind = "gcloud spanner databases add-iam-policy-binding test --project=test --instance=test " +
			"--member=MEMBER --role=roles/spanner."
		reader   = "run " + bind + "databaseReader"
		roleUser = "run " + bind + "fineGrainedAccessUser --condition=None && " + bind + "databaseRoleUser " +
			`--condition='expression=resource.type == "spanner.googleapis.com/DatabaseRole" && ` +
			`resource.name.endsWith("/databaseRoles/cdc"),title=cdc'`
		onStream = "run GRANT SELECT ON CHANGE STREAM Changes TO ROLE cdc; " +
			"GRANT EXECUTE ON TABLE FUNCTION READ_Changes TO ROLE cdc"
		onTable = "run GRANT SELECT ON TABLE t TO ROLE cdc"
		signIn  = "sign in with `gcloud auth application-default login`, or run as a service account"
	)
	denied := status.New(codes.PermissionDenied, "no")
	type advice struct{ Open, Catalog, Query, Read, QueryWithNewSession string }
	for _, c := range []struct {
		role    string
		refusal *status.Status
		want    advice
	}{
		{"", denied, advice{reader, reader, reader, reader, reader}},
		{"cdc", denied, advice{roleUser, roleUser, onStream, onTable, roleUser}},
		{"cdc", status.New(codes.PermissionDenied, "Caller is missing IAM permission spanner.databases.select"), advice{
			roleUser, roleUser, roleUser + " and then " + onStream, roleUser + " and then " + onTable, roleUser,
		}},
		{"cdc", status.New(codes.Unauthenticated, "invalid_grant"), advice{signIn, signIn, signIn, signIn, signIn}},
		{"", testenv.Must(denied.WithDetails(&errdetails.ErrorInfo{Reason: "SERVICE_DISABLED"})), advice{}},
	} {
		server, gate := behindGate(t, streamtest.Config{})
		config := configOf(server)
		config.DatabaseRole = c.role
		d := open(t, config)
		gate.set(func(context.Context) error { return c.refusal.Err() })
		_, ofCatalog := d.Catalog(t.Context())
		_, ofQuery := query{}.read(t.Context(), d)
		_, ofRead := d.ReadPage(t.Context(), cs.Table{Name: "t"}, nil)
		d.connections.session.Store(nil)
		_, ofSession := query{}.read(t.Context(), d)
		testenv.Equal(t, advice{
			adviceIn(t, openError(t, config)), adviceIn(t, ofCatalog), adviceIn(t, ofQuery), adviceIn(t, ofRead),
			adviceIn(t, ofSession),
		}, c.want)
	}
}

func TestTheGrantsOfADeniedStreamQueryMendIt(t *testing.T) {
	inEachForm(t, func(t *testing.T, simulated streamtest.Config) {
		server, config := withRole(t, simulated, "cdc")
		followAdvice(t, server, openError(t, config), "")
		d, q := open(t, config), query{"", server.Now(), server.Now()}
		_, err := q.read(t.Context(), d)
		followAdvice(t, server, err, "denied")
		testenv.Equal(t, len(q.mustRead(t, d)), 1)
	})
}

func TestAMissingLoginSaysToSignIn(t *testing.T) {
	// With this variable set, Google's library looks nowhere else, and so not at the metadata address.
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", filepath.Join(t.TempDir(), "absent.json"))
	config := configOf(simulate(t, streamtest.Config{}))
	config.Emulator, config.Endpoint, config.SendCredentials = "", config.Emulator, true
	testenv.Equal(t, adviceIn(t, openError(t, config)), config.signInAdvice())
	testenv.Equal(t, lacksCredentials(errors.New("credentials: could not find default credentials")), true)
}

func TestAServerThatGetsNoCredentialsGetsNoAdviceOnIAM(t *testing.T) {
	config := Config{NoCredentials: true, DatabaseRole: "cdc"}
	refusal := func(code codes.Code) error { return classify(t.Context(), status.Error(code, "no"), nil) }
	testenv.Equal(t, adviceIn(t, config.advise(refusal(codes.PermissionDenied), "")), "")
	testenv.Equal(t, adviceIn(t, config.advise(refusal(codes.PermissionDenied), "GRANT")), "run GRANT")
	refused(t, config.advise(refusal(codes.Unauthenticated), "GRANT"), "is set to be sent none")
}
