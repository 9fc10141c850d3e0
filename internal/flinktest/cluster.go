//go:build linux

// Package flinktest runs a Flink cluster on loopback, with Beam's job server for it, from jars on Maven Central.
package flinktest

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

//go:embed config.yaml
var configuration string

// Options shape a cluster.
type Options struct {
	TaskManagers, Slots int
	// Quick leaves out the JVM's optimizing compiler, which costs a short run more than it saves.
	Quick bool
}

// Cluster is a JobManager, its TaskManagers and a job server, each in a JVM of its own.
type Cluster struct {
	// Endpoint is the job server's, and REST the JobManager's.
	Endpoint, REST string
	// Log has the warnings of all the JVMs, and the workers' logs.
	Log testenv.Buffer

	options               Options
	folder, jars          string
	jobManager, jobServer *child
	taskManagers          []*child
}

// Start returns a cluster that is ready for jobs. It needs Java, and the first time Maven.
func Start(ctx context.Context, options Options) (_ *Cluster, err error) {
	c := &Cluster{options: options}
	if c.jars, err = fetchJars(ctx); err != nil {
		return nil, err
	}
	if c.folder, err = os.MkdirTemp("", "spanbeam-flink-"); err != nil {
		return nil, err
	}
	if err := c.start(ctx); err != nil {
		c.Stop()
		return nil, fmt.Errorf("starting Flink: %w\n%s", err, c.Log.String())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context) error {
	ports, err := freePorts(3)
	if err != nil {
		return err
	}
	rpc, rest, jobs := ports[0], ports[1], ports[2]
	c.Endpoint, c.REST = "localhost:"+jobs, "localhost:"+rest
	settings := fmt.Sprintf("%sjobmanager.rpc.port: %s\nrest.port: %s\ntaskmanager.numberOfTaskSlots: %d\n",
		configuration, rpc, rest, c.options.Slots)
	host, err := os.Hostname()
	err = cmp.Or(err, os.WriteFile(filepath.Join(c.folder, "config.yaml"), []byte(settings), 0o600),
		os.WriteFile(filepath.Join(c.folder, "hosts"), []byte("127.0.0.1 localhost "+host+"\n"), 0o600))
	if err != nil {
		return err
	}
	c.jobManager, err = c.java("org.apache.flink.runtime.entrypoint.StandaloneSessionClusterEntrypoint",
		"--configDir", c.folder)
	if err != nil {
		return err
	}
	c.jobServer, err = c.java("org.apache.beam.runners.flink.FlinkJobServerDriver", "--job-host", "localhost",
		"--job-port", jobs, "--artifact-port", "0", "--expansion-port", "-1", "--flink-conf-dir", c.folder,
		"--flink-master", c.REST, "--artifacts-dir", filepath.Join(c.folder, "artifacts"))
	for range c.options.TaskManagers {
		err = cmp.Or(err, c.addTaskManager())
	}
	if err != nil {
		return err
	}
	return c.awaitReady(ctx)
}

func (c *Cluster) awaitReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, testenv.Patience)
	defer cancel()
	for {
		var overview struct{ TaskManagers int }
		err := c.get(ctx, "/overview", &overview)
		if err == nil && overview.TaskManagers >= c.options.TaskManagers {
			var connection net.Conn
			if connection, err = net.Dial("tcp", c.Endpoint); err == nil {
				return connection.Close()
			}
		}
		for _, jvm := range c.jvms() {
			if jvm.hasEnded() {
				return fmt.Errorf("a JVM has ended: %v", jvm.ProcessState)
			}
		}
		if retry.Sleep(ctx, 250*time.Millisecond) != nil {
			return fmt.Errorf("%d TaskManagers have joined: %w", overview.TaskManagers, cmp.Or(err, ctx.Err()))
		}
	}
}

func (c *Cluster) addTaskManager() error {
	started, err := c.java("org.apache.flink.runtime.taskexecutor.TaskManagerRunner", "--configDir", c.folder)
	if err == nil {
		c.taskManagers = append(c.taskManagers, started)
	}
	return err
}

// ReplaceTaskManager kills the oldest TaskManager, and starts another as a supervisor would.
func (c *Cluster) ReplaceTaskManager() error {
	c.taskManagers[0].kill()
	c.taskManagers = c.taskManagers[1:]
	return c.addTaskManager()
}

// java starts a JVM that has no credentials, and can resolve no name but this machine's.
func (c *Cluster) java(arguments ...string) (*child, error) {
	flags := []string{
		"-Xmx512m", "-XX:+UseSerialGC", "-cp", filepath.Join(c.jars, "*"),
		"-Duser.home=" + c.folder, "-Djava.io.tmpdir=" + c.folder, "-Djdk.net.hosts.file=" + c.folder + "/hosts",
		"-Dorg.slf4j.simpleLogger.log.org=warn", "-Dorg.slf4j.simpleLogger.showDateTime=true",
		"-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
		"-Dorg.slf4j.simpleLogger.log.org.apache.beam.runners.fnexecution.logging=info",
		"--enable-native-access=ALL-UNNAMED", "--sun-misc-unsafe-memory-access=allow",
	}
	for _, name := range []string{
		"java.lang", "java.lang.reflect", "java.net", "java.io", "java.nio", "java.text", "java.time", "java.util",
		"java.util.concurrent", "java.util.concurrent.atomic", "java.util.concurrent.locks", "sun.nio.ch",
	} {
		flags = append(flags, "--add-opens=java.base/"+name+"=ALL-UNNAMED")
	}
	if c.options.Quick {
		flags = append(flags, "-XX:TieredStopAtLevel=1")
	}
	command := exec.Command("java", append(flags, arguments...)...)
	command.Dir, command.Env = c.folder, append(os.Environ(), "NO_GCE_CHECK=true")
	return startChild(command, &c.Log)
}

func (c *Cluster) jvms() (started []*child) {
	for _, jvm := range append([]*child{c.jobServer, c.jobManager}, c.taskManagers...) {
		if jvm != nil {
			started = append(started, jvm)
		}
	}
	return started
}

// PIDs returns those of the job server, the JobManager and then the TaskManagers.
func (c *Cluster) PIDs() []int { return pidsOf(c.jvms()) }

// Stop kills the cluster, and removes its files.
func (c *Cluster) Stop() {
	for _, jvm := range c.jvms() {
		jvm.kill()
	}
	_ = os.RemoveAll(c.folder)
}

// child is a process that does not outlive this one.
type child struct {
	*exec.Cmd
	ended chan struct{}
}

func startChild(command *exec.Cmd, log io.Writer) (*child, error) {
	command.Stdout, command.Stderr, command.WaitDelay = log, log, time.Second
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := command.Start(); err != nil {
		return nil, err
	}
	c := &child{command, make(chan struct{})}
	go func() {
		defer close(c.ended)
		_ = command.Wait()
	}()
	return c, nil
}

func (c *child) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

func (c *child) kill() {
	_ = c.Process.Kill()
	<-c.ended
}

func pidsOf(children []*child) (pids []int) {
	for _, c := range children {
		if !c.hasEnded() {
			pids = append(pids, c.Process.Pid)
		}
	}
	return pids
}

func freePorts(n int) (ports []string, err error) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}
