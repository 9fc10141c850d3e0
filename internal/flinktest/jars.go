//go:build linux

package flinktest

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

//go:embed pom.xml
var pom []byte

const copyDependencies = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"

// fetchJars returns the folder of the jars that pom.xml names. Only the first call on a machine needs Maven.
func fetchJars(ctx context.Context) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "spanbeam")
	jars := filepath.Join(cache, fmt.Sprintf("flink-%.8x", sha256.Sum256(pom)))
	if _, err := os.Stat(jars); err == nil {
		return jars, nil
	}
	if err := os.MkdirAll(cache, 0o750); err != nil {
		return "", err
	}
	partial, err := os.MkdirTemp(cache, "fetching-flink-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(partial)
	if err := os.WriteFile(filepath.Join(partial, "pom.xml"), pom, 0o600); err != nil {
		return "", err
	}
	maven := exec.CommandContext(ctx, "mvn", "-B", "-q", copyDependencies, "-DincludeScope=runtime",
		"-DoutputDirectory=jars")
	maven.Dir = partial
	if output, err := maven.CombinedOutput(); err != nil {
		return "", fmt.Errorf("fetching Flink with Maven: %w\n%s", err, output)
	}
	return jars, os.Rename(filepath.Join(partial, "jars"), jars)
}
