// Package dao queries a Cloud Spanner change stream, in either dialect and
// either partition mode, and reads the tables that it watches.
//
// Records are decoded straight from the bytes that arrive. Their strings point
// into those bytes, so keeping one record keeps its whole message: clone what
// you keep for long.
//
// A record, or a value in a table, may be 1 GiB on the wire. The protocol's lists
// may nest 32 deep, and JSON text 10,000 deep. Anything past that is an error.
//
// This package reads one partition at a time, and retries only its queries of the
// catalog and the clock. To read a whole stream, use transforms.ReadChangeStream.
package dao
