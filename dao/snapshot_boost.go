package dao

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/spanbeam/spanbeam/changestreams"
)

// ErrSnapshotGone means that a [BoostedRead] cannot go on, since Spanner no longer has its snapshot or its session.
var ErrSnapshotGone = errors.New("the snapshot can no longer be read")

// BoostedRead reads a key range with Data Boost: all as of one instant, in no order, and with no way to resume in
// another process. It is for one goroutine.
type BoostedRead struct {
	table   changestreams.Table
	keys    KeyRange
	request *spannerpb.ReadRequest
	// endSession is set while the read has one.
	endSession func()
	// readTime is zero until the snapshot is begun. Partitions are those that are left, the first perhaps being read.
	readTime   time.Time
	partitions []*spannerpb.Partition
	values     *valueStream
	end        func()
	cancel     context.CancelCauseFunc
}

// NewBoostedRead makes no request. The range's Limit is ignored, and its StaleSince is the very time of the snapshot.
// The result must be closed.
func NewBoostedRead(table changestreams.Table, keys KeyRange) *BoostedRead {
	return &BoostedRead{table: table, keys: keys}
}

// ReadTime returns the time of the snapshot, or zero before the first page.
func (r *BoostedRead) ReadTime() time.Time { return r.readTime }

// Close ends the read.
func (r *BoostedRead) Close() {
	if r.endPartition(); r.endSession != nil {
		go r.endSession()
		r.endSession = nil
	}
}

func (r *BoostedRead) endPartition() {
	if r.values != nil {
		r.end()
		r.cancel(nil)
		r.values = nil
	}
}

// ReadBoosted returns the read's next page, of about maxBytes. After a transient error it can be called again, and may
// then repeat rows. Otherwise it fails like [ChangeStreamDao.ReadRange], or with [ErrSnapshotGone].
func (d *ChangeStreamDao) ReadBoosted(ctx context.Context, r *BoostedRead, maxBytes int) (Page, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, pageTimeout, errNoAnswer)
	defer cancel()
	if r.readTime.IsZero() {
		if err := d.partition(ctx, r); err != nil {
			r.Close()
			return Page{}, d.boostFailed(r.table, err)
		}
	}
	if len(r.partitions) == 0 {
		return Page{ReadTime: r.readTime, Last: true}, nil
	}
	answer, err := d.readPartition(ctx, r, maxBytes)
	if err != nil || answer.bytes < maxBytes {
		r.endPartition()
	}
	isTooOld := status.Code(err) == codes.FailedPrecondition && !errors.Is(err, ErrSchemaChanged)
	switch {
	case isTooOld || errors.Is(err, errSessionGone):
		return Page{}, fmt.Errorf("reading table %s: %w: %s", r.table.Name, ErrSnapshotGone, err.Error())
	case err != nil:
		return Page{}, d.boostFailed(r.table, err)
	case answer.bytes < maxBytes:
		r.partitions = r.partitions[1:]
	}
	return d.pageOf(r.table, answer, len(r.partitions) == 0), nil
}

func (d *ChangeStreamDao) boostFailed(table changestreams.Table, err error) error {
	if errors.Is(err, ErrDenied) {
		return fmt.Errorf("reading table %s with Data Boost, which needs the permission "+
			"spanner.databases.useDataBoost of roles/spanner.databaseReaderWithDataBoost: %w", table.Name, err)
	}
	return d.readFailed(table, err)
}

// partition begins the snapshot, and has Spanner cut the range up.
func (d *ChangeStreamDao) partition(ctx context.Context, r *BoostedRead) error {
	keys, err := r.keys.keySet(r.table)
	if err != nil {
		return err
	}
	c, err := d.connections.begin(ctx)
	if err != nil {
		return err
	}
	defer c.end()
	var trailer metadata.MD
	options := []gax.CallOption{gax.WithRetry(nil), gax.WithGRPCOptions(grpc.Trailer(&trailer))}
	// Partitions last only until their session begins another transaction, so the shared one will not do.
	session, err := c.client.CreateSession(c.ctx, &spannerpb.CreateSessionRequest{
		Database: d.config.Database, Session: &spannerpb.Session{CreatorRole: d.config.DatabaseRole},
	}, options...)
	if err != nil {
		return d.connections.failed(c, err, trailer)
	}
	r.endSession = func() {
		ctx, cancel := context.WithTimeout(d.connections.withHeader(context.Background()), catalogTimeout)
		defer cancel()
		// Spanner removes a session that is left behind within an hour.
		_ = c.client.DeleteSession(ctx, &spannerpb.DeleteSessionRequest{Name: session.GetName()}, gax.WithRetry(nil))
	}
	snapshot, err := c.client.BeginTransaction(c.ctx, &spannerpb.BeginTransactionRequest{
		Session: session.GetName(), Options: readAt(r.keys.StaleSince).GetSingleUse(),
	}, options...)
	if err != nil {
		return d.connections.failed(c, err, trailer)
	} else if snapshot.GetReadTimestamp() == nil {
		return errNoReadTimestamp
	}
	// Spanner takes a partition's token only with the very request that it was made for.
	r.request = &spannerpb.ReadRequest{
		Session: session.GetName(), Table: r.table.Name, Columns: columnNames(r.table), KeySet: keys,
		DataBoostEnabled: true, RequestOptions: d.lowPriority("snapshot"),
		Transaction: &spannerpb.TransactionSelector{Selector: &spannerpb.TransactionSelector_Id{Id: snapshot.GetId()}},
	}
	parts, err := c.client.PartitionRead(c.ctx, &spannerpb.PartitionReadRequest{
		Session: session.GetName(), Transaction: r.request.Transaction, Table: r.table.Name, Columns: r.request.Columns,
		KeySet: keys,
	}, options...)
	if err != nil {
		return d.connections.failed(c, err, trailer)
	}
	r.readTime, r.partitions = timeOf(snapshot.GetReadTimestamp()), parts.GetPartitions()
	return nil
}

// readPartition reads on in the first partition. Its request outlives ctx, unless that ends meanwhile.
func (d *ChangeStreamDao) readPartition(ctx context.Context, r *BoostedRead, maxBytes int) (result, error) {
	lasting := context.WithoutCancel(ctx)
	if r.values == nil {
		lasting, r.cancel = context.WithCancelCause(lasting)
	}
	cancel := r.cancel
	defer context.AfterFunc(ctx, func() { cancel(context.Cause(ctx)) })()
	if r.values == nil {
		request := proto.CloneOf(r.request)
		request.PartitionToken = r.partitions[0].GetPartitionToken()
		values, err := d.startCall(lasting, func(c call) (grpc.ClientStream, error) {
			return c.client.StreamingRead(c.ctx, request, rawResponses)
		})
		if err != nil {
			cancel(nil)
			return result{}, err
		}
		// readRows would end the call with the page.
		r.values, r.end, values.end = values, values.end, func() {}
	}
	answer, err := r.values.readRows(maxBytes)
	answer.readTime = r.readTime
	if err == nil && len(answer.rows) == 0 {
		return answer, nil
	}
	return answer, cmp.Or(err, checkAnswer(r.table, answer))
}
