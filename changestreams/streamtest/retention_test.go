package streamtest_test

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestRetentionDropsHistory(t *testing.T) {
	t.Parallel()
	s := start(t, streamtest.Config{})
	old, began := s.Partitions()[0], ago(30*time.Minute)
	s.At(began).Commit(insert(1))
	p := s.At(ago(25 * time.Minute)).Move(old)
	s.At(ago(20 * time.Minute)).Commit(insert(2))
	s.Commit(insert(3))
	s.Hold(p)
	records, midQuery := s.follow(span{token: p, start: ago(21 * time.Minute)})
	s.awaitOpenQueries(1)
	s.SetRetention(time.Minute)
	<-records
	wantStatus(t, *midQuery, codes.OutOfRange, "too far in the past")
	_, err := s.try(span{token: old, start: s.Now()})
	wantStatus(t, err, codes.OutOfRange, "partition is no longer valid")
	testenv.Equal(t, s.selectAll("SELECT option_value FROM information_schema.change_stream_options"), []string{"60s"})
	testenv.Equal(t, len(s.Changes()), 1)
	s.SetRetention(time.Hour)
	_, err = s.try(span{start: began})
	wantStatus(t, err, codes.OutOfRange, "too far in the past")
	s.SetRetention(500 * time.Millisecond)
	testenv.Eventually(t, "all history to expire", func() error {
		changes, queries := len(s.Changes()), len(s.Queries())
		return testenv.Unless(changes+queries == 0, "%d changes and %d queries are left", changes, queries)
	})
	testenv.Equal(t, len(s.Rows("t")), 3)
}

func TestRecreateRefusesTheOldStream(t *testing.T) {
	s := start(t, streamtest.Config{})
	p, at := s.Partitions()[0], s.Commit(insert(1))
	records, midQuery := s.follow(span{token: p, start: at})
	<-records
	s.Recreate()
	<-records
	wantStatus(t, *midQuery, codes.NotFound, "Change Stream not found")
	_, err := s.try(span{start: at})
	wantStatus(t, err, codes.OutOfRange, "too far in the past")
	_, err = s.try(span{token: p, start: s.Now()})
	wantStatus(t, err, codes.InvalidArgument, "partition_token is invalid")
	testenv.Equal(t, kinds(s.readAll(s.Now(), s.Commit(insert(2)))), "data")
}
