package streamtest

import (
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	furthestStart      = 10 * time.Minute
	furthestMutableEnd = 30 * time.Minute
	shortestHeartbeat  = 100 * time.Millisecond
	longestHeartbeat   = 5 * time.Minute
	maxReaders         = 20
)

func (s *Server) checkArguments(q Query) error {
	faults := &s.config.Faults
	now, start, end := s.clock.now(), instantOf(q.Start), q.end()
	latestStart, latestEnd := now.add(furthestStart), max(now, start).add(furthestMutableEnd)
	heartbeatFloor := shortestHeartbeat
	if faults.StrictStart {
		latestStart = now
	}
	if faults.StrictEnd {
		latestEnd = start.add(furthestMutableEnd)
	}
	if faults.StrictHeartbeat {
		heartbeatFloor = time.Second
	}
	switch {
	case start < s.earliestStart():
		return s.startTooOld()
	case start > latestStart:
		return outOfRange("Specified start_timestamp is too far in the future. The maximum is %s.", latestStart)
	case start > end:
		return invalidArgument("start_timestamp must be <= end_timestamp. Received %s and %s.", start, end)
	case s.config.Mutable && q.End.IsZero():
		return invalidArgument("end_timestamp must not be null")
	case s.config.Mutable && end > latestEnd:
		return outOfRange("Specified end_timestamp is too far in the future. The maximum is %s.", latestEnd)
	case q.Heartbeat < heartbeatFloor || q.Heartbeat > longestHeartbeat:
		return outOfRange("heartbeat_milliseconds must be within %d and %d.",
			heartbeatFloor.Milliseconds(), longestHeartbeat.Milliseconds())
	}
	return nil
}

func (q Query) end() instant {
	if q.End.IsZero() {
		return never
	}
	return instantOf(q.End)
}

func (s *Server) startTooOld() error {
	return outOfRange("Specified start_timestamp is too far in the past. The earliest read timestamp is %s.",
		s.earliestStart())
}

func checkStrongRead(selector *spannerpb.TransactionSelector) error {
	readOnly := selector.GetSingleUse().GetReadOnly()
	isStrong := readOnly.GetTimestampBound() == nil || readOnly.GetStrong()
	if selector.GetSelector() == nil || readOnly != nil && isStrong {
		return nil
	}
	return invalidArgument("Change stream queries must be strong reads in single-use transactions")
}

func (s *Server) partitionFor(q Query) (*partition, error) {
	p, start := s.stream.byToken[q.Token], instantOf(q.Start)
	switch {
	case p == nil && s.stream.issued(q.Token), p != nil && p.end < s.earliestStart():
		return nil, outOfRange("The specified partition is no longer valid: it is older than the retention period.")
	case p == nil || p.placement != q.Placement:
		return nil, invalidArgument("Specified partition_token is invalid: %q", q.Token)
	case start < p.start || start > p.end:
		code := codes.OutOfRange
		if s.config.Faults.InvalidArgument {
			code = codes.InvalidArgument
		}
		return nil, status.Errorf(code, "Specified start_timestamp is invalid for the partition. Received: %s.", start)
	case len(p.readers) >= maxReaders:
		return nil, status.Errorf(codes.ResourceExhausted, "A partition allows %d concurrent queries.", maxReaders)
	}
	return p, nil
}

func outOfRange(format string, args ...any) error {
	return status.Errorf(codes.OutOfRange, format, args...)
}

func invalidArgument(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}
