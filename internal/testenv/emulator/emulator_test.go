package emulator_test

import (
	"net"
	"strings"
	"testing"

	"cloud.google.com/go/spanner"

	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/emulator"
)

func TestServesBothDialectsUntilStopped(t *testing.T) {
	testenv.SkipIfQuick(t)
	e, err := emulator.Start()
	if err != nil {
		t.Fatal(err)
	}
	defer e.Stop()
	for postgres, ddl := range map[bool]string{
		false: "CREATE TABLE t (id INT64) PRIMARY KEY (id)",
		true:  "CREATE TABLE t (id bigint PRIMARY KEY)",
	} {
		path, err := e.CreateDatabase(t.Context(), postgres, ddl)
		if err != nil {
			t.Fatal(err)
		}
		client, err := e.Client(t.Context(), path)
		if err != nil {
			t.Fatal(err)
		}
		insert := spanner.InsertMap("t", map[string]any{"id": 1})
		if _, err := client.Apply(t.Context(), []*spanner.Mutation{insert}); err != nil {
			t.Error(err)
		}
		client.Close()
		if err := e.UpdateDDL(t.Context(), path, ddl); err == nil {
			t.Error("a table was created twice")
		}
	}
	e.Stop()
	if conn, err := net.Dial("tcp", e.Addr()); err == nil {
		conn.Close()
		t.Error("the port is still open")
	}
}

func TestSaysHowToInstall(t *testing.T) {
	t.Setenv("SPANBEAM_EMULATOR", "")
	t.Setenv("PATH", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	if _, err := emulator.Start(); err == nil || !strings.Contains(err.Error(), "make test") {
		t.Errorf("got %v", err)
	}
}
