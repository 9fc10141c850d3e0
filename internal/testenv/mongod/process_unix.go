//go:build unix

package mongod

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"syscall"
)

// watchScript waits for its standard input to close, which happens however the
// parent ends, and then removes the server and its data.
const watchScript = `read -r _; kill -KILL "$1"; sleep 1; rm -rf -- "$2"`

// startTied starts the command in a process group of its own, out of reach of
// Ctrl-C, so that neither it nor dir outlives this process. Call release once
// the command has exited.
func startTied(command *exec.Cmd, dir string) (release func(), err error) {
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := command.Start(); err != nil {
		return nil, err
	}
	watcher := exec.Command("/bin/sh", "-c", watchScript, "sh", strconv.Itoa(command.Process.Pid), dir)
	watcher.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err = watcher.StdinPipe(); err == nil {
		err = watcher.Start()
	}
	if err != nil {
		_ = command.Process.Kill()
		_ = command.Wait()
		return nil, err
	}
	return func() {
		_ = watcher.Process.Kill()
		_ = watcher.Wait()
	}, nil
}

func freeze(process *os.Process) error { return process.Signal(syscall.SIGSTOP) }
func thaw(process *os.Process) error   { return process.Signal(syscall.SIGCONT) }

func tryLock(file *os.File) (bool, error) {
	err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return false, nil
	}
	return err == nil, err
}
