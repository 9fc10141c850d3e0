package rig

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/proc"
	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

// jvm does one task after another, so that it warms up only once.
type jvm struct{ *process }

func (r *Rig) startJava(ctx context.Context) error {
	jars, err := classPath(ctx, "java/pom.xml")
	if err != nil {
		return err
	}
	classes := binary(Java)
	jars = classes + string(filepath.ListSeparator) + jars
	err = runTool(ctx, javaTool("javac"), "--release", "25", "-proc:none", "-Xprefer:source", "-cp", jars,
		"-d", classes, "-sourcepath", "java", "java/Peer.java")
	if err != nil {
		return err
	}
	// Each task names its own server. The variable only keeps the client on loopback.
	p, err := r.startJVM(ctx, "127.0.0.1",
		"-Xmx256m", "-XX:+UseSerialGC", "-XX:+UseCompactObjectHeaders", "-cp", jars, "Peer")
	if err != nil {
		return err
	}
	r.java = &jvm{p}
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	load := workload.Spec{Partitions: 4, Columns: 10, RowsPerRecord: 1, RecordsPerTransaction: 1, Changes: r.warmUp}
	warmUp := Subject{Program: Java, Job: protocol.DAO, Workload: load, Slices: workload.Slices}
	if _, err := r.once(ctx, warmUp, ""); err != nil {
		return fmt.Errorf("warming up: %w", err)
	}
	return nil
}

func (j *jvm) launch(ctx context.Context, task protocol.Task) (running, error) {
	began := time.Now()
	before, err := proc.CPU(j.pid())
	if err == nil {
		err = cmp.Or(j.command.Process.Signal(syscall.SIGCONT), json.NewEncoder(j.input).Encode(task))
	}
	return running{j.process, func() (o outcome, err error) {
		// Frozen between tasks, its compiler and leftover threads cannot disturb other subjects.
		defer func() { _ = j.command.Process.Signal(syscall.SIGSTOP) }()
		if o.Result, err = receive[protocol.Result](ctx, j.process); err != nil {
			return o, err
		}
		after, err := proc.CPU(j.pid())
		if err != nil {
			return o, err
		}
		o.cpu, o.wall = after-before, time.Since(began)
		o.Peak, err = proc.Peak(j.pid())
		return o, err
	}}, err
}
