package rig

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// javaTool finds a program of the JDK as Maven does: under JAVA_HOME, or else on the PATH.
func javaTool(name string) string {
	if home := os.Getenv("JAVA_HOME"); home != "" {
		return filepath.Join(home, "bin", name)
	}
	return name
}

// JavaVersion names the JVM that the Java subjects run on, or is empty if there is none.
func JavaVersion() string {
	output, _ := exec.Command(javaTool("java"), "--version").Output()
	name, _, _ := strings.Cut(string(output), "\n")
	words := strings.Fields(name)
	return strings.Join(words[:min(len(words), 2)], " ")
}

// classPath fetches a pom's dependencies into the user's cache. A pom that was fetched before needs no network.
func classPath(ctx context.Context, pom string) (string, error) {
	text, err := os.ReadFile(pom)
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	repository := filepath.Join(cache, "spanbeam", "maven")
	list := filepath.Join(repository, fmt.Sprintf("%x.classpath", sha256.Sum256(text)))
	if _, err := os.Stat(list); err != nil {
		fmt.Fprintf(os.Stderr, "fetching the jars of %s into %s\n", pom, repository)
		// Everything is in Maven Central, whatever other repositories the dependencies name.
		err := runTool(ctx, "mvn", "-B", "-q", "--ignore-transitive-repositories", "-f", pom,
			"-Dmaven.repo.local="+repository, "enforcer:enforce", "dependency:build-classpath",
			"-Dmdep.outputFile="+list)
		if err != nil {
			return "", err
		}
	}
	jars, err := os.ReadFile(list)
	return string(jars), err
}

// startJVM gives the JVM a home with no credentials, and no way to resolve any name but this machine's.
func (r *Rig) startJVM(ctx context.Context, spanner string, arguments ...string) (*process, error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	hosts := filepath.Join(r.dir, "hosts")
	if err := os.WriteFile(hosts, []byte("127.0.0.1 localhost "+host+"\n"), 0o600); err != nil {
		return nil, err
	}
	return start(context.WithoutCancel(ctx), spanner, javaTool("java"), append([]string{
		"-Duser.home=" + r.dir, "-Djava.io.tmpdir=" + r.dir, "-Djdk.net.hosts.file=" + hosts,
		"-Dio.grpc.internal.DnsNameResolverProvider.enable_jndi=false",
	}, arguments...)...)
}
