package streamtest

import (
	"fmt"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// readOnly is a read-only transaction. All that it is lies in its id, so the server keeps nothing.
type readOnly struct {
	at instant
	// exact says that the client chose the timestamp, or began the transaction earlier.
	exact bool
	// description is what a result says of its transaction, if anything.
	description *spannerpb.Transaction
}

const transactionID = "read-only %d"

func (s *Server) transaction(selector *spannerpb.TransactionSelector) (readOnly, error) {
	var tx readOnly
	if _, err := fmt.Sscanf(string(selector.GetId()), transactionID, &tx.at); err == nil {
		tx.exact = true
		return tx, nil
	}
	options, begins := selector.GetSingleUse(), selector.GetBegin() != nil
	if begins {
		options = selector.GetBegin()
	}
	now, bound := s.clock.read(), options.GetReadOnly()
	switch {
	case options != nil && bound == nil:
		return tx, status.Error(codes.Unimplemented, "The simulator has only read-only transactions")
	case bound.GetReadTimestamp() != nil:
		tx = readOnly{at: instantOf(bound.GetReadTimestamp().AsTime()), exact: true}
	case bound.GetExactStaleness() != nil:
		tx = readOnly{at: now.add(-bound.GetExactStaleness().AsDuration()), exact: true}
	case bound.GetMinReadTimestamp() != nil && s.config.Faults.LaggingReplica:
		tx = readOnly{at: max(instantOf(bound.GetMinReadTimestamp().AsTime()), s.oldestVersion()), exact: true}
	default:
		tx = readOnly{at: now}
	}
	if tx.at > now {
		return tx, status.Error(codes.Unimplemented, "The simulator does not wait for a read timestamp in the future")
	}
	if begins || bound.GetReturnReadTimestamp() {
		tx.description = &spannerpb.Transaction{ReadTimestamp: timestamppb.New(tx.at.time())}
	}
	if begins {
		tx.description.Id = fmt.Appendf(nil, transactionID, tx.at)
	}
	return tx, nil
}
