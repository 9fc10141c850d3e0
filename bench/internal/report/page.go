package report

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strings"
	"syscall"
)

const (
	beginMarker = "<!-- figures: begin -->\n"
	endMarker   = "<!-- figures: end -->\n"
)

// Rewrite replaces what lies between the markers of a page.
func Rewrite(path, figures string) error {
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), beginMarker)
	_, after, found := strings.Cut(rest, endMarker)
	if !found {
		return fmt.Errorf("%s lacks the lines %q and %q", path, beginMarker, endMarker)
	}
	return os.WriteFile(path, []byte(before+beginMarker+figures+endMarker+after), 0o644)
}

var processorName = regexp.MustCompile(`model name\s*: (.*)`)

// Machine describes the hardware and the Go version.
func Machine() string {
	processor := runtime.GOARCH
	details, _ := os.ReadFile("/proc/cpuinfo")
	if found := processorName.FindSubmatch(details); found != nil {
		processor = string(found[1])
	}
	var system syscall.Sysinfo_t
	_ = syscall.Sysinfo(&system)
	gibibytes := float64(system.Totalram) * float64(system.Unit) / (1 << 30)
	return fmt.Sprintf("%d cores (%s), %.0f GiB, Linux, Go %s",
		runtime.NumCPU(), processor, gibibytes, strings.TrimPrefix(runtime.Version(), "go"))
}
