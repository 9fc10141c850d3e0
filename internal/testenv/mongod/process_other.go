//go:build !unix

package mongod

import (
	"errors"
	"os"
	"os/exec"
)

var errNeedsUnix = errors.New("a throwaway MongoDB needs Linux, macOS or WSL")

func startTied(*exec.Cmd, string) (func(), error) { return nil, errNeedsUnix }
func freeze(*os.Process) error                    { return errNeedsUnix }
func thaw(*os.Process) error                      { return errNeedsUnix }
func tryLock(*os.File) (bool, error)              { return false, errNeedsUnix }
