package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/template"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/proc"
)

// stackDir has the stack's pom and settings.
const stackDir = "stack"

// clusterID is any 16 bytes in base64.
const clusterID = "c3BhbmJlYW0tYmVuY2htaw"

var (
	brokerFlags = []string{"-Xmx256m"}
	workerFlags = []string{"-Xms1g", "-Xmx1g", "-Xmn640m", "-XX:+UseParallelGC"}
)

// stackSettings fill in the files of stackDir.
type stackSettings struct {
	Dir                        string
	Broker, Controller, Worker string

	Spanner, Project, Instance, Database, Stream, Start string
	Tables                                              []string
	MongoURI, MongoDB, LogCollection, Key               string
}

func (s stackSettings) render(file string) (string, error) {
	settings, err := template.ParseFiles(filepath.Join(stackDir, file))
	if err != nil {
		return "", err
	}
	var text strings.Builder
	err = settings.Execute(&text, s)
	return text.String(), err
}

func (s stackSettings) write(file string) (path string, err error) {
	text, err := s.render(file)
	if err != nil {
		return "", err
	}
	path = filepath.Join(s.Dir, file)
	return path, os.WriteFile(path, []byte(text), 0o600)
}

// kafka is a broker and a Connect worker, each in its own JVM.
type kafka struct {
	stackSettings
	jvms []*process
}

// startKafka returns once the worker takes connectors. Stop k even if that fails.
func (r *Rig) startKafka(ctx context.Context, k *kafka) error {
	jars, err := classPath(ctx, filepath.Join(stackDir, "pom.xml"))
	if err != nil {
		return err
	}
	if k.Dir, err = os.MkdirTemp(r.dir, "kafka-"); err != nil {
		return err
	}
	if err := takeFreeAddrs(&k.Broker, &k.Controller, &k.Worker); err != nil {
		return err
	}
	brokerFile, brokerErr := k.write("broker.properties")
	workerFile, workerErr := k.write("worker.properties")
	if err := cmp.Or(brokerErr, workerErr); err != nil {
		return err
	}
	// The directory is on the class path for its log4j2.properties, and for the manifest that the sink's jar lacks.
	common := []string{"-cp", stackDir + "/classes" + string(filepath.ListSeparator) + jars}
	java := func(flags []string, arguments ...string) (*process, error) {
		return r.startJVM(ctx, k.Spanner, slices.Concat(flags, common, arguments)...)
	}
	format, err := java(nil, "kafka.tools.StorageTool", "format", "--cluster-id", clusterID, "--config", brokerFile)
	if err != nil {
		return err
	}
	if err := format.wait(); err != nil {
		return err
	}
	broker, err := java(brokerFlags, "kafka.Kafka", brokerFile)
	if err != nil {
		return err
	}
	k.jvms = append(k.jvms, broker)
	worker, err := java(workerFlags, "org.apache.kafka.connect.cli.ConnectDistributed", workerFile)
	if err != nil {
		return err
	}
	k.jvms = append(k.jvms, worker)
	return k.awaitWorker(ctx)
}

func takeFreeAddrs(addrs ...*string) error {
	for _, addr := range addrs {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		defer listener.Close()
		*addr = listener.Addr().String()
	}
	return nil
}

// usage sums the JVMs' CPU time and peak memory. It fails if one has ended.
func (k *kafka) usage() (cpu time.Duration, peak int64, err error) {
	for _, p := range k.jvms {
		spent, cpuErr := proc.CPU(p.pid())
		bytes, peakErr := proc.Peak(p.pid())
		if err := cmp.Or(cpuErr, peakErr); err != nil {
			p.stop()
			return 0, 0, errors.Join(fmt.Errorf("a JVM has ended: %w", err), p.wait())
		}
		cpu, peak = cpu+spent, peak+bytes
	}
	return cpu, peak, nil
}

func (k *kafka) stop() {
	for _, p := range k.jvms {
		p.stop()
	}
	_ = os.RemoveAll(k.Dir)
}
