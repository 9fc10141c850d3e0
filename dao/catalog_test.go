package dao

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/protobuf/types/known/structpb"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

var exported = cmpopts.IgnoreUnexported(StreamInfo{})

func TestOpenDescribesTheStreamInAnyLetterCase(t *testing.T) {
	inEachForm(t, func(t *testing.T, simulated streamtest.Config) {
		simulated.Stream, simulated.Retention, simulated.CaptureType = "MyOrders", 36*time.Hour, cs.NewRow
		server := simulate(t, simulated)
		config := configOf(server)
		for _, name := range []string{"MyOrders", "myorders", "MYORDERS"} {
			config.Stream = name
			d := open(t, config)
			testenv.Equal(t, d.Stream(), StreamInfo{
				Source: cs.Source(server.Database() + "/MyOrders"), Name: "MyOrders", Mutable: simulated.Mutable,
				Dialect:   map[bool]Dialect{false: GoogleSQL, true: PostgreSQL}[simulated.Postgres],
				Retention: 36 * time.Hour, CaptureType: cs.NewRow, Placements: []string{""},
			}, exported)
			testenv.Equal(t, len(query{"", server.Now(), server.Now()}.mustRead(t, d)), 1)
		}
	})
}

func TestNamesAreNeverSplicedInUnchecked(t *testing.T) {
	const odd = `x"(); SELECT 1 --`
	for _, postgres := range []bool{false, true} {
		var last atomic.Pointer[sqlRequest]
		keep := func(request *sqlRequest, _ sqlStream, _ spannerpb.SpannerServer) error {
			last.Store(request)
			return nil
		}
		server := simulate(t, onSQL(streamtest.Config{Postgres: postgres, Stream: odd}, "select 1 --", keep))
		config := configOf(server)
		config.Stream = "y" + odd
		refused(t, openError(t, config), "there is no change stream")
		testenv.Equal(t, last.Load().GetSql(), "")

		// Even the catalog's own spelling is not trusted.
		d := open(t, configOf(server))
		_, err := query{}.read(t.Context(), d)
		streamSQL := last.Load().GetSql()
		_, countErr := d.CountRows(t.Context(), cs.Table{Name: "s." + odd})
		if postgres {
			testenv.Equal(t, streamSQL, `SELECT * FROM "spanner"."read_json_x""(); SELECT 1 --"($1, $2, $3, $4, null)`)
			testenv.Equal(t, last.Load().GetSql(), `SELECT COUNT(*) FROM "s"."x""(); SELECT 1 --"`)
			refused(t, countErr, "not reported")
		} else {
			refused(t, err, "is not the name of a read function")
			testenv.Equal(t, streamSQL, "")
			testenv.Equal(t, last.Load().GetSql(), "SELECT COUNT(*) FROM `s`.`x\"(); SELECT 1 --`")
		}
	}
}

func TestAMissingStreamIsExplained(t *testing.T) {
	two := [][]string{{"orders"}, {"Orders"}}
	found, err := findStream(two, Config{Stream: "Orders"}, GoogleSQL)
	testenv.Check(t, err)
	testenv.Equal(t, found, two[1])
	for _, c := range []struct {
		streams [][]string
		config  Config
		message string
	}{
		{two, Config{Stream: "ORDERS"}, `could be "orders" or "Orders"`},
		{two, Config{Stream: "order"}, `no change stream "order"; the database has Orders, orders`},
		{nil, Config{Stream: "order"}, "CREATE CHANGE STREAM"},
		{nil, Config{Stream: "order", DatabaseRole: "cdc"}, `role "cdc" sees no change stream "order" (it sees: none)`},
	} {
		_, err := findStream(c.streams, c.config, GoogleSQL)
		refused(t, err, c.message)
	}
}

// The simulator lists no option that is false, and the emulator none of these.
func TestExclusionsAreThoseInForce(t *testing.T) {
	text := &spannerpb.Type{Code: spannerpb.TypeCode_STRING}
	options := &spannerpb.PartialResultSet{Metadata: metadataOf(text, text, text)}
	for _, word := range strings.Fields(`
		Changes exclude_delete      TRUE
		Changes exclude_insert      false
		Other   exclude_update      true
		Changes EXCLUDE_TTL_DELETES true`) {
		options.Values = append(options.Values, structpb.NewStringValue(word))
	}
	server := simulate(t, onSQL(streamtest.Config{}, "change_stream_options", sending(options)))
	testenv.Equal(t, open(t, configOf(server)).Stream().Exclusions, []string{"exclude_delete", "exclude_ttl_deletes"})
}

func TestRetentionPeriods(t *testing.T) {
	var stream StreamInfo
	for text, want := range map[string]time.Duration{
		"7D": 168 * time.Hour, "36H": 36 * time.Hour, "1500M": 25 * time.Hour, "86400S": 24 * time.Hour,
	} {
		testenv.Check(t, stream.setOption("retention_period", text))
		testenv.Equal(t, stream.Retention, want)
	}
	for _, text := range []string{"7", "D", "1W"} {
		refused(t, stream.setOption("retention_period", text), "retention_period")
	}
}

func TestGrantsKeepTheLetterCaseOfNames(t *testing.T) {
	testenv.Equal(t, StreamInfo{Name: "Orders", Dialect: GoogleSQL}.Grants("r"),
		"GRANT SELECT ON CHANGE STREAM Orders TO ROLE r; GRANT EXECUTE ON TABLE FUNCTION READ_Orders TO ROLE r")
	testenv.Equal(t, StreamInfo{Name: "Orders", Dialect: PostgreSQL}.Grants("r"),
		`GRANT SELECT ON CHANGE STREAM "Orders" TO r; GRANT EXECUTE ON FUNCTION spanner."read_json_Orders" TO r`)
	testenv.Equal(t, StreamInfo{Name: "orders", Dialect: PostgreSQL, Mutable: true}.Grants("r"),
		"GRANT SELECT ON CHANGE STREAM orders TO r; GRANT EXECUTE ON FUNCTION spanner.read_proto_bytes_orders TO r")
}

func TestDeclaredTypes(t *testing.T) {
	for _, pair := range []string{
		"STRING(MAX)=STRING", "ARRAY<BYTES(16)>=ARRAY<BYTES>", "ARRAY<FLOAT32>(vector_length=>3)=ARRAY<FLOAT32>",
		"PROTO<a.B>=PROTO",
		"ARRAY<ENUM<a.B>>=ARRAY<ENUM>", "character varying(10)[]=ARRAY<STRING>",
		"real[] vector length 3=ARRAY<FLOAT32>", "uuid=UUID",
	} {
		at := strings.LastIndex(pair, "=")
		testenv.Equal(t, declaredType(pair[:at]), cs.Type(pair[at+1:]))
	}
}
