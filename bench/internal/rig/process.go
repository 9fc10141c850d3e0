package rig

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

const errorTail = 2000

// stayLocal keeps Google's clients from looking for credentials, metrics or a metadata server.
var stayLocal = []string{
	"GOOGLE_SPANNER_ENABLE_DIRECT_ACCESS=false", "GOOGLE_SPANNER_EXPERIMENTAL_LOCATION_API=false",
	"SPANNER_DISABLE_BUILTIN_METRICS=true", "SPANNER_DISABLE_DIRECT_ACCESS_GRPC_BUILTIN_METRICS=true",
	"NO_GCE_CHECK=true", "GOOGLE_CLOUD_PROJECT=test",
	"GOOGLE_APPLICATION_CREDENTIALS=", "CLOUDSDK_CONFIG=" + os.DevNull,
}

// process is a child that does not outlive the harness.
type process struct {
	command *exec.Cmd
	input   io.Writer
	output  *bufio.Reader
	stderr  bytes.Buffer
	// wait returns once the process has ended, with the last of its standard error if it failed.
	wait func() error
}

func binary[T ~string](name T) string { return filepath.Join(buildDir, string(name)) }

// start runs a program. Spanner is the simulator's address, if the program has one.
func start(ctx context.Context, spanner, path string, arguments ...string) (*process, error) {
	p := &process{command: exec.CommandContext(ctx, path, arguments...)}
	p.command.Env = append(append(os.Environ(), stayLocal...),
		"SPANNER_EMULATOR_HOST="+spanner, maskKeyVariable+"="+workload.MaskKey)
	p.command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	p.command.Stderr = &p.stderr
	output, err := p.command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	p.output = bufio.NewReaderSize(output, 1<<16)
	if p.input, err = p.command.StdinPipe(); err != nil {
		return nil, err
	}
	p.wait = sync.OnceValue(func() error {
		if err := p.command.Wait(); err != nil {
			said := bytes.TrimSpace(p.stderr.Bytes())
			return fmt.Errorf("%s: %w: %s", filepath.Base(path), err, said[max(len(said)-errorTail, 0):])
		}
		return nil
	})
	return p, p.command.Start()
}

func (p *process) pid() int { return p.command.Process.Pid }

func (p *process) stop() {
	_ = p.command.Process.Kill()
	_ = p.wait()
}

// receive reads a line of JSON. It ends the process if ctx ends first.
func receive[T any](ctx context.Context, p *process) (message T, err error) {
	defer context.AfterFunc(ctx, p.stop)()
	line, err := p.output.ReadBytes('\n')
	if err != nil {
		if ended := p.wait(); ended != nil {
			err = ended
		}
		return message, err
	}
	err = json.Unmarshal(line, &message)
	return message, err
}
