package dao

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/structpb"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestTheServerReceivesWhatWasAsked(t *testing.T) {
	inEachForm(t, func(t *testing.T, simulated streamtest.Config) {
		server := simulate(t, simulated)
		config := configOf(server)
		config.JobName, config.Priority, config.DatabaseRole = "orders", "Low", "cdc"
		config.DirectedReads = []string{"us-east1:read-only"}
		d, token := open(t, config), server.Partitions()[0]
		end := server.Now().UTC()
		start := end.Add(-1001 * time.Nanosecond)
		query{"", start.In(time.FixedZone("", 3600)), end}.mustRead(t, d)
		query{token, start, end}.mustRead(t, open(t, configOf(server)))

		got, replicas := server.Queries(), &spannerpb.DirectedReadOptions{}
		const included = `{"includeReplicas": {"replicaSelections": [{"location": "us-east1", "type": "READ_ONLY"}]}}`
		testenv.Check(t, protojson.Unmarshal([]byte(included), replicas))
		testenv.Equal(t, got, []streamtest.Query{{
			Received: got[0].Received, Initial: true, Start: start, End: end, Heartbeat: longHeartbeat,
			ResourcePrefix: server.Database(),
			Tag:            "action=change_stream, job=orders", Priority: spannerpb.RequestOptions_PRIORITY_LOW,
			Role:          "cdc",
			DirectedReads: replicas,
		}, {
			Received: got[1].Received, Token: token, Start: start, End: end, Heartbeat: longHeartbeat,
			ResourcePrefix: server.Database(),
			Tag:            "action=change_stream, job=spanbeam", Priority: spannerpb.RequestOptions_PRIORITY_HIGH,
		}}, protocmp.Transform())
	})
}

func TestTagsFitAndStayApart(t *testing.T) {
	server := simulate(t, streamtest.Config{})
	fits := strings.Repeat("j", 24)
	for _, name := range []string{fits, fits + "1", fits + "2", "café", "cafè"} {
		config := configOf(server)
		config.JobName = name
		query{"", server.Now(), server.Now()}.mustRead(t, open(t, config))
	}
	var tags []string
	for _, q := range server.Queries() {
		tags = append(tags, strings.TrimPrefix(q.Tag, "action=change_stream, job="))
	}
	// Each suffix is the start of what sha256sum prints for the name.
	testenv.Equal(t, tags,
		[]string{fits, fits[:15] + "-68e6b73c", fits[:15] + "-f501fe60", "caf_-850f7dc4", "caf_-08dcdafd"})
}

func TestNoRequestIsMadeBeforeNext(t *testing.T) {
	server := simulate(t, streamtest.Config{})
	d, q := open(t, configOf(server)), query{"", server.Now(), server.Now()}
	closed, waiting := q.on(t.Context(), d), q.on(t.Context(), d)
	defer waiting.Close()
	closed.Close()
	testenv.Equal(t, [3]bool{closed.Next(), waiting.Buffered(), waiting.Record() != nil}, [3]bool{})
	testenv.Equal(t, callsOf(d), []int{0})
	q.mustRead(t, d)
	testenv.Equal(t, len(server.Queries()), 1)
	testenv.Equal(t, waiting.Next(), true)
	testenv.Equal(t, len(server.Queries()), 2)
}

func TestAnEndlessQueryRunsUntilItIsEnded(t *testing.T) {
	errEnough := errors.New("enough")
	server := simulate(t, streamtest.Config{})
	for _, how := range []string{"cancel", "close", "close the DAO"} {
		ctx, cancel := context.WithCancelCause(t.Context())
		d := open(t, configOf(server))
		results := d.ChangeStreamQuery(ctx, server.Partitions()[0], server.Now(), time.Time{}, 100*time.Millisecond)
		testenv.Equal(t, results.Next(), true)
		testenv.Equal(t, fmt.Sprintf("%T", results.Record()), "*changestreams.HeartbeatRecord")
		testenv.Equal(t, server.Queries()[0].End.IsZero(), true)
		switch how {
		case "cancel":
			cancel(errEnough)
		case "close":
			results.Close()
		default:
			testenv.Check(t, d.Close())
			_, err := d.Now(ctx)
			refused(t, err, "is closed")
		}
		awaitCount(t, "open queries", 0, server.OpenQueries)
		for results.Next() {
			testenv.Equal(t, how != "close", true)
		}
		testenv.Equal(t, [2]bool{results.Err() == nil, errors.Is(results.Err(), errEnough)},
			[2]bool{how == "close", how == "cancel"})
		results.Close()
		cancel(nil)
	}
}

// A reader stops its silence timer, and holds back its batch, for as long as Buffered is true.
func TestBufferedCountsOnlyRecords(t *testing.T) {
	heartbeat := structpb.NewStringValue(`{"heartbeat_record":{"timestamp":"2027-01-01T00:00:00Z"}}`)
	unknown, broken := structpb.NewStringValue(`{"future_record":{}}`), structpb.NewStringValue(`{`)
	for _, last := range []*structpb.Value{unknown, broken} {
		message := &spannerpb.PartialResultSet{
			Metadata: metadataOf(jsonColumn), Values: []*structpb.Value{heartbeat, unknown, heartbeat, last},
		}
		server := simulate(t, onSQL(streamtest.Config{}, streamCall, sending(message)))
		results := query{}.on(t.Context(), open(t, configOf(server)))
		for _, more := range []bool{true, false} {
			testenv.Equal(t, [2]bool{results.Next(), results.Buffered()}, [2]bool{true, more})
			testenv.Equal(t, results.Record().Time().Year(), 2027)
			testenv.Equal(t, results.Size(), len(marshal(t, heartbeat)))
			testenv.Check(t, results.Err())
		}
		testenv.Equal(t, [2]bool{results.Next(), results.Err() != nil}, [2]bool{false, last == broken})
	}
}

func TestCallsLookLikeThoseOfAnyClient(t *testing.T) {
	var headers atomic.Pointer[metadata.MD]
	server := simulate(t,
		onSQL(streamtest.Config{}, streamCall, func(_ *sqlRequest, out sqlStream, _ spannerpb.SpannerServer) error {
			received, _ := metadata.FromIncomingContext(out.Context())
			headers.Store(&received)
			return nil
		}))
	query{}.mustRead(t, open(t, configOf(server)))
	testenv.Equal(t, headers.Load().Get("content-type"), []string{"application/grpc"})
	testenv.Equal(t, strings.HasPrefix(headers.Load().Get("x-goog-request-params")[0], "session=projects%2F"), true)
}

func TestNowIsSpannersClock(t *testing.T) {
	server := simulate(t, streamtest.Config{Faults: streamtest.Faults{ClockSkew: time.Hour}})
	commit := server.Commit(insertOf(1))
	now, err := open(t, configOf(server)).Now(t.Context())
	testenv.Check(t, err)
	if now.Before(commit) || now.After(server.Now()) {
		t.Fatalf("it is %v, after a commit at %v", now, commit)
	}

	mute := simulate(t, onSQL(streamtest.Config{}, "select 1", sending()))
	_, err = open(t, configOf(mute)).Now(t.Context())
	refused(t, err, "lacks its read timestamp")
}

func TestEachPlacementHasItsOwnFunction(t *testing.T) {
	for _, postgres := range []bool{false, true} {
		server := simulate(t,
			streamtest.Config{Postgres: postgres, Mutable: true, Placements: []string{"us", "", "eu"}})
		d := open(t, configOf(server))
		testenv.Equal(t, d.Stream().Placements, []string{"", "eu", "us"})
		for i, placement := range d.Stream().Placements {
			records := query{"", server.Now(), server.Now()}.mustRead(t, d.Placement(placement))
			testenv.Equal(t, len(records[0].(*cs.PartitionStartRecord).PartitionTokens), 1)
			testenv.Equal(t, server.Queries()[i].Placement, placement)
		}
		testenv.Check(t, d.CheckPlacements(t.Context(), d.Stream().Placements))
		refused(t, d.CheckPlacements(t.Context(), []string{"", "us"}), "gained the placement eu")
	}
}

func TestTheFunctionsOfALongerNamedStreamAreNotPlacements(t *testing.T) {
	text := &spannerpb.Type{Code: spannerpb.TypeCode_STRING}
	server := simulate(t,
		onSQL(streamtest.Config{Mutable: true, Placements: []string{"EU", "Archive", "Archive_EU", "Archived"}},
			"select change_stream_name from", sending(&spannerpb.PartialResultSet{
				Metadata: metadataOf(text), Values: []*structpb.Value{
					structpb.NewStringValue("Changes"), structpb.NewStringValue("Changes_Archive"),
				},
			})))
	testenv.Equal(t, open(t, configOf(server)).Stream().Placements, []string{"Archived", "EU"})
}

func TestSpannerTimeIsNeverAheadAndIsReadAgainEachMinute(t *testing.T) {
	server := simulate(t, streamtest.Config{Faults: streamtest.Faults{ClockSkew: -time.Hour}})
	before := server.Now()
	d := open(t, configOf(server))
	isRight := func() bool {
		estimate := d.SpannerTime(time.Now())
		return !estimate.Before(before) && !estimate.After(server.Now().Add(time.Microsecond))
	}
	testenv.Equal(t, isRight(), true)
	for age, readAgain := range map[time.Duration]bool{0: false, clockLifetime: true} {
		d.clock.last.Store(&clockReading{spanner: before.Add(day), local: time.Now().Add(-age)})
		testenv.Check(t, d.RefreshClock(t.Context()))
		testenv.Equal(t, isRight(), readAgain)
	}
}
