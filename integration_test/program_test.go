package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

// process is a program that a test has started.
type process struct {
	t              *testing.T
	command        *exec.Cmd
	stdout, stderr testenv.Buffer
	ended          chan struct{}
}

func startCommand(t *testing.T, command *exec.Cmd) *process {
	p := &process{t: t, command: command, ended: make(chan struct{})}
	command.Stderr = &p.stderr
	if command.Stdout == nil {
		command.Stdout = &p.stdout
	}
	command.WaitDelay = time.Second
	testenv.Check(t, command.Start())
	go func() {
		defer close(p.ended)
		_ = command.Wait()
	}()
	t.Cleanup(func() {
		if p.running() {
			logFailure(t, command.Args, &p.stderr)
		}
		p.kill()
	})
	return p
}

func startProgram(t *testing.T, verb string, flags ...[]string) *process {
	return startCommand(t, exec.Command(program, append([]string{verb}, slices.Concat(flags...)...)...))
}

func (p *process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

func (p *process) kill() {
	_ = p.command.Process.Kill()
	<-p.ended
}

func (p *process) signal(s syscall.Signal) *process {
	testenv.Check(p.t, p.command.Process.Signal(s))
	return p
}

// wait returns the exit status.
func (p *process) wait() int {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(testenv.Patience):
		p.t.Fatalf("%v did not end", p.command.Args)
	}
	return p.command.ProcessState.ExitCode()
}

// exits waits for the process, and fails the test on any other status.
func (p *process) exits(status int) *process {
	p.t.Helper()
	got := p.wait()
	if got != status {
		p.t.Fatalf("%v exited with %d, want %d:\n%s%s",
			p.command.Args, got, status, ending(&p.stdout), ending(&p.stderr))
	}
	return p
}

// lines returns what the process has printed on standard output.
func (p *process) lines() []string {
	return strings.FieldsFunc(p.stdout.String(), func(r rune) bool { return r == '\n' })
}

// await waits for something that must happen while the process runs.
func (p *process) await(what string, lacking func() error) {
	p.t.Helper()
	testenv.Eventually(p.t, what, func() error {
		if !p.running() {
			p.t.Fatalf("%v ended before %s (%v):\n%s", p.command.Args, what, lacking(), ending(&p.stderr))
		}
		return lacking()
	})
}

// says is a condition: that the process has logged the text.
func (p *process) says(text string) func() error {
	return func() error {
		return testenv.Unless(strings.Contains(p.stderr.String(), text), "its log lacks %q", text)
	}
}

// watchMemory returns a function that gives the process's peak resident bytes, as last seen. The figure in its exit
// status would count the test's own, from before the exec.
func (p *process) watchMemory() (peak func() int64) {
	var seen atomic.Int64
	inBackground(p.t, func(ctx context.Context) {
		for ; ctx.Err() == nil && p.running(); time.Sleep(10 * time.Millisecond) {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.command.Process.Pid))
			if found := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status); found != nil {
				seen.Store(testenv.Must(strconv.ParseInt(string(found[1]), 10, 64)) << 10)
			}
		}
	})
	return seen.Load
}
