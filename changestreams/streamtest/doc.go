// Package streamtest is a simulated Cloud Spanner for testing change stream
// readers and pipelines. It speaks Spanner's gRPC protocol, in plain text or over TLS.
//
// It was written from documentation and from Google's emulator, not from the
// live service, and it differs from Spanner in these ways:
//
//   - There is one database with one stream. Data and schema are changed through
//     Go methods such as [Moment.Commit] and [Server.AddColumn]: there is no
//     DML, admin API or read-write transaction, and no constraint is checked.
//   - DDL takes effect at once, and makes no record. Spanner's documents say that
//     the backfill of a new column's default is streamed; its emulator streams none.
//   - Generated columns are not computed, indexes cannot be read, and row
//     deletion policies delete nothing.
//   - SQL is limited to change stream queries, SELECT 1, and simple selects
//     from some information_schema views.
//   - A stale read is refused a table or column that has since been dropped,
//     renamed or given another type. Seeded rows have always been there.
//   - Keys go to partitions by hash, not by range, and partitions change only
//     when told to.
//   - Nobody is authenticated. Database roles are enforced once [Server.CreateRole]
//     has been called, and have only the privileges that reading needs.
//   - Retention may be as short as you like, and heartbeats as short as 100 ms.
//
// A script that asks for the impossible, such as splitting a partition twice, panics.
// All methods are safe for concurrent use.
package streamtest
