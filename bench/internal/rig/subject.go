package rig

import (
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

// Program is what a subject runs.
type Program string

// The programs. Those in Go are called what their binaries are.
const (
	Ours        Program = "ours"
	OursCommand Program = "spanbeam"
	Peer        Program = "peer"
	PeerCommand Program = "spanner-change-streams-tail"
	Plain       Program = "plain"
	Loop        Program = "loop"
	Bare        Program = "bare"
	Java        Program = "java"
	// Stack is Kafka with Debezium's Spanner connector and MongoDB's sink.
	Stack Program = "stack"
)

// NeedsJava reports whether the program runs in a JVM.
func (p Program) NeedsJava() bool { return p == Java || p == Stack || p == Flink }

func (p Program) isOurs() bool    { return p == Ours || p == OursCommand }
func (p Program) isCommand() bool { return p == OursCommand || p == PeerCommand }

// Subject is a program with its job and workload.
type Subject struct {
	Program  Program
	Job      protocol.Job
	Workload workload.Spec
	// Slices is how much of a backlog it reads, out of [workload.Slices].
	Slices int
	// Lanes is for spanbeam's Read job. Zero is the default.
	Lanes int
	// Settings are further lines of spanbeam's job file.
	Settings Settings

	// SpannerDelay and MongoDelay are added to each round trip.
	SpannerDelay, MongoDelay time.Duration
	// Cap is the bytes a second that Spanner gives each query and each read.
	Cap int

	// Replay times a second pass over changes already stored.
	Replay bool
	// Idle times the job for that long after it is done, when it has nothing left to store.
	Idle time.Duration
	// WithStartUp leaves in the cost of starting and stopping.
	WithStartUp bool
}

func (subject Subject) usesMongo() bool {
	switch subject.Job {
	case protocol.Log, protocol.Mirror, protocol.Backfill, protocol.Verify, protocol.Prepare:
		return true
	default:
		return false
	}
}

// Sample is one run of a subject.
type Sample struct {
	// Changes counts rows, for a job that reads tables.
	Changes int64
	// CPU is the subject's own, and MongoCPU what mongod spent meanwhile.
	CPU, MongoCPU, Wall time.Duration
	// FirstOutput is from a command's launch to its first line.
	FirstOutput time.Duration
	// Peak is in bytes.
	Peak int64
	// Latencies are sorted. Only a live run has them.
	Latencies []time.Duration
}
