// Package partitions decides which partition of a change stream is read from
// where, with no state outside the reader.
//
// Time is cut into windows. At each window's start a [Lane] asks Spanner for the
// live partitions, takes its share, and follows them and their descendants to
// the window's end. Under [Plan.Rotate] the shares move on with each window, so
// several lanes read one partition's backlog at once. Lanes never talk to each
// other, and one timestamp is enough to resume.
//
// A Lane is a state machine with no I/O and no clock. A [Reader] runs the
// queries that it asks for. Most users want transforms.ReadChangeStream instead.
package partitions
