package dao

import (
	"cmp"
	"slices"
	"testing"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestWrongSettingsAreRefusedWithoutARequest(t *testing.T) {
	const database = "projects/p/instances/i/databases/d"
	for message, config := range map[string]Config{
		`database "d" is not of the form`: {Database: "d"},
		"has no name":                     {Stream: " `` "},
		"not both":                        {Endpoint: "127.0.0.1:1", Emulator: "127.0.0.1:1"},
		`priority "urgent"`:               {Priority: "urgent"},
		`priority "unspecified"`:          {Priority: "unspecified"},
		`directed read "us:witness"`:      {DirectedReads: []string{"us:witness"}},
		`directed read "!"`:               {DirectedReads: []string{"!"}},
		"replicas to avoid, not both":     {DirectedReads: []string{"us", "!eu"}},
		"at most 10":                      {DirectedReads: slices.Repeat([]string{"us"}, 11)},
	} {
		config.Database, config.Stream = cmp.Or(config.Database, database), cmp.Or(config.Stream, "s")
		refused(t, config.Validate(), message)
	}
	refused(t, openError(t, Config{}), "is not of the form")
}

func TestCopiedNamesAreTidied(t *testing.T) {
	config := Config{
		Database: " //spanner.googleapis.com/projects/p/instances/i/databases/d/\n", Stream: `"Orders" `,
		DatabaseRole: " cdc",
	}
	testenv.Check(t, config.Validate())
	testenv.Equal(t, config.Normalized(),
		Config{Database: "projects/p/instances/i/databases/d", Stream: "Orders", DatabaseRole: "cdc"},
		cmpopts.IgnoreUnexported(Config{}))
}

func TestDirectedReads(t *testing.T) {
	for text, entries := range map[string][]string{
		`{"includeReplicas": {"replicaSelections": [{"location": "us-east1"}, {"type": "READ_ONLY"}]}}`: {
			" US-East1", "read-only",
		},
		`{"excludeReplicas": {"replicaSelections": [{"location": "eu", "type": "READ_WRITE"}]}}`: {"!eu:READ_WRITE"},
	} {
		want := &spannerpb.DirectedReadOptions{}
		testenv.Check(t, protojson.Unmarshal([]byte(text), want))
		got, err := Config{DirectedReads: entries}.directedReads()
		testenv.Check(t, err)
		testenv.Equal(t, got, want, protocmp.Transform())
	}
}
