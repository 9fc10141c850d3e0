package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// patience ends a script that would otherwise hang.
const patience = time.Minute

// process is a running program, whose output goes to files.
type process struct {
	command        *exec.Cmd
	stdout, stderr string
	ended          chan struct{}
}

// launch runs spanbeam, or with a first argument of "offline" its variant that only translates for Dataflow.
func (s *script) launch(args []string, stdout, stderr string) *process {
	program := "spanbeam"
	if len(args) > 0 && args[0] == "offline" {
		program, args = args[0], args[1:]
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	p := &process{
		command: exec.CommandContext(ctx, program, s.expand(args)...), stdout: stdout, stderr: stderr,
		ended: make(chan struct{}),
	}
	p.command.Dir, p.command.Env = s.MkAbs("."), s.environment()
	for name, stream := range map[string]*io.Writer{stdout: &p.command.Stdout, stderr: &p.command.Stderr} {
		file, err := os.Create(s.MkAbs(name))
		s.Check(err)
		defer file.Close()
		*stream = file
	}
	s.Defer(cancel)
	s.Check(p.command.Start())
	go func() {
		_ = p.command.Wait()
		close(p.ended)
	}()
	s.Defer(func() { cancel(); <-p.ended })
	return p
}

func (s *script) environment() []string {
	return slices.Concat(s.env, []string{
		"SECRET_URI=" + s.Getenv("SECRET_URI"), "SPANNER_EMULATOR_HOST=" + s.Getenv("SPANNER_EMULATOR_HOST"),
	})
}

// finish makes a process's output the script's, and checks what holds for every run.
func (s *script) finish(p *process, status string) (stdout, stderr string) {
	<-p.ended
	stdout, stderr = s.ReadFile(p.stdout), s.ReadFile(p.stderr)
	fmt.Fprint(s.Stdout(), stdout)
	fmt.Fprint(s.Stderr(), stderr)
	if got := strconv.Itoa(p.command.ProcessState.ExitCode()); got != status {
		s.Fatalf("exit status %s, want %s", got, status)
	}
	if strings.Contains(strings.ToUpper(stdout+stderr), password) || strings.Contains(stderr, "goroutine ") {
		s.Fatalf("the output holds a password or a stack trace")
	}
	return stdout, stderr
}

// exits STATUS ARGS... runs the program to its end.
func (s *script) exits(args []string) { s.finish(s.launch(args[1:], ".out", ".err"), args[0]) }

// refused STATUS PATTERN ARGS... is exits for a run whose whole output is one short line of error.
func (s *script) refused(args []string) {
	stdout, stderr := s.finish(s.launch(args[2:], ".out", ".err"), args[0])
	if stdout != "" || !regexp.MustCompile(`^spanbeam: .{1,400}\n$`).MatchString(stderr) ||
		!regexp.MustCompile(args[1]).MatchString(stderr) {
		s.Fatalf("want one line that matches %#q", args[1])
	}
}

// until PATTERN ARGS... repeats a run until its standard output matches.
func (s *script) until(args []string) {
	var p *process
	s.poll(args[0], func() string {
		p = s.launch(args[1:], ".out", ".err")
		<-p.ended
		return s.ReadFile(p.stdout)
	})
	s.finish(p, "0")
}

func (s *script) poll(pattern string, look func() string) {
	wanted := regexp.MustCompile("(?m)" + pattern)
	for deadline := time.Now().Add(patience); ; time.Sleep(150 * time.Millisecond) {
		text := look()
		if wanted.MatchString(text) {
			return
		}
		if s.running != nil {
			select {
			case <-s.running.ended:
				s.Fatalf("the program ended before %#q matched:\n%s\n%s", pattern, text, s.ReadFile(s.running.stderr))
			default:
			}
		}
		if time.Now().After(deadline) {
			s.Fatalf("%#q never matched:\n%s", pattern, text)
		}
	}
}

// start ARGS... runs the program in the background, with its output in the files "out" and "log".
func (s *script) start(args []string) { s.running = s.launch(args, "out", "log") }

// await FILE PATTERN waits for a match.
func (s *script) await(args []string) { s.poll(args[1], func() string { return s.ReadFile(args[0]) }) }

// signal INT|TERM... signals the background program.
func (s *script) signal(names []string) {
	for _, name := range names {
		s.Check(s.running.command.Process.Signal(map[string]syscall.Signal{"INT": syscall.SIGINT,
			"TERM": syscall.SIGTERM}[name]))
	}
}

// ends STATUS waits for the background program.
func (s *script) ends(args []string) {
	s.finish(s.running, args[0])
	s.running = nil
}

// get PATH PATTERN prints the status and the page of the background program's server, once they match.
func (s *script) get(args []string) {
	const announced = `http://127\.0\.0\.1:\d+`
	s.await([]string{"log", announced})
	var page string
	s.poll(args[1], func() string {
		response, err := http.Get(regexp.MustCompile(announced).FindString(s.ReadFile("log")) + args[0])
		s.Check(err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		s.Check(err)
		page = response.Status + "\n" + string(body)
		return page
	})
	fmt.Fprint(s.Stdout(), page)
}
