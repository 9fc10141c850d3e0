package mongod

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

const condaPackage = "mongodb=8.0"

var errNoInstaller = errors.New("no mongod found: put MongoDB 8.0's mongod on PATH, " +
	"or install micromamba, mamba or conda so that it can be fetched from conda-forge")

// Find returns the path of a mongod: the one on PATH, else the one in the
// user's cache folder, which it installs from conda-forge if need be.
// Progress may be nil.
func Find(ctx context.Context, progress io.Writer) (string, error) {
	if path, err := exec.LookPath("mongod"); err == nil {
		return path, nil
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("no mongod on PATH, and no folder to install one in: %w", err)
	}
	prefix := installation(filepath.Join(cache, "spanbeam", "mongodb"))
	if !prefix.complete() {
		if err := prefix.install(ctx, progress); err != nil {
			return "", err
		}
	}
	return prefix.binary(), nil
}

// installation is a conda prefix. Conda writes the prefix into the files that
// it installs, so it cannot be built elsewhere and renamed: a marker beside it
// says that it is unfinished.
type installation string

func (i installation) binary() string { return filepath.Join(string(i), "bin", "mongod") }
func (i installation) marker() string { return string(i) + ".unfinished" }

func (i installation) complete() bool {
	_, binaryErr := os.Stat(i.binary())
	_, markerErr := os.Stat(i.marker())
	return binaryErr == nil && errors.Is(markerErr, os.ErrNotExist)
}

func (i installation) install(ctx context.Context, progress io.Writer) error {
	installer, err := findInstaller()
	if err != nil {
		return err
	}
	lock, err := i.lock(ctx)
	if err != nil {
		return fmt.Errorf("installing MongoDB: %w", err)
	}
	defer lock.Close()
	if i.complete() {
		return nil
	}
	if progress != nil {
		fmt.Fprintf(progress, "Installing %s from conda-forge into %s (once)\n", condaPackage, i)
	}
	if err := errors.Join(os.WriteFile(i.marker(), nil, 0o600), os.RemoveAll(string(i))); err != nil {
		return fmt.Errorf("installing MongoDB: %w", err)
	}
	command := exec.CommandContext(ctx, installer, "create", "--yes", "--quiet", "--prefix", string(i),
		"--override-channels", "--channel", "conda-forge", condaPackage)
	command.ExtraFiles = []*os.File{lock} // an installer that outlives us keeps the lock
	command.WaitDelay = time.Second
	output, err := command.CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s could not install %s: %w: %s",
			filepath.Base(installer), condaPackage, err, lastLines(output))
	}
	if _, err := os.Stat(i.binary()); err != nil {
		return fmt.Errorf("%s installed no mongod: %w", filepath.Base(installer), err)
	}
	return os.Remove(i.marker())
}

// lock waits until no other process is installing. Closing the file releases it.
func (i installation) lock(ctx context.Context) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(string(i)), 0o750); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(string(i)+".lock", os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := poll(ctx, func() (bool, error) { return tryLock(file) }); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func findInstaller() (string, error) {
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errNoInstaller
}

func poll(ctx context.Context, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func lastLines(output []byte) []byte {
	lines := bytes.Split(bytes.TrimSpace(output), []byte("\n"))
	return bytes.Join(lines[max(len(lines)-3, 0):], []byte(" | "))
}
