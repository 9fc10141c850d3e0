package streamtest_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/spanner"
	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// stage is a partition that got a few transactions and then split.
type stage struct {
	simulator
	raw   rawClient
	whole span
}

func newStage(t *testing.T, config streamtest.Config) stage {
	s := start(t, config)
	whole := span{token: s.Partitions()[0], start: s.Now()}
	for id := range int64(6) {
		s.Commit(insert(2*id), insert(2*id+1))
	}
	s.Split(whole.token)
	whole.end = s.Now()
	return stage{s, dial(t, s.Server), whole}
}

func (s stage) anyMessage(matches func(*spannerpb.PartialResultSet) bool) bool {
	messages, _ := s.raw.query(s.whole)
	return slices.ContainsFunc(messages, matches)
}

func (s stage) sends(fragment string) bool {
	return s.anyMessage(func(m *spannerpb.PartialResultSet) bool { return strings.Contains(m.String(), fragment) })
}

func (s stage) refuses(q span, code codes.Code) bool {
	_, err := s.try(q)
	return status.Code(err) == code
}

func (s stage) anyRecord(matches func(record) bool) bool {
	return slices.ContainsFunc(s.read(s.whole), matches)
}

func (s stage) initial() []record {
	return s.read(span{start: s.whole.end, end: s.whole.end.Add(time.Second)})
}

// symptoms says how each fault shows. A symptom may take several tries, and must never show without its fault.
var symptoms = map[string]struct {
	config streamtest.Config
	shows  func(stage) bool
}{
	"EmptyMessages": {shows: func(s stage) bool {
		return s.anyMessage(func(m *spannerpb.PartialResultSet) bool { return len(m.GetValues()) == 0 })
	}},
	"Chunks":   {shows: func(s stage) bool { return s.anyMessage((*spannerpb.PartialResultSet).GetChunkedValue) }},
	"LastFlag": {shows: func(s stage) bool { return s.anyMessage((*spannerpb.PartialResultSet).GetLast) }},
	"ResumeTokens": {shows: func(s stage) bool {
		return s.anyMessage(func(m *spannerpb.PartialResultSet) bool { return len(m.GetResumeToken()) == 0 })
	}},
	"Breaks": {shows: func(s stage) bool { return s.refuses(s.whole, codes.Aborted) }},
	"Restarts": {shows: func(s stage) bool {
		_, err := s.raw.query(s.whole)
		return status.Code(err) == codes.Unavailable
	}},
	"InvalidArgument": {shows: func(s stage) bool {
		return s.refuses(span{token: s.whole.token, start: s.Commit()}, codes.InvalidArgument)
	}},
	"StrictStart": {shows: func(s stage) bool {
		return s.refuses(span{start: s.Now().Add(10 * time.Millisecond)}, codes.OutOfRange)
	}},
	"StrictEnd": {streamtest.Config{Mutable: true}, func(s stage) bool {
		return s.refuses(span{start: ago(40 * time.Minute), end: s.Now()}, codes.OutOfRange)
	}},
	"Ties": {shows: func(s stage) bool {
		first, second, third := s.Commit(insert(1)), s.Commit(insert(2)), s.Commit(insert(2))
		return first.Equal(second) && third.After(second)
	}},
	"ReorderedTies": {shows: func(s stage) bool {
		p, at := s.Partitions()[0], s.Commit()
		row := cs.Build(cs.Delete, "t").Key(cs.Col("id", cs.Int64(1))).At(at)
		s.Append(p, row.Transaction("a", 0, 1).Record(), row.Transaction("b", 0, 2).Record(),
			row.Transaction("b", 1, 2).Record())
		order := each(s.read(span{token: p, start: at, end: at}), func(r record) string {
			return r.Transaction + r.Sequence[7:]
		})
		return slices.Equal(order, []string{"b0", "b1", "a0"})
	}},
	"SequenceGaps": {shows: func(s stage) bool {
		return s.anyRecord(func(r record) bool { return r.Sequence > "00000001" })
	}},
	"QuietEnds": {shows: func(s stage) bool {
		return len(s.read(span{token: s.Partitions()[0], start: s.whole.end, end: s.whole.end})) == 0
	}},
	"HeartbeatAtEnd": {shows: func(s stage) bool {
		return strings.HasSuffix(kinds(s.read(s.whole)), "heartbeat children")
	}},
	"ScatteredChildren": {shows: func(s stage) bool {
		return strings.HasSuffix(kinds(s.read(s.whole)), "children children")
	}},
	"NullParents":      {shows: func(s stage) bool { return len(s.initial()[0].Children[0].Parents) == 1 }},
	"LateInitialStart": {shows: func(s stage) bool { return s.initial()[0].At.After(s.whole.end) }},
	"WithheldChildren": {shows: func(s stage) bool {
		return strings.HasSuffix(kinds(s.read(s.whole)), "data") &&
			strings.HasSuffix(kinds(s.read(s.whole)), "children")
	}},
	"RepeatedAnnouncements": {streamtest.Config{Mutable: true}, func(s stage) bool {
		return kinds(s.initial()) == "start start"
	}},
	"Nulls":         {shows: func(s stage) bool { return s.sends("NULL_VALUE") }},
	"UnknownFields": {shows: func(s stage) bool { return s.sends("future_field") }},
	"UnknownRecords": {shows: func(s stage) bool {
		return s.anyMessage(func(m *spannerpb.PartialResultSet) bool { return len(m.GetValues()) > 13 })
	}},
	"LooseSpelling": {shows: func(s stage) bool {
		return s.anyRecord(func(r record) bool {
			return r.Kind == "data" && reflect.TypeOf(r.Mods[0].Keys["id"]).Kind() == reflect.Float64
		})
	}},
	"TimeOffsets": {streamtest.Config{Postgres: true}, func(s stage) bool {
		return s.anyRecord(func(r record) bool { return r.At.Format("-07") == "-08" })
	}},
	"EarlyEnds": {shows: func(s stage) bool { return len(s.read(s.whole)) < 12 }},
	"StrictHeartbeat": {shows: func(s stage) bool {
		return s.refuses(span{start: s.Now(), heartbeat: 999}, codes.OutOfRange)
	}},
	"HiddenKeys": {shows: func(s stage) bool {
		return s.selectAll("SELECT * FROM information_schema.index_columns") == nil
	}},
	"LaggingReplica": {shows: func(s stage) bool {
		stale := s.client.Single().WithTimestampBound(spanner.MinReadTimestamp(s.whole.start))
		rowTexts(s.t, stale.Query(s.t.Context(), spanner.NewStatement("SELECT 1")))
		return testenv.Must(stale.Timestamp()).Before(s.whole.end)
	}},
	"ClockSkew": {shows: func(s stage) bool { return time.Until(s.Commit()) > time.Second }},
}

// drawnOnly are the faults whose only symptom is time. TestDelaysAndSilencesAreDrawnOnlyWhenAskedFor
// shows that they are chosen, and TestInterceptAimsAFault what they do.
var drawnOnly = []string{"Delays", "Silences"}

func TestEveryFaultShows(t *testing.T) {
	t.Parallel()
	for _, field := range reflect.VisibleFields(reflect.TypeFor[streamtest.Faults]()) {
		if slices.Contains(drawnOnly, field.Name) {
			continue
		}
		t.Run(field.Name, func(t *testing.T) {
			symptom := symptoms[field.Name]
			config := symptom.config
			healthy := newStage(t, config)
			for range 5 {
				if symptom.shows(healthy) {
					t.Fatal("it shows with no fault")
				}
			}
			switch value := reflect.ValueOf(&config.Faults).Elem().FieldByIndex(field.Index).Addr().Interface().(type) {
			case *bool:
				*value = true
			case *time.Duration:
				*value = time.Minute
			case *streamtest.ResumeTokens:
				*value = streamtest.SparseTokens
			}
			testenv.Eventually(t, "the fault to show", func() error {
				config.Seed++
				faulty := newStage(t, config)
				for range 30 {
					if symptom.shows(faulty) {
						return nil
					}
				}
				return fmt.Errorf("it did not under %d seeds", config.Seed)
			})
		})
	}
}

func TestConstantAndAbsentResumeTokens(t *testing.T) {
	for tokens, want := range map[streamtest.ResumeTokens]string{
		streamtest.ConstantTokens: "constant", streamtest.NoTokens: "",
	} {
		s := newStage(t, streamtest.Config{Faults: streamtest.Faults{ResumeTokens: tokens}})
		messages, err := s.raw.query(s.whole)
		testenv.Check(t, err)
		testenv.Equal(t, string(messages[0].GetResumeToken()), want)
	}
}

func TestInterceptAimsAFault(t *testing.T) {
	t.Parallel()
	s := newStage(t, streamtest.Config{})
	aborted := status.Error(codes.Aborted, "aimed")
	data := func(n int) string { return strings.TrimSpace(strings.Repeat("data ", n)) }
	for fault, want := range map[streamtest.Fault]string{
		{}:                          data(12) + " children OK",
		{Refuse: aborted}:           " Aborted",
		{After: 3, Break: aborted}:  data(3) + " Aborted",
		{After: 99, Break: aborted}: data(12) + " children OK",
		{After: 2, EndEarly: true}:  data(2) + " OK",
		{WithholdChildren: true}:    data(12) + " OK",
	} {
		s.Intercept(func(streamtest.Query) streamtest.Fault { return fault })
		records, err := s.try(s.whole)
		testenv.Equal(t, fmt.Sprint(kinds(records), " ", status.Code(err)), want)
	}

	s.Intercept(func(streamtest.Query) streamtest.Fault {
		return streamtest.Fault{Delay: 100 * time.Millisecond, NoHeartbeats: true}
	})
	began := time.Now()
	testenv.Equal(t, kinds(s.read(span{token: s.Partitions()[0], start: s.whole.end, end: s.whole.end})), "")
	if time.Since(began) < 100*time.Millisecond {
		t.Error("the query was not delayed")
	}

	s.Intercept(func(q streamtest.Query) streamtest.Fault {
		return streamtest.Fault{After: 1, Silent: q.Token == s.whole.token}
	})
	records, _ := s.follow(s.whole)
	<-records
	s.awaitHeartbeats(s.Partitions()[0], 2)
	testenv.Equal(t, len(records), 0)
	s.awaitOpenQueries(1)
}

func TestGooglesClientResumesInsideATimestampAndAChunk(t *testing.T) {
	t.Parallel()
	for name, config := range forms {
		t.Run(name, func(t *testing.T) {
			config.Faults = streamtest.Faults{Chunks: true, Ties: true}
			s := newStage(t, config)
			want := s.read(s.whole)
			s.Intercept(func(streamtest.Query) streamtest.Fault {
				return streamtest.Fault{After: 3, Break: status.Error(codes.Unavailable, "aimed")}
			})
			testenv.Equal(t, s.read(s.whole), want)
			if queries := s.Queries(); len(queries) < 6 || !queries[5].Resumed {
				t.Errorf("it was not resumed: %+v", queries)
			}
		})
	}
}
