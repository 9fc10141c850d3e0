package streamtest

import (
	"context"
	"encoding/binary"

	"github.com/spanbeam/spanbeam/internal/retry"
)

const constantToken = "constant"

// deliver sends the batch, up to the record at which the query's fault interrupts it.
func (r *reader) deliver(ctx context.Context) (interrupted bool, err error) {
	batch, faults := r.batch, &r.server.config.Faults
	if r.fault.interrupts() && r.sent+len(batch) >= r.fault.After {
		batch, interrupted = batch[:max(r.fault.After-r.sent, 0)], true
	}
	for _, record := range batch {
		if r.unknownRecord != nil && r.random.oneIn(16) {
			if err := r.sender.add(r.unknownRecord); err != nil {
				return false, err
			}
		}
		if err := r.sender.add(record.wire); err != nil {
			return false, err
		}
		r.sender.token = r.appendResumeToken(r.sender.token[:0], record.after)
	}
	r.sent += len(batch)
	if err := r.sender.flush(); err != nil {
		return false, err
	}
	switch {
	case interrupted:
		return true, r.interrupt(ctx, r.batch[len(batch):])
	case len(batch) > 0 && faults.Restarts && r.random.oneIn(50):
		r.server.restartIfDue()
	case len(batch) > 0 && faults.Delays && r.random.oneIn(50):
		return false, retry.Sleep(ctx, r.random.duration(longestDelay))
	}
	return false, nil
}

func (r *reader) interrupt(ctx context.Context, unsent []outgoing) error {
	switch {
	case r.fault.Break != nil:
		if len(unsent) > 0 && r.server.config.Faults.Chunks {
			r.sender.sendStartOf(unsent[0].wire)
		}
		return r.fault.Break
	case r.fault.EndEarly:
		return r.sender.finish()
	default:
		<-ctx.Done()
		return context.Cause(ctx)
	}
}

func (r *reader) appendResumeToken(token []byte, after position) []byte {
	switch r.server.config.Faults.ResumeTokens {
	case NoTokens:
		return token
	case ConstantTokens:
		return append(token, constantToken...)
	case SparseTokens:
		if r.random.oneIn(2) {
			return token
		}
	}
	for _, number := range [...]uint64{uint64(after.at), uint64(after.count), uint64(r.reverseBefore)} {
		token = binary.BigEndian.AppendUint64(token, number)
	}
	return token
}

func (r *reader) resume(token []byte) error {
	var numbers [3]int64
	n, err := binary.Decode(token, binary.BigEndian, &numbers)
	if err != nil || n != len(token) || numbers[1] < 0 || instant(numbers[0]) < r.cursor.at {
		return invalidArgument("The resume token is not one of this query's")
	}
	r.cursor, r.reverseBefore = position{instant(numbers[0]), int(numbers[1])}, instant(numbers[2])
	return nil
}
