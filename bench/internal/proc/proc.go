// Package proc reads what a running process has used. It needs Linux.
package proc

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// CPU returns the user and system time of all the process's threads.
func CPU(pid int) (time.Duration, error) {
	// This is the id that clock_getcpuclockid gives: it counts nanoseconds, where /proc counts ticks.
	clock := int32(^pid<<3 | 2)
	var spent unix.Timespec
	if err := unix.ClockGettime(clock, &spent); err != nil {
		return 0, fmt.Errorf("CPU time of process %d: %w", pid, err)
	}
	return time.Duration(spent.Nano()), nil
}

// Peak returns the most memory that the process has had resident, in bytes.
// The figure in rusage will not do: it starts from the parent's.
func Peak(pid int) (int64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kilobytes int64
	if _, err := fmt.Sscan(rest, &kilobytes); err != nil {
		return 0, fmt.Errorf("peak memory of process %d: %w", pid, err)
	}
	return kilobytes << 10, nil
}

// WatchPeak is for a process that cannot tell its own peak, which is gone once it has ended.
// The function returned stops watching, and gives the last figure.
func WatchPeak(pid int) func() int64 {
	stop, last := make(chan struct{}), make(chan int64)
	go func() {
		var peak int64
		for ticks := time.Tick(20 * time.Millisecond); ; {
			if now, err := Peak(pid); err == nil {
				peak = now
			}
			select {
			case <-ticks:
			case <-stop:
				last <- peak
				return
			}
		}
	}()
	return func() int64 {
		close(stop)
		return <-last
	}
}
