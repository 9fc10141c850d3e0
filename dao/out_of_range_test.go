package dao

import (
	"testing"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestOutOfRangeIsJudgedByTheTimesWhateverItsText(t *testing.T) {
	for text, byText := range map[string]string{
		"Unheard-of wording": "", "Specified start_timestamp is invalid": "outside",
	} {
		reword := func(request *sqlRequest, out sqlStream, simulator spannerpb.SpannerServer) error {
			err := simulator.ExecuteStreamingSql(request, out)
			if status.Code(err) == codes.OutOfRange {
				return status.Error(codes.OutOfRange, text)
			}
			return err
		}
		// Spanner's clock is a day from ours, and the retention is shortened after Open.
		simulated := streamtest.Config{Faults: streamtest.Faults{ClockSkew: day}}
		server := simulate(t, onSQL(simulated, streamCall, reword))
		d, parent := open(t, configOf(server)), server.Partitions()[0]
		now := server.Now()
		server.At(now.Add(-10 * time.Minute)).Move(parent)
		classAt := func(token string, start time.Time) string {
			_, err := query{token, start, start}.read(t.Context(), d)
			refused(t, err, text)
			return classOf(err)
		}
		testenv.Equal(t, classAt("", now.Add(-2*time.Hour)), "past") // before the stream was made
		testenv.Equal(t, classAt("", now.Add(time.Hour)), "future")
		testenv.Equal(t, classAt(parent, now.Add(-5*time.Minute)), byText)
		server.SetRetention(20 * time.Minute)
		testenv.Equal(t, classAt(parent, now.Add(-30*time.Minute)), "past")

		// Here it is the heartbeat that is out of range, and no time.
		tooEager := d.ChangeStreamQuery(t.Context(), "", now.Add(-time.Minute), now, time.Millisecond)
		testenv.Equal(t, tooEager.Next(), false)
		testenv.Equal(t, classOf(tooEager.Err()), byText)
	}
}

func TestOutOfRangeInMidQueryIsJudgedByTheLastRecord(t *testing.T) {
	for retention, want := range map[time.Duration]string{25 * time.Minute: "", 15 * time.Minute: "past"} {
		server := simulate(t, streamtest.Config{})
		now := server.Now()
		server.At(now.Add(-20 * time.Minute)).Commit(insertOf(1))
		server.Intercept(func(streamtest.Query) streamtest.Fault {
			return streamtest.Fault{After: 1, Break: status.Error(codes.OutOfRange, "Unheard-of wording")}
		})
		results := query{server.Partitions()[0], now.Add(-30 * time.Minute), now}.on(t.Context(),
			open(t, configOf(server)))
		testenv.Equal(t, results.Next(), true)
		server.SetRetention(retention)
		testenv.Equal(t, results.Next(), false)
		refused(t, results.Err(), "Unheard-of wording")
		testenv.Equal(t, classOf(results.Err()), want)
	}
}

func TestOutOfRangeIsTransientWhileTheRetentionCannotBeRead(t *testing.T) {
	t.Parallel()
	server := simulate(t, streamtest.Config{})
	d := open(t, configOf(server))
	server.Intercept(func(streamtest.Query) streamtest.Fault {
		server.Outage(time.Hour)
		return streamtest.Fault{Refuse: status.Error(codes.OutOfRange, "Unheard-of wording")}
	})
	_, err := query{"", server.Now(), server.Now()}.read(t.Context(), d)
	testenv.Equal(t, classOf(err), "transient")
}
