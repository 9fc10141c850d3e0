package rig

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/proc"
	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

var (
	// The last two flags leave the JVM no way to resolve any name but localhost.
	javaFlags = []string{
		"-Xmx256m", "-XX:+UseSerialGC", "-Djdk.net.hosts.file=java/hosts",
		"-Dio.grpc.internal.DnsNameResolverProvider.enable_jndi=false",
	}
	warmUpLoad = workload.Spec{Partitions: 4, Columns: 10, RowsPerRecord: 1, RecordsPerTransaction: 1, Changes: 200_000}
	javaWarmUp = Subject{Program: Java, Job: protocol.DAO, Workload: warmUpLoad, Slices: workload.Slices}
)

// jvm does one task after another, so that it warms up only once.
type jvm struct{ *process }

func (r *Rig) startJava(ctx context.Context) error {
	classPath, err := buildJava(ctx)
	if err != nil {
		return err
	}
	// Each task names its own server. The variable only keeps the client on loopback.
	p, err := start(context.WithoutCancel(ctx), "127.0.0.1", "java", append(javaFlags, "-cp", classPath, "Peer")...)
	if err != nil {
		return err
	}
	r.java = &jvm{p}
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	if _, err := r.once(ctx, javaWarmUp, ""); err != nil {
		return fmt.Errorf("warming up: %w", err)
	}
	return nil
}

func buildJava(ctx context.Context) (classPath string, err error) {
	classes, err := filepath.Abs(binary("java"))
	if err != nil {
		return "", err
	}
	list := filepath.Join(classes, "classpath")
	err = runTool(ctx, "mvn", "-B", "-q", "-f", "java/pom.xml",
		"dependency:build-classpath", "-Dmdep.outputFile="+list)
	if err != nil {
		return "", err
	}
	jars, err := os.ReadFile(list)
	if err != nil {
		return "", err
	}
	classPath = classes + string(filepath.ListSeparator) + string(jars)
	return classPath, runTool(ctx, "javac", "-proc:none", "-Xprefer:source", "-cp", classPath,
		"-d", classes, "-sourcepath", "java", "java/Peer.java")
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
