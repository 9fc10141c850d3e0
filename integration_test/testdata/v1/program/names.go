package main

import (
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/partitions"
	"github.com/spanbeam/spanbeam/pipelines"
	"github.com/spanbeam/spanbeam/transforms"
)

// names lists the Go names that the docs mention outside their snippets.
func names(s beam.Scope, store transforms.PositionStore) []any {
	var (
		source  transforms.Source
		target  transforms.Target
		stream  = transforms.ReadChangeStream(s, source)
		written = transforms.WriteMongo(s, target, beam.PCollection{})
		change  changestreams.Change
		builder = changestreams.Build(changestreams.Insert, "table")
		ttl     documents.TTL
		config  streamtest.Config
		server  *streamtest.Server
		fault   streamtest.Fault
		faults  streamtest.Faults
	)
	return []any{
		// Transforms
		transforms.Replicate, transforms.ReadChangeStream, transforms.Changes, transforms.Resumable,
		transforms.MongoPositions, transforms.Backfill, transforms.Reshape, transforms.WriteMongo,
		transforms.WriteDocuments, transforms.OrderByKey, transforms.GroupTransactions, transforms.OrderTransactions,

		// Options
		transforms.WithStart, transforms.WithEnd, transforms.WithLanes, transforms.WithWindow, transforms.WithHeartbeat,
		transforms.WithName, transforms.WithRewind, transforms.WithAcceptGap, transforms.WithStop, transforms.WithMode,
		transforms.WithCollection, transforms.WithShape, transforms.WithExactTimestamps, transforms.WithKeyIndex,
		transforms.WithoutBackfill, transforms.WithTTL, transforms.WithTTLChange, transforms.WithReplayHorizon,
		transforms.WithMaxRate, transforms.WithStep,

		// The two ends
		source.Database, source.Stream, source.Priority, source.DatabaseRole, source.DirectedReads, source.Endpoint,
		source.Emulator, target.URI, target.Database,

		// Outputs and positions
		stream.Lanes, stream.Records, written.Done, written.DeadLetters, store.Load, store.Begin, store.Advance,

		// Changes
		changestreams.DataChangeRecord{}, change.ID, change.Scan, builder.Key, builder.Record,

		// Documents
		documents.ExpireAfter, documents.CreatedAt, documents.NotExpired, documents.RegisterExpiry,
		documents.ColumnName, ttl.WithFunc, documents.Layout{}.ExactTimestamps,

		// Other packages
		pipelines.Run, new(partitions.Lane),

		// The simulator's settings
		config.Postgres, config.Mutable, config.Stream, config.CaptureType, config.Retention, config.CreatedAt,
		config.Partitions, config.Placements, config.Tables, config.Faults, config.Seed, config.MaxCallsPerConnection,
		config.Addr, config.WireOnly, config.Wrap, config.Register,

		// Its methods
		server.Now, server.Commit, server.Split, server.Merge, server.Move, server.SplitOff, server.MoveKeys,
		server.TradeKeys, server.At(time.Time{}).Commit, server.At(time.Time{}).Split, server.Append, server.SeedRows,
		server.FillShop, server.RunShop, server.Hold, server.SetCaptureType, server.SetRetention, server.Recreate,
		server.Outage, server.DropConnections, server.DropSessions, server.Changes, server.Rows, server.Partitions,
		server.Queries, server.OpenQueries, server.Connections, server.Intercept,

		// Its aimed faults
		fault.Delay, fault.Refuse, fault.After, fault.Break, fault.EndEarly, fault.Silent, fault.WithholdChildren,
		fault.NoHeartbeats,

		// Its random faults
		faults.EmptyMessages, faults.Chunks, faults.LastFlag, faults.ResumeTokens, faults.Breaks, faults.Delays,
		faults.Restarts, faults.InvalidArgument, faults.StrictStart, faults.StrictEnd, faults.Ties,
		faults.ReorderedTies, faults.SequenceGaps, faults.QuietEnds, faults.HeartbeatAtEnd, faults.ScatteredChildren,
		faults.NullParents, faults.LateInitialStart, faults.WithheldChildren, faults.RepeatedAnnouncements,
		faults.Nulls, faults.UnknownFields, faults.UnknownRecords, faults.LooseSpelling, faults.TimeOffsets,
		faults.EarlyEnds, faults.Silences, faults.StrictHeartbeat, faults.HiddenKeys, faults.ClockSkew,
	}
}
